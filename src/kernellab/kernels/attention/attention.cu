// Attention in CUDA C++, on the tensor cores of any GPU from Ampere on.
//
// A block of four warps owns 64 queries, and walks along the keys without ever storing the scores.
// Those leave the first product in just the pattern in which the second takes its left operand,
// so they stay in registers. cp.async fetches the values during the first product, and the next
// keys during the second. On Hopper, hopper.cu is faster.

#include "../ampere.cuh"
#include "rows.cuh"

constexpr int TILE = 64;

// D is 64 or 128. A narrower head of d, a multiple of 8, is padded with zeros.
// Unless told that two blocks are enough, the compiler spills on sm_120 to fit a third.
template <class T, int D, bool CAUSAL>
__global__ void __launch_bounds__(THREADS, 2)
    attention(const T* q, const T* k, const T* v, T* out, int s, int d, float scale) {
  __shared__ __align__(128) T keys[TILE * D], values[TILE * D];
  // Causal blocks differ in length. The longest start first, so that the short ones fill the end.
  const int per_head = (s + TILE - 1) / TILE, top = (per_head - 1 - blockIdx.x % per_head) * TILE;
  const int lane = threadIdx.x % 32, own = threadIdx.x / 32 * 16;
  const int last = CAUSAL ? top : (per_head - 1) * TILE;
  const long long head = (long long)(blockIdx.x / per_head) * s * d;
  auto start = [&](T* to, const T* from, int row) {
    fetch<TILE, D, true>(to, {from + head, s, d, d, 1}, row, 0);
  };
  auto arrived = [] {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
  };

  unsigned queries[D / 16][4], right[4];
  start(values, q, top), start(keys, k, last);
  arrived();
#pragma unroll
  for (int i = 0; i < D / 16; ++i)
    LDMATRIX("", queries[i], values + place<TILE>(own + lane % 16, 2 * i + lane / 16));

  float sums[D / 2] = {};
  Rows rows;
  for (int first = last; first >= 0; first -= TILE) {
    arrived();
    start(values, v, first);
    float scores[TILE / 2] = {};
#pragma unroll
    for (int i = 0; i < D / 16; ++i)
#pragma unroll
      for (int j = 0; j < TILE; j += 16) {
        LDMATRIX("", right, keys + place<TILE>(j + lane / 16 * 8 + lane % 8, 2 * i + lane / 8 % 2));
        mma(T(), scores + j / 2, queries[i], right);
        mma(T(), scores + j / 2 + 4, queries[i], right + 2);
      }
    arrived();
    if (first) start(keys, k, first - TILE);
    if (first == last) mask<CAUSAL>(scores, top + own, first, s);
    rows.weigh(scores, scale);
    rows.rescale(sums);
#pragma unroll
    for (int j = 0; j < TILE; j += 16) {
      unsigned weights[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) weights[i] = pack(T(), scores + j / 2 + 2 * i);
#pragma unroll
      for (int i = 0; i < D / 16; ++i) {
        LDMATRIX(".trans", right, values + place<TILE>(j + lane % 16, 2 * i + lane / 16));
        mma(T(), sums + 8 * i, weights, right);
        mma(T(), sums + 8 * i + 4, weights, right + 2);
      }
    }
  }

  unsigned pairs[D / 4];
  rows.finish<T>(sums, pairs);
#pragma unroll
  for (int i = 0; i < D / 4; ++i) {
    const int y = top + own + i % 2 * 8 + lane / 4, x = i / 2 * 8 + lane % 4 * 2;
    if (y < s && x < d) *(unsigned*)(out + head + (long long)y * d + x) = pairs[i];
  }
}
