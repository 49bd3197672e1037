// Pieces of C++ that the printer copies into a kernel's source when it mentions them. Blank lines separate
// the pieces, and each starts with the name that calls for it. A piece may use the ones above it.

// f16
typedef unsigned short f16;  // It holds the bits. Arithmetic converts it to float.

// bf16
typedef unsigned short bf16;  // It holds the bits. Arithmetic converts it to float.

// f8e4m3
typedef unsigned char f8e4m3;  // It holds the bits.

// f8e5m2
typedef unsigned char f8e5m2;  // It holds the bits.

// ALL_LANES
#define ALL_LANES 0xffffffffu

// ROW_LANES
#define ROW_LANES(count) (((1u << count) - 1) << (threadIdx.x & (32 - count)))

// Run
// These are N consecutive elements, which one lane moves in one aligned access.
template <class T, int N> struct alignas(sizeof(T) * N) Run { T at[N]; };

// Words
template <int Bytes> struct Words { typedef Run<unsigned, Bytes / 4> type; };
template <> struct Words<2> { typedef Run<unsigned short, 1> type; };

// load_run
template <int N, class T> __device__ Run<T, N> load_run(const T* from) {
  auto words = *(const typename Words<sizeof(T) * N>::type*)from;
  Run<T, N> run; memcpy(&run, &words, sizeof run); return run;
}

// store_run
// The store is written in PTX, since NVRTC may otherwise split it into narrower ones.
template <class T, int N> __device__ void store_run(T* to, Run<T, N> run) {
  typename Words<sizeof run>::type w; memcpy(&w, &run, sizeof run);
  if constexpr (sizeof run == 2) asm volatile("st.global.b16 [%0], %1;" :: "l"(to), "h"(w.at[0]) : "memory");
  if constexpr (sizeof run == 4) asm volatile("st.global.b32 [%0], %1;" :: "l"(to), "r"(w.at[0]) : "memory");
  if constexpr (sizeof run == 8) asm volatile("st.global.v2.b32 [%0], {%1, %2};" :: "l"(to), "r"(w.at[0]), "r"(w.at[1]) : "memory");
  if constexpr (sizeof run == 16) asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" :: "l"(to), "r"(w.at[0]), "r"(w.at[1]), "r"(w.at[2]), "r"(w.at[3]) : "memory");
}

// Unsigned
template <int Bytes> struct Unsigned { typedef unsigned type; };
template <> struct Unsigned<8> { typedef unsigned long long type; };

// unsigned_of
template <class T> __device__ auto unsigned_of(T x) { return typename Unsigned<sizeof(T)>::type(x); }

// wrapped
// This hides 16-bit arithmetic from the compiler: ptxas 13.0 widens a negated -32768 to +32768.
template <class T, class U> __device__ T wrapped(U x) {
  if constexpr (sizeof(T) == 2) { T y; asm("cvt.u16.u32 %0, %1;" : "=h"(y) : "r"(x)); return y; }
  else return x;
}

// wrapping_add
template <class T> __device__ T wrapping_add(T a, T b) { return wrapped<T>(unsigned_of(a) + unsigned_of(b)); }

// wrapping_sub
template <class T> __device__ T wrapping_sub(T a, T b) { return wrapped<T>(unsigned_of(a) - unsigned_of(b)); }

// wrapping_mul
template <class T> __device__ T wrapping_mul(T a, T b) { return wrapped<T>(unsigned_of(a) * unsigned_of(b)); }

// wrapping_shl
template <class T> __device__ T wrapping_shl(T a, T b) { return unsigned_of(a) << (b & (8 * sizeof(T) - 1)); }

// wrapping_shr
template <class T> __device__ T wrapping_shr(T a, T b) { return a >> (b & (8 * sizeof(T) - 1)); }

// div_trunc
template <class T> __device__ T div_trunc(T a, T b) {
  return b == 0 ? T(0) : T(-1) < 0 && b == T(-1) ? wrapping_sub(T(0), a) : T(a / b);
}

