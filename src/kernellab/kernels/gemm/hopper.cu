// The matrix product on Hopper: TMA fetches, wgmma multiplies, and warps specialise.
//
// One block lives on each multiprocessor and loops over tiles of the result. Its warps never meet
// at a block-wide barrier. They hand a ring of stages in shared memory round instead:
//
// - One thread of the last warps asks TMA to fill each stage that is empty. It runs ahead, so the
//   next tile's operands arrive while the last tile is being finished.
// - Each group of four warps owns 64 rows of the tile. It waits until a stage is full, issues
//   wgmma, which reads shared memory by itself, and frees the stage before.
// - A finished tile is only rounded, into half as many registers. It is stored a panel at a time
//   while the next tile is multiplied, so the tensor cores never wait for memory to take it.
//
// The blocks of a cluster take tiles that lie above one another, and so need the same part of b.
// Each fetches its share of that and multicasts it, which spares a third of the reads from L2.

#include "../hopper.cuh"

constexpr int SIDE = 64, PANEL_BYTES = SIDE * ROW_BYTES;

#define DEFINE_MMA(T, NAME, N, COUNT, A, B, ADD, BY_ROWS)                                          \
  template <int B_BY_ROWS>                                                                         \
  __device__ void mma(T, float (&c)[COUNT], unsigned long long a, unsigned long long b, int add) { \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, %" #ADD ", 0;"                                \
                 "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." NAME "." NAME                   \
                 "{" NAMES_##COUNT "}, %" #A ", %" #B ", add, 1, 1, 0, %" #BY_ROWS "; }"           \
                 : SUMS_##COUNT(0) : "l"(a), "l"(b), "r"(add), "n"(B_BY_ROWS) : "memory");         \
  }
DEFINE_MMA(__half, "f16", 128, 64, 64, 65, 66, 67)
DEFINE_MMA(__half, "f16", 192, 96, 96, 97, 98, 99)
DEFINE_MMA(__half, "f16", 256, 128, 128, 129, 130, 131)
DEFINE_MMA(__nv_bfloat16, "bf16", 128, 64, 64, 65, 66, 67)
DEFINE_MMA(__nv_bfloat16, "bf16", 192, 96, 96, 97, 98, 99)
DEFINE_MMA(__nv_bfloat16, "bf16", 256, 128, 128, 129, 130, 131)

