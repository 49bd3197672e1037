// examples/option_price.py with a thread for each path, and the generator of ws.random. The number of steps
// is a multiple of 4, so that a thread uses all four numbers of each block.

__device__ uint4 philox(unsigned long long seed, unsigned long long block) {
  uint4 x = {unsigned(block), unsigned(block >> 32), 0, 0};
  unsigned key0 = seed, key1 = seed >> 32;
#pragma unroll
  for (int round = 0; round < 10; ++round, key0 += 0x9E3779B9, key1 += 0xBB67AE85) {
    unsigned long long a = 0xD2511F53ull * x.x, b = 0xCD9E8D57ull * x.z;
    x = {unsigned(b >> 32) ^ x.y ^ key0, unsigned(b), unsigned(a >> 32) ^ x.w ^ key1, unsigned(a)};
  }
  return x;
}

__device__ float2 box_muller(unsigned a, unsigned b) {
  int u = __float_as_int(fmaf(a, 0x1p-32f, 0x1p-33f)), exponent = (u - 0x3f3504f3) & 0xff800000;
  float f = __int_as_float(u - exponent) - 1, tail = 0.087405376f;
  const float terms[] = {-0.14309868f, 0.14916763f, -0.1657003f, 0.19962157f, -0.25001785f, 0.33333948f, -0.4999999f};
  for (float term : terms) tail = fmaf(tail, f, term);
  float radius = sqrtf(fmaf(exponent, -1.3862944f * 0x1p-23f, -2 * fmaf(f * tail, f, f)));

  float r = int(b << 2) * (3.14159265f * 0x1p-33f), s = r * r;
  float sine = fmaf(s * fmaf(fmaf(-0.00019507846f, s, 0.008332106f), s, -0.16666654f), r, r);
  float cosine = fmaf(fmaf(fmaf(fmaf(2.4431201e-05f, s, -0.0013887304f), s, 0.041666646f), s, -0.5f), s, 1);
  unsigned rounded = b + (1 << 29), is_odd = rounded & 1 << 30, bits = __float_as_uint(radius);
  return {__uint_as_float(bits ^ (rounded + (1 << 30) & 1u << 31)) * (is_odd ? sine : cosine),
          __uint_as_float(bits ^ (rounded & 1u << 31)) * (is_odd ? cosine : sine)};
}

extern "C" __global__ void payoff(const float* __restrict__ spots, float* __restrict__ out, int paths,
                                  unsigned long long seed, int steps, float drift, float spread, float strike) {
  int path = blockIdx.x * blockDim.x + threadIdx.x;
  if (path >= paths) return;
  float log_price = logf(spots[path]);
  unsigned long long first = 1ull * path * (steps / 4);
  for (int block = 0; block < steps / 4; ++block) {
    uint4 words = philox(seed, first + block);
    float2 low = box_muller(words.x, words.y), high = box_muller(words.z, words.w);
    const float normals[] = {low.x, low.y, high.x, high.y};
    for (float normal : normals) log_price += fmaf(normal, spread, drift);
  }
  out[path] = fmaxf(expf(log_price) - strike, 0);
}