// rem_trunc
// A remainder by 1 is 0 too, and choosing that divisor needs no branch.
template <class T> __device__ T rem_trunc(T a, T b) { return a % (b == 0 || (T(-1) < 0 && b == T(-1)) ? T(1) : b); }

// div_shared
// Gives exactly a / b, with one reciprocal for all dividends and no slow path for tiny ones, where f64 is fast.
// The reciprocal is raised a little, so the product is less than 8 ulp above the quotient, and never below it.
// The quotient is either on a tie between two floats or over 16 ulp from any. Clearing three bits restores the
// first case, and cannot disturb the second.
__device__ inline float div_shared(float a, float b) {
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900
  return __longlong_as_double(__double_as_longlong(a * (1.0 / b * (1 + 0x1p-51))) & ~7ll);
#else
  return a / b;
#endif
}

// and_or
// Given two constants, the compiler would use two instructions instead of keeping one of them in a register.
__device__ inline u32 and_or(u32 a, u32 b, u32 c) { asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(a) : "r"(b), "r"(c)); return a; }

// mul_wide
// Written in C, it would cost an addition of zero, and `__umulhi` with `*` stays two multiplications.
__device__ inline u64 mul_wide(u32 a, u32 b) { u64 c; asm("mul.wide.u32 %0, %1, %2;" : "=l"(c) : "r"(a), "r"(b)); return c; }

// sqrt_moderate
// Gives exactly sqrt(x) for a zero, or from 2^-100 to the greatest float. These are the steps of sqrt.rn
// without the branch that it takes for other numbers.
__device__ inline float sqrt_moderate(float x) {
  float inverse;
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(fmaxf(x, 0x1p-100f)));
  float root = x * inverse;
  return fma(fma(-root, root, x), inverse * 0.5f, root);
}

// float_rem
template <class T> __device__ __noinline__ T float_rem(T a, T b) { return fmod(a, b); }

// saturate_cast
template <class T, class F> __device__ T saturate_cast(F x) {
  constexpr bool is_signed = T(-1) < 0, is_f32 = sizeof(F) == 4;
  if (!(is_f32 && sizeof(T) <= 4) && x != x) return 0;  // Only from f32 to 32 bits does the hardware turn NaN into 0.
  if constexpr (sizeof(T) == 8 && is_signed) return is_f32 ? __float2ll_rz(x) : __double2ll_rz(x);
  else if constexpr (sizeof(T) == 8) return is_f32 ? __float2ull_rz(x) : __double2ull_rz(x);
  else if constexpr (sizeof(T) == 4 && is_signed) return is_f32 ? __float2int_rz(x) : __double2int_rz(x);
  else if constexpr (sizeof(T) == 4) return is_f32 ? __float2uint_rz(x) : __double2uint_rz(x);
  else {
    constexpr int high = (1 << (8 * sizeof(T) - is_signed)) - 1, low = is_signed ? -high - 1 : 0;
    return max(low, min(high, is_f32 ? __float2int_rz(x) : __double2int_rz(x)));
  }
}

// from_f16
__device__ inline float from_f16(f16 x) { float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }

// to_f16
__device__ inline f16 to_f16(float x) { f16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }

// from_bf16
__device__ inline float from_bf16(bf16 x) { return __uint_as_float(unsigned(x) << 16); }

