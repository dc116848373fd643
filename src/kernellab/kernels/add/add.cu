// Vector addition in CUDA C++.
//
// Nothing is reused, so the only aim is to keep enough bytes in flight. Each thread moves 16 bytes
// of each tensor, the most that one instruction can, and neighbours move neighbouring bytes.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "../packs.cuh"

// WIDE promises that the tensors are contiguous and aligned to 16 bytes.
template <class T, bool WIDE>
__global__ void add(const T* __restrict__ a, const T* __restrict__ b, T* __restrict__ out,
                    long long n, long long stride_a, long long stride_b) {
  constexpr int size = 16 / sizeof(T);
  using Wide = Pack<T, size>;
  // In 32 bits the index would wrap past 2**31 elements.
  const long long first = (blockIdx.x * (long long)blockDim.x + threadIdx.x) * size;
  if (WIDE && first + size <= n) {
    Wide total = *reinterpret_cast<const Wide*>(a + first);
    const Wide other = *reinterpret_cast<const Wide*>(b + first);
    for (int i = 0; i < size; ++i) total.at[i] += other.at[i];
    *reinterpret_cast<Wide*>(out + first) = total;
    return;
  }
#pragma unroll 1
  for (long long i = first; i < first + size && i < n; ++i)
    out[i] = a[i * stride_a] + b[i * stride_b];
}
