// A matrix times a vector in CUDA C++.
//
// A block takes one row. Each thread has several loads of 16 bytes in flight, and keeps a sum of
// its own. Warps then add theirs by shuffles, and the block those of its warps.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

constexpr int THREADS = 128, WARPS = THREADS / 32;

// WIDE promises that the rows and x are contiguous, aligned to 16 bytes, and made of whole packs.
template <class T, bool WIDE>
__global__ void __launch_bounds__(THREADS)
    gemv(const T* __restrict__ a, const T* __restrict__ x, T* __restrict__ y, long long k,
         long long a_row, long long a_column, long long x_step) {
  a += blockIdx.x * a_row;
  float total = 0;
  if constexpr (WIDE) {
    constexpr int size = 16 / sizeof(T), depth = 4;
    const long long packs = k / size;
    for (long long first = threadIdx.x; first < packs; first += depth * THREADS) {
      uint4 left[depth] = {}, right[depth] = {};
#pragma unroll
      for (int i = 0; i < depth; ++i)
        if (first + i * THREADS < packs) {
          // The matrix is read once. Streaming it keeps x in the cache.
          left[i] = __ldcs((const uint4*)a + first + i * THREADS);
          right[i] = __ldg((const uint4*)x + first + i * THREADS);
        }
#pragma unroll
      for (int i = 0; i < depth * size; ++i) total += float(((T*)left)[i]) * float(((T*)right)[i]);
    }
  } else {
    for (long long i = threadIdx.x; i < k; i += THREADS)
      total += float(a[i * a_column]) * float(x[i * x_step]);
  }

  __shared__ float of_warps[WARPS];
  for (int away = 16; away; away /= 2) total += __shfl_xor_sync(~0u, total, away);
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = total;
  __syncthreads();
  if (threadIdx.x == 0) {
    for (int warp = 1; warp < WARPS; ++warp) total += of_warps[warp];
    y[blockIdx.x] = T(total);
  }
}
