// The matrix product on Hopper. pipeline.cuh multiplies tiles, and this file deals them out.
//
// There are many shapes of tile, so that one of them fills the last wave. cost_model.py chooses.

#include "pipeline.cuh"

// Clusters take tiles in turn. The tiles of a column come to a multiple of DOWN.
template <int BM, int BN, int DOWN, int ACROSS, int PARTS>
struct EveryTile {
  static constexpr bool IS_RAGGED = false;
  unsigned batches, m, n, index = blockIdx.x / (DOWN * ACROSS * PARTS);

  __device__ Tile first() const {
    const Tiling<BM * DOWN, BN * ACROSS> tiling(m, n);
    if (index >= batches * tiling.count()) return {};
    const Sharers<DOWN, ACROSS, PARTS> own;
    // Neighbours in the grid share fetches: best of the larger operand, unless that is multicast.
    uint3 at = tiling.corner(index);
    if (DOWN > 1 || (ACROSS == 1 && m > n)) {
      const uint3 mirrored = Tiling<BN * ACROSS, BM * DOWN>(n, m).corner(index);
      at = {mirrored.y, mirrored.x, mirrored.z};
    }
    const unsigned row = at.y + own.y * BM;
    return {row, at.x + own.x * BN, at.z, min(m - row, BM)};
  }
  __device__ Tile next() {
    index += gridDim.x / (DOWN * ACROSS * PARTS);
    return first();
  }
};

template <class T, int BM, int BN, int DOWN, int ACROSS, int PARTS, int B_BY_ROWS>
__global__ void __cluster_dims__(DOWN * ACROSS * PARTS, 1, 1) __launch_bounds__(THREADS<BN>, 1)
    gemm_in_clusters(MAP a, MAP a_edge, MAP b, MAP c, unsigned batches, unsigned m, unsigned n,
                     unsigned k, unsigned stages) {
  const EveryTile<BM, BN, DOWN, ACROSS, PARTS> walk = {batches, m, n};
  multiply<T, BM, BN, DOWN, ACROSS, PARTS, B_BY_ROWS>(a, a_edge, b, c, n, k, stages, walk);
}

// Even clusters of one block take longer to launch than none.
template <class T, int BM, int BN, int DOWN, int ACROSS, int PARTS, int B_BY_ROWS>
__global__ void __launch_bounds__(THREADS<BN>, 1)
    gemm(MAP a, MAP a_edge, MAP b, MAP c, unsigned batches, unsigned m, unsigned n, unsigned k,
         unsigned stages) {
  static_assert(DOWN * ACROSS * PARTS == 1);
  const EveryTile<BM, BN, 1, 1, 1> walk = {batches, m, n};
  multiply<T, BM, BN, 1, 1, 1, B_BY_ROWS>(a, a_edge, b, c, n, k, stages, walk);
}
