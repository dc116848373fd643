// The matrix product on Hopper: TMA fetches, wgmma multiplies, and warps specialise.
//
// One block lives on each multiprocessor and loops over tiles of the result. Its warps never meet
// at a block-wide barrier. They hand a ring of stages in shared memory round instead:
//
// - One thread of the last warp asks TMA to fill each stage that is empty. It runs ahead, so the
//   next tile's operands arrive while the last tile is being stored.
// - Each group of four warps owns 64 rows of the tile. It waits until a stage is full, issues
//   wgmma, which reads shared memory by itself, and frees the stage before.
//
// The blocks of a cluster take tiles that lie above one another, and so need the same part of b.
// Each fetches its share of that and multicasts it, which spares a third of the reads from L2.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

struct alignas(64) TensorMap { char opaque[128]; };

// Shared memory holds panels of 64 x 64 elements. TMA mixes the row into the place of each chunk
// of 16 bytes, so that a column is spread over all the banks, and wgmma knows that pattern.
constexpr int SIDE = 64, ROW_BYTES = 128, PANEL_BYTES = SIDE * ROW_BYTES;
constexpr int WARP_ROWS = 16, BAND_ROWS = 2048;

__device__ void wait(unsigned barrier, unsigned phase) {
  asm volatile("{ .reg .pred done; again:"
               "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
               "@!done bra again; }" ::"r"(barrier), "r"(phase) : "memory");
}

__device__ void arrive_in_block(unsigned barrier, unsigned rank) {
  asm volatile("{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;"
               "mbarrier.arrive.shared::cluster.b64 _, [there]; }"
               ::"r"(barrier), "r"(rank) : "memory");
}

// Unlike `lane == 0`, this tells the compiler that one thread runs alone, as TMA's operands need.
__device__ bool is_elected() {
  int elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected;
}

