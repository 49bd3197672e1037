// The algorithms of examples/, as one would write them in CUDA for sizes that fit an int.
#include <cuda_fp16.h>

#define LANE int(threadIdx.x % 32)
#define WARP int(blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32)

__device__ float warp_sum(float x) {
  for (int distance = 16; distance; distance /= 2) x += __shfl_xor_sync(~0u, x, distance);
  return x;
}

extern "C" __global__ void mandelbrot(const float* reals, const float* imaginaries, int* out, int width) {
  int pixel = blockIdx.x * blockDim.x + threadIdx.x, steps = 0;
  float real = reals[pixel % width], imaginary = imaginaries[pixel / width], x = real, y = imaginary;
  for (; x * x + y * y <= 4 && steps < 255; ++steps) {
    float next = x * x - y * y + real;
    y = 2 * x * y + imaginary;
    x = next;
  }
  out[pixel] = steps;
}

extern "C" __global__ void collatz(const long long* starts, long long* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, steps = 0;
  for (long long n = starts[i]; n != 1; ++steps) n = n % 2 == 0 ? n / 2 : 3 * n + 1;
  out[i] = steps;
}

extern "C" __global__ void mandelbrot_up_to(const float* reals, const float* imaginaries, long long* out,
                                            int width, int limit) {
  int pixel = blockIdx.x * blockDim.x + threadIdx.x, steps = 0;
  float real = reals[pixel % width], imaginary = imaginaries[pixel / width], x = 0, y = 0;
  for (; steps < limit && x * x + y * y <= 4; ++steps) {
    float next = x * x - y * y + real;
    y = 2 * x * y + imaginary;
    x = next;
  }
  out[pixel] = steps;
}

extern "C" __global__ void search(const float* xs, const float* table, long long* out, int size) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, low = 0, high = size;
  for (float x = xs[i]; low < high;) {
    int middle = (low + high) / 2;
    if (table[middle] < x) low = middle + 1;
    else high = middle;
  }
  out[i] = low;
}

extern "C" __global__ void gcd(const int* firsts, const int* seconds, int* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, a = firsts[i], b = seconds[i];
  while (b) {
    int remainder = a % b;
    a = b;
    b = remainder;
  }
  out[i] = a;
}

extern "C" __global__ void compaction(const float* x, float* out, unsigned long long* total, int n) {
  float values[16];
  unsigned kept[16], count = 0;
  for (int i = 0; i < 16; ++i) {
    int index = WARP * 512 + i * 32 + LANE;
    values[i] = index < n ? x[index] : 0;
  }
  for (int i = 0; i < 16; ++i) count += __popc(kept[i] = __ballot_sync(~0u, values[i] > 0));
  unsigned start = __shfl_sync(~0u, LANE ? 0 : unsigned(atomicAdd(total, count)), 0);
  for (int i = 0; i < 16; ++i) {
    if (values[i] > 0) out[start + __popc(kept[i] & ((1u << LANE) - 1))] = values[i];
    start += __popc(kept[i]);
  }
}

extern "C" __global__ void spmv(const int* __restrict__ row_starts, const int* __restrict__ columns,
                                const float* __restrict__ values, const float* __restrict__ x, float* out) {
  float total = 0;
  for (int i = row_starts[WARP] + LANE, end = row_starts[WARP + 1]; i < end; i += 32)
    total = fmaf(values[i], x[columns[i]], total);
  total = warp_sum(total);
  if (LANE == 0) out[WARP] = total;
}

extern "C" __global__ void gemv(const unsigned* __restrict__ packed, const half* __restrict__ scales,
                                const uint4* __restrict__ x, float* out, int words) {
  float total = 0;
  for (int i = LANE; i < words; i += 32) {
    unsigned word = packed[WARP * words + i];
    uint4 inputs = x[i];
    float dot = 0;
    for (int place = 0; place < 8; ++place)
      dot = fmaf(float(word >> 4 * place & 15) - 8, __half2float(((half*)&inputs)[place]), dot);
    total = fmaf(dot, __half2float(scales[(WARP * words + i) / 16]), total);
  }
  total = warp_sum(total);
  if (LANE == 0) out[WARP] = total;
}

extern "C" __global__ void nbody(const float4* __restrict__ bodies, float3* out, int n) {
  __shared__ float4 tile[128];
  float4 mine = bodies[blockIdx.x * 128 + threadIdx.x];
  float3 pull = {0, 0, 0};
  for (int start = 0; start < n; start += 128) {
    tile[threadIdx.x] = bodies[start + threadIdx.x];
    __syncthreads();
    for (int i = 0; i < 128; ++i) {
      float4 other = tile[i];
      float dx = other.x - mine.x, dy = other.y - mine.y, dz = other.z - mine.z;
      float closeness = rsqrtf(fmaf(dx, dx, fmaf(dy, dy, fmaf(dz, dz, 0.01f))));
      float strength = other.w * (closeness * closeness * closeness);
      pull = {fmaf(dx, strength, pull.x), fmaf(dy, strength, pull.y), fmaf(dz, strength, pull.z)};
    }
    __syncthreads();
  }
  out[blockIdx.x * 128 + threadIdx.x] = pull;
}

// The weights are not flipped, and pixels outside the image count as zero.
extern "C" __global__ void convolution(const float* __restrict__ image, const float* __restrict__ weights,
                                       float* __restrict__ out, int height, int width) {
  int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
  if (row >= height || column >= width) return;
  float total = 0;
#pragma unroll
  for (int i = 0; i < 5; ++i) {
#pragma unroll
    for (int j = 0; j < 5; ++j) {
      int y = row + i - 2, x = column + j - 2;
      float pixel = y >= 0 && y < height && x >= 0 && x < width ? image[y * width + x] : 0;
      total = fmaf(pixel, weights[i * 5 + j], total);
    }
  }
  out[row * width + column] = total;
}
