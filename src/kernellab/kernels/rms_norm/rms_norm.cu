// RMS normalisation in CUDA C++.
//
// The row is held in shared memory, so it is read only once. Every row needs the same weights,
// which therefore come from the caches.

#include "../held_rows.cuh"

struct Squares {
  float sum = 0;

  __device__ void take(auto pack) {
    for (auto element : pack.at) sum += float(element) * float(element);
  }
  __device__ void merge(Squares other) { sum += other.sum; }
  __device__ Squares across_warp() { return {warp_sum(sum)}; }
};

// PACKED promises that the weights are contiguous, and that each row's packs line up with theirs.
template <class T, bool WIDE, bool PACKED, int BLOCKS>
__device__ void rms_norm_row(const T* __restrict__ weight, long long weight_step, float eps,
                             const T* x, T* y, long long n, auto... layout) {
  rewrite_row<Squares, WIDE, BLOCKS>(x, y, n, layout..., [=](Squares all) {
    return [=, scale = rsqrtf(all.sum / n + eps)](auto pack, long long column) {
      constexpr int size = sizeof pack / sizeof(T);
      decltype(pack) weights;
      if constexpr (PACKED) weights = *(const decltype(pack)*)(weight + column);
      else for (int i = 0; i < size; ++i) weights.at[i] = weight[(column + i) * weight_step];
      for (int i = 0; i < size; ++i)
        pack.at[i] = T(float(pack.at[i]) * scale * float(weights.at[i]));
      return pack;
    };
  });
}

// The weights in flight need registers, and more when they come one by one. Beyond 56, fewer blocks
// may fit.
template <class T, bool WIDE, bool PACKED>
__global__ void __maxnreg__(PACKED ? 56 : 64) rms_norm(
    const T* x, T* y, long long n, int room, long long x_row, long long x_column,
    const T* __restrict__ weight, long long weight_step, float eps) {
  rms_norm_row<T, WIDE, PACKED, 1>(weight, weight_step, eps, x, y, n, room, x_row, x_column);
}

#if __CUDA_ARCH__ >= 900
template <class T, bool WIDE, bool PACKED, int BLOCKS>
__global__ void __cluster_dims__(BLOCKS, 1, 1) __maxnreg__(PACKED ? 56 : 64) rms_norm_in_clusters(
    const T* x, T* y, long long n, int room, long long x_row, long long x_column,
    const T* __restrict__ weight, long long weight_step, float eps) {
  rms_norm_row<T, WIDE, PACKED, BLOCKS>(weight, weight_step, eps, x, y, n, room, x_row, x_column);
}
#endif