__device__ void meet_cluster() {
  __syncwarp();
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// The panel lands at the same place in each of BLOCKS blocks, and counts towards their barriers.
template <int BLOCKS>
__device__ void fetch(unsigned to, const TensorMap& from, unsigned barrier, int3 at) {
#define FETCH "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
  if constexpr (BLOCKS == 1)
    asm volatile(FETCH " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to), "l"(&from), "r"(at.x),
                 "r"(at.y), "r"(at.z), "r"(barrier) : "memory");
  else
    asm volatile(FETCH ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
                 "l"(&from), "r"(at.x), "r"(at.y), "r"(at.z), "r"(barrier),
                 "h"(short((1 << BLOCKS) - 1)) : "memory");
}

// An operand as wgmma takes it: its address, the bytes from panel to panel and from one group of
// eight rows to the next, all in units of 16, and that the chunks are mixed.
__device__ unsigned long long describe(unsigned address) {
  return address % (1 << 18) / 16 | PANEL_BYTES / 16 << 16 | 8ull * ROW_BYTES / 16 << 32 |
         1ull << 62;
}

// wgmma names every register of its sums. The other operands come first, to keep their numbers.
#define NAMES_64                                                                                   \
  "%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,"  \
  "%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,"   \
  "%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65,%66"
#define NAMES_128                                                                                  \
  NAMES_64 ",%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81,%82,%83,%84,%85,%86,%87," \
  "%88,%89,%90,%91,%92,%93,%94,%95,%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,"  \
  "%109,%110,%111,%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,"     \
  "%127,%128,%129,%130"
#define SUMS_4(i) "+f"(c[i]), "+f"(c[i + 1]), "+f"(c[i + 2]), "+f"(c[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define SUMS_64(i) SUMS_16(i), SUMS_16(i + 16), SUMS_16(i + 32), SUMS_16(i + 48)
#define SUMS_128(i) SUMS_64(i), SUMS_64(i + 64)
#define DEFINE_MMA(T, NAME, N, COUNT, LAST)                                                        \
  template <int B_BY_ROWS>                                                                         \
  __device__ void mma(T, float (&c)[COUNT], unsigned long long a, unsigned long long b, int add) { \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, %2, 0;"                                       \
                 "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." NAME "." NAME                   \
                 "{" NAMES_##COUNT "}, %0, %1, add, 1, 1, 0, %" #LAST "; }"                        \
                 : "+l"(a), "+l"(b), "+r"(add), SUMS_##COUNT(0) : "n"(B_BY_ROWS) : "memory");      \
  }
DEFINE_MMA(__half, "f16", 128, 64, 67)
DEFINE_MMA(__half, "f16", 256, 128, 131)
DEFINE_MMA(__nv_bfloat16, "bf16", 128, 64, 67)
DEFINE_MMA(__nv_bfloat16, "bf16", 256, 128, 131)

__device__ unsigned pack(__half, const float* two) {
  const __half2 pair = __floats2half2_rn(two[0], two[1]);
  return reinterpret_cast<const unsigned&>(pair);
}

__device__ unsigned pack(__nv_bfloat16, const float* two) {
  const __nv_bfloat162 pair = __floats2bfloat162_rn(two[0], two[1]);
  return reinterpret_cast<const unsigned&>(pair);
}

// A warp lays 16 x 64 of its sums out in shared memory, from where TMA writes whole lines.
// It has two such places and uses them in turn, so it waits only for the store before the last.
template <class T>
__device__ void store(const TensorMap& to, unsigned place, const float* sums, int3 at) {
  const int lane = threadIdx.x % 32, row = lane % 16;
  if (lane == 0) asm volatile("cp.async.bulk.wait_group.read 1;" ::: "memory");
  __syncwarp();
#pragma unroll
  for (int i = 0; i < 4; ++i, sums += 8)
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                 ::"r"(place + row * ROW_BYTES + ((2 * i + lane / 16) ^ row % 8) * 16),
                 "r"(pack(T(), sums)), "r"(pack(T(), sums + 2)), "r"(pack(T(), sums + 4)),
                 "r"(pack(T(), sums + 6)) : "memory");
  // TMA sees what threads wrote to shared memory only after this fence.
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncwarp();
  if (lane == 0)
    asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];"
                 "cp.async.bulk.commit_group;"
                 ::"l"(&to), "r"(at.x), "r"(at.y), "r"(at.z), "r"(place) : "memory");
}

template <int STAGES>
struct Ring {
  unsigned stage = 0, phase = 0;
  __device__ void advance() {
    if (++stage == STAGES) stage = 0, phase ^= 1;
  }
};

