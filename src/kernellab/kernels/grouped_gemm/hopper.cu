// The experts' products on Hopper: the gemm's pipeline, over the tiles of all experts.
//
// - The host never reads the experts' loads, so a CUDA graph can hold the call. Each warp counts
//   the tiles itself, 32 experts at a time. An expert without tokens has no tile.
// - An expert's tokens are cut into tiles of equal height, and wgmma is issued for just that
//   height. So an expert with few tokens costs only the reading of its weights, and one with a few
//   more than a tile holds wastes no second tile on them.
// - One tensor map serves all of x, since TMA can start at any row. What it fetches beyond an
//   expert's last token affects no other row, and is not stored.

#include "../gemm/pipeline.cuh"

template <int BM, int BN, int ACROSS>
struct ExpertsTiles {
  static constexpr bool IS_RAGGED = true;
  const int* starts;
  unsigned experts, columns;  // Of clusters' tiles.
  unsigned index = blockIdx.x / ACROSS, stride, total;
  // Each lane looks at one expert, and `end` counts the tiles up to that expert's last.
  unsigned expert = threadIdx.x % 32, start, load, end = 0;

  __device__ unsigned load_of(unsigned i) const {
    return i < experts ? starts[i + 1] - starts[i] : 0;
  }
  __device__ unsigned count(unsigned rows) const { return (rows + BM - 1) / BM * columns; }

  __device__ void look() {
    start = starts[min(expert, experts)], load = load_of(expert);
    unsigned sum = count(load);
#pragma unroll
    for (unsigned away = 1; away < 32; away *= 2) {
      const unsigned earlier = __shfl_up_sync(~0u, sum, away);
      if (threadIdx.x % 32 >= away) sum += earlier;
    }
    end = __shfl_sync(~0u, end, 31) + sum;
  }

  __device__ Tile current() {
    if (index >= total) return {};
    while (index >= __shfl_sync(~0u, end, 31)) expert += 32, look();
    const unsigned lane = __popc(__ballot_sync(~0u, end <= index));
    const unsigned rows = __shfl_sync(~0u, load, lane), tall = (rows + BM - 1) / BM;
    const unsigned own = index - (__shfl_sync(~0u, end, lane) - tall * columns);
    // As in Tiling, tiles go down the columns of a band.
    constexpr unsigned BAND = 2048 / BM;
    const unsigned top = own / (BAND * columns) * BAND, within = own % (BAND * columns);
    const unsigned band = min(tall - top, BAND), place = top + within % band;
    // The tiles share the expert's runs of 32 rows, and the first ones take those that are left.
    const unsigned runs = (rows + 31) / 32, each = runs / tall, left = runs % tall;
    const unsigned row = 32 * (place * each + min(place, left));
    return {__shfl_sync(~0u, start, lane) + row,
            (within / band * ACROSS + blockIdx.x % ACROSS) * BN, __shfl_sync(~0u, expert, lane),
            min(32 * (each + (place < left)), rows - row)};
  }

  // As few clusters work as need no more waves: a small last wave could not keep memory busy.
  __device__ Tile first() {
    wait_for_last_kernel();
    unsigned own = 0;
#pragma unroll 4
    for (unsigned i = expert; i < experts; i += 32) own += count(load_of(i));
    look();
    total = __reduce_add_sync(~0u, own);
    const unsigned most = gridDim.x / ACROSS, waves = max((total + most - 1) / most, 1);
    stride = (total + waves - 1) / waves;
    return index < stride ? current() : Tile{};
  }
  __device__ Tile next() {
    index += stride;
    return current();
  }
};

template <class T, int BM, int BN, int ACROSS>
__global__ void __cluster_dims__(ACROSS, 1, 1) __launch_bounds__(THREADS<BN>, 1)
    grouped_gemm(MAP x, MAP w, MAP c, T* out, const int* starts, unsigned e, unsigned n, unsigned k,
                 unsigned stages) {
  ExpertsTiles<BM, BN, ACROSS> walk = {starts, e, (n + ACROSS * BN - 1) / (ACROSS * BN)};
  multiply<T, BM, BN, 1, ACROSS, 1, 0>(x, x, w, c, n, k, stages, walk, out);
}
