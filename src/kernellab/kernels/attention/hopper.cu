// Attention on Hopper, arranged so that the tensor cores work while the softmax is computed.
//
// One block lives on each multiprocessor and loops over tiles of 128 queries. As in the gemm, one
// thread has TMA fill a ring of stages, and two groups of four warps own 64 rows each. Beyond that:
//
// - A step issues two products together: the scores of the next keys, and the weights of the last
//   ones times their values. One group's softmax runs beside the other's step. They fall into
//   that rhythm by themselves: barriers that make them take turns gain nothing.
// - The steps go on across tiles. A tile's first scores are issued with the last values of the
//   tile before, whose results are then stored while the other group multiplies.
// - Queries and weights stay in registers, so wgmma reads only keys and values from shared memory.
// - Keys are taken from the last to the first, so that only a tile's first step needs a mask.
// - Causal tiles differ in length. A block takes them in pairs, a long one and a short one.

#include "../hopper.cuh"
#include "rows.cuh"

constexpr int TILE = 128, STAGES = 6, WARPS = 8, SIDE = 64, PANEL_BYTES = TILE * ROW_BYTES;

#define DEFINE_MMA(T, NAME, N, COUNT, A, B, ADD, BY_ROWS)                                          \
  template <int B_BY_ROWS>                                                                         \
  __device__ void mma(T, float (&c)[COUNT], const unsigned* a, unsigned long long b, int add) {    \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, " ADD ", 0;"                                  \
                 "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." NAME "." NAME                   \
                 "{" NAMES_##COUNT "}, {" A "}, " B ", add, 1, 1, " BY_ROWS "; }"                  \
                 : SUMS_##COUNT(0)                                                                 \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(add), "n"(B_BY_ROWS)    \
                 : "memory");                                                                      \
  }
DEFINE_MMA(__half, "f16", 64, 32, "%32, %33, %34, %35", "%36", "%37", "%38")
DEFINE_MMA(__half, "f16", 128, 64, "%64, %65, %66, %67", "%68", "%69", "%70")
DEFINE_MMA(__nv_bfloat16, "bf16", 64, 32, "%32, %33, %34, %35", "%36", "%37", "%38")
DEFINE_MMA(__nv_bfloat16, "bf16", 128, 64, "%64, %65, %66, %67", "%68", "%69", "%70")

// A block's tiles. Neighbouring blocks take the same head, and so share its keys in L2.
template <bool CAUSAL>
struct Walk {
  unsigned per_head, tile = blockIdx.x * (1 + CAUSAL);

  __device__ void advance() { tile += !CAUSAL ? gridDim.x : tile % 2 ? 2 * gridDim.x - 1 : 1; }
  __device__ unsigned head() const { return tile / per_head; }
  __device__ unsigned first_query() const {
    const unsigned own = tile % per_head;
    return TILE * (!CAUSAL ? own : own % 2 ? own / 2 : per_head - 1 - own / 2);
  }
  __device__ int last_keys() const { return CAUSAL ? first_query() : TILE * (per_head - 1); }
};