template <class T, int BM, int BN, int STAGES, int CLUSTER, int B_BY_ROWS>
__device__ void multiply(const TensorMap& a, const TensorMap& b, const TensorMap& c,
                         unsigned batches, unsigned m, unsigned n, unsigned k) {
  constexpr int GROUPS = BM / SIDE, PANELS = BN / SIDE, WARPS = 4 * GROUPS;
  constexpr int STAGE_BYTES = (GROUPS + PANELS) * PANEL_BYTES;
  static_assert(PANELS % CLUSTER == 0);
  extern __shared__ __align__(1024) char shared[];
  const unsigned stages = shared_address(shared), places = stages + STAGES * STAGE_BYTES;
  const unsigned full = places + 2 * WARPS * PLACE_BYTES, empty = full + 8 * STAGES;
  const unsigned warp = warp_number(), lane = threadIdx.x % 32;
  const unsigned rank = blockIdx.x % CLUSTER, clusters = gridDim.x / CLUSTER;

  // A short product is bound by latency, so each step before the first fetch has a warp of its own.
  if (warp == WARPS + 1 && is_elected()) prefetch(a), prefetch(b), prefetch(c);
  if (warp == WARPS + 2 && is_elected()) set_up<STAGES>(full, empty, WARPS * CLUSTER);
  const Tiling<BM * CLUSTER, BN> tiling(m, n);
  const unsigned steps = (k + SIDE - 1) / SIDE, tiles = batches * tiling.count();
  unsigned tile = blockIdx.x / CLUSTER;
  uint3 at = warp <= WARPS ? tiling.corner(tile) : uint3{};
  asm volatile("" : "+r"(at.x), "+r"(at.y), "+r"(at.z));  // Not after the barrier.
  __syncwarp();
  if constexpr (CLUSTER == 1) __syncthreads();
  else asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");

  Ring<STAGES> ring;
  if (warp >= WARPS) {
    give_registers<BM * BN>();
    if (warp == WARPS && is_elected()) {
      for (bool backwards = false; tile < tiles; at = tiling.corner(tile += clusters)) {
#pragma unroll 1
        for (unsigned step = 0; step < steps; ++step, ring.advance()) {
          const unsigned to = stages + ring.stage * STAGE_BYTES, barrier = full + 8 * ring.stage;
          const unsigned depth = (backwards ? steps - 1 - step : step) * SIDE;
          wait(empty + 8 * ring.stage, ring.phase ^ 1);  // The first lap passes at once.
          expect_bytes(barrier, STAGE_BYTES);
#pragma unroll
          for (int i = 0; i < GROUPS; ++i)
            fetch(to + i * PANEL_BYTES, a, barrier, {depth, at.y + rank * BM + i * SIDE, at.z});
#pragma unroll
          for (int i = 0; i < PANELS / CLUSTER; ++i) {
            const unsigned panel = i * CLUSTER + rank, x = at.x + panel * SIDE;
            fetch<CLUSTER>(to + (GROUPS + panel) * PANEL_BYTES, b, barrier,
                           B_BY_ROWS ? uint3{x, depth, at.z} : uint3{depth, x, at.z});
          }
        }
        backwards = !backwards;  // The next tile starts at the depths that are still in L2.
      }
      // A block's shared memory must outlive its neighbour's last word to it.
      for (int i = 0; CLUSTER > 1 && i < STAGES; ++i, ring.advance())
        wait(empty + 8 * ring.stage, ring.phase ^ 1);
    }
  } else {
    take_registers<BM * BN>();
    float sums[BN / 2];
    unsigned pairs[BN / 4], unstored = 0, turn = 0;
    uint3 to;
    // A warp has two places, so it waits only for the store before the last. Registers cannot be
    // indexed as the kernel runs, so the panels that are left move up.
    auto store_next = [&] {
      wait_for_stores<1>();
      store(c, places + (2 * warp + turn) * PLACE_BYTES, pairs, to);
#pragma unroll
      for (int i = 16; i < BN / 4; ++i) pairs[i - 16] = pairs[i];
      to.x += SIDE, turn ^= 1, --unstored;
    };

    while (true) {
      unsigned before = 0;
#pragma unroll 1
      for (unsigned step = 0; step < steps; ++step, before = ring.stage, ring.advance()) {
        const unsigned from = stages + ring.stage * STAGE_BYTES;
        wait(full + 8 * ring.stage, ring.phase);
        begin_products();
#pragma unroll
        for (int depth = 0; depth < SIDE; depth += 16)
          mma<B_BY_ROWS>(T(), sums, describe(from + warp / 4 * PANEL_BYTES) + depth * 2 / 16,
                         describe(from + GROUPS * PANEL_BYTES) +
                             depth * (B_BY_ROWS ? ROW_BYTES : 2) / 16,
                         step + depth);
        end_products();
        // This step stays in flight, so that the tensor cores never wait for the next.
        wait_for_products<1>();
        // A stage is written by every block of the cluster, so each is told that it is free.
        if (step) arrive<CLUSTER>(empty + 8 * before, lane);
        if (unstored && step % 4 == 0) store_next();
      }
#pragma unroll 1
      while (unstored) store_next();
      to = {at.x, at.y + rank * BM + warp * WARP_ROWS, at.z};
      if ((tile += clusters) < tiles) at = tiling.corner(tile);

      wait_for_products<0>();
      settle(sums);
      arrive<CLUSTER>(empty + 8 * before, lane);
#pragma unroll
      for (int i = 0; i < BN / 4; ++i) pairs[i] = pack(T(), sums + 2 * i);
      if (tile >= tiles) break;
      unstored = PANELS;
    }
    // Nothing is left to hide the last tile behind. It leaves at once, from the oldest stages.
    for (unsigned group = 0; group < warp / 4; ++group) ring.advance();
    wait(empty + 8 * ring.stage, ring.phase ^ 1);
#pragma unroll
    for (int i = 0; i < PANELS; ++i, to.x += SIDE)
      store(c, stages + ring.stage * STAGE_BYTES + (warp % 4 * PANELS + i) * PLACE_BYTES,
            pairs + 16 * i, to);
    wait_for_stores<0>();
  }
}

template <class T, int BM, int BN, int STAGES, int CLUSTER, int B_BY_ROWS>
__global__ void __cluster_dims__(CLUSTER, 1, 1) __launch_bounds__(2 * BM + 128, 1)
    gemm_in_clusters(MAP a, MAP b, MAP c, unsigned batches, unsigned m, unsigned n, unsigned k) {
  multiply<T, BM, BN, STAGES, CLUSTER, B_BY_ROWS>(a, b, c, batches, m, n, k);
}

// Even clusters of one block take longer to launch than none.
template <class T, int BM, int BN, int STAGES, int CLUSTER, int B_BY_ROWS>
__global__ void __launch_bounds__(2 * BM + 128, 1)
    gemm(MAP a, MAP b, MAP c, unsigned batches, unsigned m, unsigned n, unsigned k) {
  static_assert(CLUSTER == 1);
  multiply<T, BM, BN, STAGES, CLUSTER, B_BY_ROWS>(a, b, c, batches, m, n, k);
}
