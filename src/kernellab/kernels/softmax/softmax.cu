// Softmax in CUDA C++.
//
// The row is held in shared memory, so it is read only once. A thread sums against a maximum of its
// own, so one meeting settles both the row's maximum and its sum.

#include "../exponentials.cuh"
#include "../held_rows.cuh"

__device__ float exponential(float x) { return power_of_2(x * 1.44269504f); }

// The sum of the exponentials of some elements, after `top` was taken from each.
struct Exponentials {
  float top = LOWEST, sum = 0;

  __device__ void raise(float higher) { sum *= exponential(top - higher), top = higher; }
  __device__ void take(auto pack) {
    float highest = top;
    for (auto element : pack.at) highest = fmaxf(highest, float(element));
    raise(highest);
    for (auto element : pack.at) sum += exponential(float(element) - top);
  }
  __device__ void merge(Exponentials other) {
    raise(fmaxf(top, other.top));
    sum += other.sum * exponential(other.top - top);
  }
  __device__ Exponentials across_warp() {
    float highest = top;
    for (int away = 16; away; away /= 2)
      highest = fmaxf(highest, __shfl_xor_sync(~0u, highest, away));
    raise(highest);
    return {top, warp_sum(sum)};
  }
};

template <class T, bool WIDE, int BLOCKS>
__device__ void softmax_row(const T* x, T* y, auto... layout) {
  rewrite_row<Exponentials, WIDE, BLOCKS>(x, y, layout..., [](Exponentials all) {
    return [top = all.top, share = 1 / all.sum](auto pack, long long) {
      for (T& element : pack.at) element = T(exponential(float(element) - top) * share);
      return pack;
    };
  });
}

// Left alone, registers and not shared memory could limit the blocks that fit. Blackwell's code
// would spill with 40, and that of its consumer GPUs with 48.
constexpr int REGISTERS = __CUDA_ARCH__ >= 1200 ? 56 : __CUDA_ARCH__ > 900 ? 48 : 40;

template <class T, bool WIDE>
__global__ void __maxnreg__(REGISTERS)
    softmax(const T* x, T* y, long long n, int room, long long x_row, long long x_column) {
  softmax_row<T, WIDE, 1>(x, y, n, room, x_row, x_column);
}

#if __CUDA_ARCH__ >= 900
template <class T, bool WIDE, int BLOCKS>
__global__ void __cluster_dims__(BLOCKS, 1, 1) __maxnreg__(REGISTERS) softmax_in_clusters(
    const T* x, T* y, long long n, int room, long long x_row, long long x_column) {
  softmax_row<T, WIDE, BLOCKS>(x, y, n, room, x_row, x_column);
}
#endif