template <class T, int BM, int BN, int STAGES, int CLUSTER, int B_BY_ROWS>
__global__ void __cluster_dims__(CLUSTER, 1, 1) __launch_bounds__(2 * BM + 32, 1)
    gemm(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
         const __grid_constant__ TensorMap c, int batches, int m, int n, int k) {
  constexpr int GROUPS = BM / SIDE, PANELS = BN / SIDE, WARPS = 4 * GROUPS;
  constexpr int STAGE_BYTES = (GROUPS + PANELS) * PANEL_BYTES, PLACE_BYTES = WARP_ROWS * ROW_BYTES;
  extern __shared__ __align__(1024) char shared[];
  const unsigned stages = __cvta_generic_to_shared(shared), places = stages + STAGES * STAGE_BYTES;
  const unsigned full = places + 2 * WARPS * PLACE_BYTES, empty = full + 8 * STAGES;
  // The shuffle tells the compiler that all threads of a warp agree on its number.
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
  const int rank = blockIdx.x % CLUSTER, clusters = gridDim.x / CLUSTER;

  if (threadIdx.x < STAGES) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(full + 8 * lane));
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(empty + 8 * lane),
                 "n"(WARPS * CLUSTER));
    asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async;" ::: "memory");
  }
  // A short product is bound by latency. The descriptors' is hidden behind the first barrier.
  if (warp == WARPS && lane < 3)
    asm volatile("prefetch.tensormap [%0];" ::"l"(lane == 0 ? &a : lane == 1 ? &b : &c));
  if (CLUSTER > 1) meet_cluster();
  else __syncthreads();

  // Clusters go down the columns of a band of rows, so that those which run at the same time
  // cover a square of the result, and find one another's operands in L2.
  constexpr int BAND = BAND_ROWS / (BM * CLUSTER);
  const int rows = (m + BM * CLUSTER - 1) / (BM * CLUSTER), columns = (n + BN - 1) / BN;
  const int steps = (k + SIDE - 1) / SIDE, tiles = batches * rows * columns;
  auto corner = [&](int tile) {
    const int own = tile % (rows * columns), within = own % (BAND * columns);
    const int first = own / (BAND * columns) * BAND, height = min(rows - first, BAND);
    const int row = (first + within % height) * CLUSTER + rank;
    return make_int3(within / height * BN, row * BM, tile / (rows * columns));
  };

  Ring<STAGES> ring;
  if (warp == WARPS) {
    if (is_elected()) for (int tile = blockIdx.x / CLUSTER; tile < tiles; tile += clusters) {
      const int3 at = corner(tile);
#pragma unroll 1
      for (int depth = 0; depth < k; depth += SIDE, ring.advance()) {
        const unsigned to = stages + ring.stage * STAGE_BYTES, barrier = full + 8 * ring.stage;
        wait(empty + 8 * ring.stage, ring.phase ^ 1);  // The first lap passes at once.
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier),
                     "n"(STAGE_BYTES) : "memory");
#pragma unroll
        for (int i = 0; i < GROUPS; ++i)
          fetch<1>(to + i * PANEL_BYTES, a, barrier, {depth, at.y + i * SIDE, at.z});
#pragma unroll
        for (int i = 0; i < PANELS / CLUSTER; ++i) {
          const int panel = i * CLUSTER + rank, x = at.x + panel * SIDE;
          fetch<CLUSTER>(to + (GROUPS + panel) * PANEL_BYTES, b, barrier,
                         B_BY_ROWS ? int3{x, depth, at.z} : int3{depth, x, at.z});
        }
      }
    }
  } else {
    // A stage is written by every block of the cluster, so each of them is told that it is free.
    auto release = [&](unsigned stage) {
      if (lane < CLUSTER) arrive_in_block(empty + 8 * stage, lane);
    };
    float sums[BN / 2];
    for (int tile = blockIdx.x / CLUSTER; tile < tiles; tile += clusters) {
      unsigned before = 0;
      for (int step = 0; step < steps; ++step, before = ring.stage, ring.advance()) {
        const unsigned from = stages + ring.stage * STAGE_BYTES;
        wait(full + 8 * ring.stage, ring.phase);
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
        for (int depth = 0; depth < SIDE; depth += 16)
          mma<B_BY_ROWS>(T(), sums, describe(from + warp / 4 * PANEL_BYTES) + depth * 2 / 16,
                         describe(from + GROUPS * PANEL_BYTES) +
                             depth * (B_BY_ROWS ? ROW_BYTES : 2) / 16,
                         step + depth);
        // This step stays in flight, so that the tensor cores never wait for the next.
        asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;"
                     ::: "memory");
        if (step) release(before);
      }
      asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
      // The compiler must not read a sum before that wait.
#pragma unroll
      for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
      release(before);

      const int3 at = corner(tile);
#pragma unroll
      for (int i = 0; i < PANELS; ++i)
        store<T>(c, places + (2 * warp + i % 2) * PLACE_BYTES, sums + 32 * i,
                 {at.x + i * SIDE, at.y + warp * WARP_ROWS, at.z});
    }
    if (lane == 0) asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
  }
  // A block's shared memory must outlive its neighbour's last word to it.
  if (CLUSTER > 1) meet_cluster();
}