// to_bf16
__device__ inline bf16 to_bf16(float x) {
#if __CUDA_ARCH__ >= 800
  bf16 y; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y;
#else
  unsigned bits = __float_as_uint(x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

// rounded_to_fp8
// Gives the bits of cvt.rn.satfinite, for cards that lack it. Adding a power of two whose last place is that of the
// result makes the hardware round, and leaves the significand in the low bits of the sum.
template <int Fraction, int Bias, int Greatest> __device__ u32 rounded_to_fp8(float x) {
  float size = fminf(fabsf(x), Greatest);
  u32 exponent = max(__float_as_uint(size) >> 23, 128u - Bias);
  u32 significand = __float_as_uint(size + __uint_as_float((exponent + 23 - Fraction) << 23)) & 0xff;
  return x != x ? 0x7f : (__float_as_uint(x) >> 31 << 7) + ((exponent - (128 - Bias)) << Fraction) + significand;
}

// to_f8e4m3x2
__device__ inline u16 to_f8e4m3x2(float low, float high) {
#if __CUDA_ARCH__ >= 890
  u16 y; asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(y) : "f"(high), "f"(low)); return y;
#else
  return rounded_to_fp8<3, 7, 448>(low) | rounded_to_fp8<3, 7, 448>(high) << 8;
#endif
}

// to_f8e5m2x2
__device__ inline u16 to_f8e5m2x2(float low, float high) {
#if __CUDA_ARCH__ >= 890
  u16 y; asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(y) : "f"(high), "f"(low)); return y;
#else
  return rounded_to_fp8<2, 15, 57344>(low) | rounded_to_fp8<2, 15, 57344>(high) << 8;
#endif
}

// to_f8e4m3
__device__ inline f8e4m3 to_f8e4m3(float x) { return to_f8e4m3x2(x, 0); }

// to_f8e5m2
__device__ inline f8e5m2 to_f8e5m2(float x) { return to_f8e5m2x2(x, 0); }

// from_f8e4m3x2
// Gives two f16. Placed in an f16 as they are, the bits mean 256 times less, and that holds for subnormals too.
__device__ inline u32 from_f8e4m3x2(u16 pair) {
#if __CUDA_ARCH__ >= 890
  u32 y; asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(y) : "h"(pair)); return y;
#else
  auto widened = [](u32 x) { return (x & 0x7f) == 0x7f ? 0x7fffu : to_f16(256 * from_f16((x & 0x80) << 8 | (x & 0x7f) << 7)); };
  return widened(pair) | widened(pair >> 8) << 16;
#endif
}

// from_f8e5m2x2
// Gives two f16, of which this format is the upper byte.
__device__ inline u32 from_f8e5m2x2(u16 pair) { return __byte_perm(pair, 0, 0x1404); }

// from_f8e4m3
__device__ inline float from_f8e4m3(f8e4m3 x) { return from_f16(from_f8e4m3x2(x)); }

// from_f8e5m2
__device__ inline float from_f8e5m2(f8e5m2 x) { return from_f16(x << 8); }

// by_squaring
template <class T, class F> __device__ T by_squaring(T base, u64 exponent, T one, F times) {
  T result = exponent ? base : one;
#pragma unroll 1
  for (int bit = 62 - __clzll(exponent); bit >= 0; --bit) {
    result = times(result, result);
    if (exponent >> bit & 1) result = times(result, base);
  }
  return result;
}

// power_of
template <class T> __device__ T power_of(T base, u64 exponent) {
  return by_squaring(base, exponent, T(1), [](T a, T b) { if constexpr (T(0.5) == 0) return wrapping_mul(a, b); else return a * b; });
}

// power_of_f16
__device__ inline f16 power_of_f16(f16 base, u64 exponent) {
  return by_squaring(base, exponent, to_f16(1), [](f16 a, f16 b) { return to_f16(from_f16(a) * from_f16(b)); });
}

// power_of_bf16
__device__ inline bf16 power_of_bf16(bf16 base, u64 exponent) {
  return by_squaring(base, exponent, to_bf16(1), [](bf16 a, bf16 b) { return to_bf16(from_bf16(a) * from_bf16(b)); });
}

// odd_one
// Given a value rounded down and rounded up, this picks the one whose last bit is set, or the exact one.
// An f32 that is rounded to odd in this way then rounds to a narrower float as the exact value would.
__device__ inline float odd_one(float down, float up) { return __float_as_uint(down) & 1 ? down : up; }