// D is 64 or 128. TMA pads a narrower head with zeros, and a length that is no multiple of TILE.
template <class T, int D, bool CAUSAL>
__global__ void __launch_bounds__(32 * WARPS + 128, 1)
    attention(MAP q, MAP k, MAP v, MAP out, unsigned heads, unsigned s, float scale) {
  constexpr int PANELS = D / SIDE, STAGE_BYTES = PANELS * PANEL_BYTES, HELD = TILE * (TILE + D);
  extern __shared__ __align__(1024) char shared[];
  const unsigned stages = shared_address(shared), places = stages + STAGES * STAGE_BYTES;
  const unsigned full = places + STAGE_BYTES, empty = full + 8 * STAGES;
  const unsigned warp = warp_number(), lane = threadIdx.x % 32;

  if (warp == WARPS + 1 && is_elected()) prefetch(q), prefetch(k), prefetch(v), prefetch(out);
  if (warp == WARPS + 2 && is_elected()) set_up(full, empty, STAGES, WARPS);
  __syncthreads();

  Walk<CAUSAL> walk = {(s + TILE - 1) / TILE};
  const unsigned tiles = heads * walk.per_head;
  Ring ring = {STAGES};
  if (warp >= WARPS) {
    give_registers<HELD>();
    if (warp != WARPS || !is_elected()) return;
    auto fill = [&](const TensorMap& from, unsigned row, unsigned head) {
      const unsigned to = stages + ring.stage * STAGE_BYTES, barrier = full + 8 * ring.stage;
      wait(empty + 8 * ring.stage, ring.phase ^ 1);
      expect_bytes(barrier, STAGE_BYTES);
#pragma unroll
      for (unsigned i = 0; i < PANELS; ++i)
        fetch(to + i * PANEL_BYTES, from, barrier, {i * SIDE, row, head});
      ring.advance();
    };
    int owed = -1, owed_head = 0;  // Values come a step after their keys.
    for (; walk.tile < tiles; walk.advance()) {
      const unsigned head = walk.head();
      fill(q, walk.first_query(), head);
#pragma unroll 1
      for (int keys = walk.last_keys(); keys >= 0; owed = keys, owed_head = head, keys -= TILE) {
        fill(k, keys, head);
        if (owed >= 0) fill(v, owed, owed_head);
      }
    }
    fill(v, owed, owed_head);
    return;
  }

  take_registers<HELD>();
  float scores[TILE / 2], sums[D / 2];
  unsigned queries[D / 16][4], weights[TILE / 4];
  Rows rows;

  auto take = [&] {
    const unsigned stage = ring.stage;
    wait(full + 8 * stage, ring.phase);
    ring.advance();
    return stage;
  };
  auto leave = [&](unsigned stage) { arrive<1>(empty + 8 * stage, lane); };
  auto load_queries = [&] {
    const unsigned stage = take();
#pragma unroll
    for (int i = 0; i < D / 16; ++i)
      LDMATRIX("", queries[i], shared + stage * STAGE_BYTES + i / 4 * PANEL_BYTES +
                                   mixed(warp * WARP_ROWS + lane % 16, i % 4 * 2 + lane / 16));
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");  // Before TMA overwrites them.
    __syncwarp();
    leave(stage);
  };
  auto times_keys = [&](unsigned stage) {
    const auto keys = describe(stages + stage * STAGE_BYTES);
    begin_products();
#pragma unroll
    for (int i = 0; i < D / 16; ++i)
      mma<0>(T(), scores, queries[i], keys + (i / 4 * PANEL_BYTES + i % 4 * 32) / 16, i);
    end_products();
  };
  auto times_values = [&](unsigned stage) {
    const auto values = describe<TILE>(stages + stage * STAGE_BYTES);
    begin_products();
#pragma unroll
    for (int i = 0; i < TILE / 16; ++i)
      mma<1>(T(), sums, weights + 4 * i, values + i * ROW_BYTES, 1);
    end_products();
  };
  // The scores come first, and `softmax` works on them while the values are still multiplied.
  auto step = [&](auto softmax) {
    const unsigned keys = take(), values = take();
    times_keys(keys);
    times_values(values);
    wait_for_products<1>();
    settle(scores);
    leave(keys);
    softmax();
    settle(scores);
    wait_for_products<0>();
    settle(sums);
    leave(values);
  };
  auto round_weights = [&] {
#pragma unroll
    for (int i = 0; i < TILE / 4; ++i) weights[i] = pack(T(), scores + 2 * i);
  };
  auto begin_rows = [&] {
    mask<CAUSAL>(scores, walk.first_query() + warp * WARP_ROWS, walk.last_keys(), s);
    rows = Rows();
    rows.weigh(scores, scale);
  };
  auto store_rows = [&](Rows done, uint3 at) {
    unsigned pairs[D / 4];
    done.finish<T>(sums, pairs);
    wait_for_stores<0>();
#pragma unroll
    for (int i = 0; i < PANELS; ++i, at.x += SIDE)
      store(out, places + (warp * PANELS + i) * PLACE_BYTES, pairs + 16 * i, at);
  };

  load_queries();
  const unsigned first = take();
  times_keys(first);
  wait_for_products<0>();
  settle(scores);
  leave(first);
  begin_rows();
  while (true) {
#pragma unroll
    for (int i = 0; i < D / 2; ++i) sums[i] = 0;
    round_weights();
    settle(sums);
#pragma unroll 1
    for (int keys = walk.last_keys(); keys > 0; keys -= TILE) {
      step([&] { rows.weigh(scores, scale); });
      rows.rescale(sums);
      round_weights();
      settle(sums);
    }
    const Rows done = rows;
    const uint3 at = {0, walk.first_query() + warp * WARP_ROWS, walk.head()};
    walk.advance();
    if (walk.tile >= tiles) {
      times_values(take());
      wait_for_products<0>();
      settle(sums);
      store_rows(done, at);
      return wait_for_stores<0>();
    }
    load_queries();
    step(begin_rows);
    store_rows(done, at);
    __syncwarp();  // Or the compiler keeps the ring in every thread, and copies it for each wgmma.
  }
}