// odd_f32
__device__ inline float odd_f32(double x) { return odd_one(__double2float_rd(x), __double2float_ru(x)); }
__device__ inline float odd_f32(long long x) { return odd_one(__ll2float_rd(x), __ll2float_ru(x)); }
__device__ inline float odd_f32(unsigned long long x) { return odd_one(__ull2float_rd(x), __ull2float_ru(x)); }
__device__ inline float odd_f32(int x) { return odd_one(__int2float_rd(x), __int2float_ru(x)); }
__device__ inline float odd_f32(unsigned x) { return odd_one(__uint2float_rd(x), __uint2float_ru(x)); }

// odd_fma
__device__ inline float odd_fma(float a, float b, float c) { return odd_one(__fmaf_rd(a, b, c), __fmaf_ru(a, b, c)); }

// hidden
// This returns its argument, but no compiler can tell, since the host could change the constant.
__constant__ float negative_zero = -0.0f;
__device__ inline float hidden(float x) { return x + negative_zero; }

// approximate_exp2
__device__ inline float approximate_exp2(float x) { asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }

// approximate_log2
__device__ inline float approximate_log2(float x) { asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }

// approximate_sin
__device__ inline float approximate_sin(float x) { asm("sin.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }

// approximate_cos
__device__ inline float approximate_cos(float x) { asm("cos.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }

// approximate_tanh
__device__ inline float approximate_tanh(float x) { asm("tanh.approx.f32 %0, %0;" : "+f"(x)); return x; }

// approximate_rsqrt
__device__ inline float approximate_rsqrt(float x) { asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }

// WARP_FOLD
#if __CUDA_ARCH__ >= 800
#define WARP_FOLD(name, folded) template <class T> __device__ T warp_##name(T x) { return __reduce_##name##_sync(ALL_LANES, x); }
#else
#define WARP_FOLD(name, folded) template <class T> __device__ T warp_##name(T x) { \
  for (int distance = 16; distance; distance /= 2) { T y = __shfl_xor_sync(ALL_LANES, x, distance); x = folded; } return x; }
#endif

// warp_add
WARP_FOLD(add, x + y)

// warp_min
WARP_FOLD(min, min(x, y))

// warp_max
WARP_FOLD(max, max(x, y))

// warp_and
WARP_FOLD(and, x & y)

// warp_or
WARP_FOLD(or, x | y)

// warp_xor
WARP_FOLD(xor, x ^ y)

// match_bytes
// The hardware's match takes a turn for each distinct value, so a ballot for each bit is faster. Written in
// C++, each bit would be tested twice.
__device__ inline u32 match_bytes(u32 x) {
  u32 peers = ALL_LANES;
  #pragma unroll
  for (u32 bit = 1; bit < 256; bit *= 2) {
    u32 alike;
    asm volatile("{ .reg .pred p; and.b32 %0, %1, %2; setp.ne.u32 p, %0, 0; vote.sync.ballot.b32 %0, p, -1; @!p not.b32 %0, %0; }"
                 : "=r"(alike) : "r"(x), "r"(bit));
    peers &= alike;
  }
  return peers;
}

// store_shared_run
template <class T, int N> __device__ void store_shared_run(T* to, Run<T, N> run) {
  typename Words<sizeof run>::type words; memcpy(&words, &run, sizeof run);
  *(decltype(words)*)to = words;
}

// as_bits
template <class T> __device__ auto as_bits(T x) {
  typename Unsigned<sizeof(T)>::type bits = 0; memcpy(&bits, &x, sizeof x); return bits;
}

// ON_BITS
// This is the body of an atomic on `at` and `x` that CUDA has only for unsigned integers.
#define ON_BITS(function, ...) auto old = function((decltype(as_bits(x))*)at, __VA_ARGS__); memcpy(&x, &old, sizeof x); return x;

// atomic_add
template <class T> __device__ T atomic_add(T* at, T x) { return atomicAdd(at, x); }
__device__ inline i64 atomic_add(i64* at, i64 x) { return atomicAdd((u64*)at, u64(x)); }

// atomic_cas
template <class T> __device__ T atomic_cas(T* at, T x, T expected) { ON_BITS(atomicCAS, as_bits(expected), as_bits(x)) }

// float_atomic
// Replaces *at with fold(*at) in a compare-and-swap loop, and returns the old value.
template <class T, class F> __device__ T float_atomic(T* at, F fold) {
  for (T old = *(volatile T*)at, seen;; old = seen)
    if (as_bits(seen = atomic_cas(at, fold(old), old)) == as_bits(old)) return old;
}

// atomic_min
template <class T> __device__ T atomic_min(T* at, T x) {
  if constexpr (T(0.5) == 0) return atomicMin(at, x);
  else return float_atomic(at, [x](T old) { return fmin(old, x); });
}

// atomic_max
template <class T> __device__ T atomic_max(T* at, T x) {
  if constexpr (T(0.5) == 0) return atomicMax(at, x);
  else return float_atomic(at, [x](T old) { return fmax(old, x); });
}

// atomic_and
template <class T> __device__ T atomic_and(T* at, T x) { ON_BITS(atomicAnd, as_bits(x)) }

// atomic_or
template <class T> __device__ T atomic_or(T* at, T x) { ON_BITS(atomicOr, as_bits(x)) }

// atomic_xor
template <class T> __device__ T atomic_xor(T* at, T x) { ON_BITS(atomicXor, as_bits(x)) }

// atomic_exchange
template <class T> __device__ T atomic_exchange(T* at, T x) { ON_BITS(atomicExch, as_bits(x)) }

// atomic_load
template <class T> __device__ T atomic_load(const T* at, T) { return *(const volatile T*)at; }

// atomic_store
template <class T> __device__ T atomic_store(T* at, T x) { *(volatile T*)at = x; return x; }

// report_fault
// Only the first fault of a launch is reported. It writes its number, and then the values for its message.
template <class... T> __device__ void report_fault(u64* report, u64 number, T... details) {
  if (atomicCAS(report, 0ull, number) == 0) ((*++report = as_bits(details)), ...);
}

// shared_address
__device__ inline u32 shared_address(const void* at) { return __cvta_generic_to_shared(at); }

// TensorMap
struct alignas(64) TensorMap { u64 opaque[16]; };

// is_elected
// This is true in one lane of the warp, which is the same lane every time.
__device__ inline bool is_elected() {
  u32 chosen; asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(chosen));
  return chosen;
}

// descriptor
// Builds wgmma's matrix descriptor for a tile with the 128-byte swizzle, from its buffer's address, its offset in elements
// of `Size` bytes, the bytes from one panel to the next (the leading dimension's offset), and the bytes in eight rows (the
// stride dimension's). The offset is added last, so that the steps of one product differ by a constant.
template <int Size> __device__ u64 descriptor(u32 buffer, u32 offset, u32 panel_gap, u32 eight_rows) {
  return u64(1 << 30 | eight_rows >> 4) << 32 | ((panel_gap >> 4 << 16) + (buffer >> 4 & 0x3fff) + offset / (16 / Size));
}

// mbarrier_init
// Before sm_80 the hardware has no mbarriers. Copies are then synchronous, so a count of arrivals is enough.
__device__ inline void mbarrier_init(u64* barriers, int count, u32 arrivals, bool is_fenced) {
  for (int i = threadIdx.x % 32; i < count; i += 32)
#if __CUDA_ARCH__ >= 800
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" :: "r"(shared_address(barriers + i)), "r"(arrivals) : "memory");
#else
    barriers[i] = 0;
#endif
#if __CUDA_ARCH__ >= 900
  if (is_fenced) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

// mbarrier_arrive
__device__ inline void mbarrier_arrive(u64* barrier) {
  __syncwarp();
  if (threadIdx.x % 32 == 0) {
#if __CUDA_ARCH__ >= 800
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(shared_address(barrier)) : "memory");
#else
    __threadfence_block(); atomicAdd((u32*)barrier, 1);
#endif
  }
}

// mbarrier_wait
__device__ inline void mbarrier_wait(u64* barrier, u32 parity, u32 arrivals) {
#if __CUDA_ARCH__ >= 900
  asm volatile("{ .reg .pred p; L: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra L; }" :: "r"(shared_address(barrier)), "r"(parity) : "memory");
#elif __CUDA_ARCH__ >= 800
  asm volatile("{ .reg .pred p; L: mbarrier.test_wait.parity.shared.b64 p, [%0], %1; @!p bra L; }" :: "r"(shared_address(barrier)), "r"(parity) : "memory");
#else
  while (*(volatile u32*)barrier / arrivals % 2 == parity) {}
  __threadfence_block();
#endif
  __syncwarp();  // No lane may still be polling when this warp starts the next phase.
}

// wait_for_previous_kernel
__device__ inline void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// start_next_kernel
__device__ inline void start_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// prefetch
// `Lanes` neighbours call it with the same arguments. TMA takes the whole units of 16 bytes among the elements.
template <int Lanes, typename T> __device__ inline void prefetch(bool enabled, const T* first, int count) {
  u64 start = __cvta_generic_to_global(first);
  int bytes = enabled ? count * int(sizeof(T)) : 0;
#if __CUDA_ARCH__ >= 900
  if (Lanes == 32) {
    int skipped = int(-start & 15), size = (bytes - skipped) & ~15;
    if (size > 0 && threadIdx.x % 32 == 0)
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(start + skipped), "r"(size));
    return;
  }
#endif
  for (int i = threadIdx.x % Lanes * 64; i < bytes; i += Lanes * 64)
    asm volatile("prefetch.global.L2 [%0];" :: "l"(start + i));
}

// Cluster
// Blocks send one another words with st.async, and an mbarrier in each counts the bytes that have arrived.
// A barrier across the cluster would instead wait for a fence over the whole GPU.
template <int Blocks> struct Cluster {
  u32 phases = 0;  // A bit for each of the two channels.
  __device__ static u64* barrier(int channel) { __shared__ u64 barriers[2]; return barriers + channel; }
  __device__ static u32 in_block(const void* own, int block) {
    u32 theirs; asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(theirs) : "r"(shared_address(own)), "r"(block)); return theirs;
  }
  __device__ void open() {
    if (threadIdx.x < 32) { mbarrier_init(barrier(0), 2, 1, true); asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
  }
  __device__ void sync() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
  template <class T> __device__ void send(int channel, T* own, T value) {
    u64 bits = 0; memcpy(&bits, &value, sizeof value);
#pragma unroll
    for (int block = 0; block < Blocks; ++block) {
      u32 to = in_block(own, block), counter = in_block(barrier(channel), block);
      if constexpr (sizeof value == 4) asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" :: "r"(to), "r"(u32(bits)), "r"(counter) : "memory");
      else asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b64 [%0], %1, [%2];" :: "r"(to), "l"(bits), "r"(counter) : "memory");
    }
  }
  __device__ void receive(int channel, u32 bytes) {
    if (threadIdx.x == 0) asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" :: "r"(shared_address(barrier(channel))), "r"(bytes) : "memory");
    mbarrier_wait(barrier(channel), phases >> channel & 1, 1);
    phases ^= 1 << channel;
  }
};

// mma_f64
__device__ inline void mma_f64(f64& c0, f64& c1, f64& c2, f64& c3, f64 a0, f64 a1, f64 a2, f64 a3, f64 b0, f64 b1) {
#if __CUDA_ARCH__ >= 900
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+d"(c0), "+d"(c1), "+d"(c2), "+d"(c3) : "d"(a0), "d"(a1), "d"(a2), "d"(a3), "d"(b0), "d"(b1));
#else
  auto quarter = [](f64& left, f64& right, f64 a, f64 b) {
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+d"(left), "+d"(right) : "d"(a), "d"(b));
  };
  quarter(c0, c1, a0, b0); quarter(c2, c3, a1, b0); quarter(c0, c1, a2, b1); quarter(c2, c3, a3, b1);
#endif
}
