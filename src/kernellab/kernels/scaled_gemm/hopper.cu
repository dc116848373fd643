// The fp8 matrix product on Hopper. Its ring of stages, its warps' roles and its clusters are those
// of gemm/pipeline.cuh.
//
// - The tensor cores keep only about 14 bits of an fp8 sum. So each 128 of k are summed from zero,
//   and then added to an f32 total. A block's scales ride on that addition.
// - A group of four warps must wait for its product before it can add it. Where the registers hold
//   two fresh sums, it starts the next product first. Else only another group's fills that gap.
// - The total and the fresh sums all need registers. So wide tiles are multiplied in two slices.
// - The product is not transposed. A group owns 64 rows, and a thread needs the scales of only two.
// - Scales need not be aligned as TMA would want. A second warp copies them into each stage with
//   cp.async, whose end counts towards the same barrier.

#include "../operands.cuh"
#include "../split_k.cuh"

constexpr int DEPTH = 128;

#define MMA_OF(COLUMNS, COUNT, B, ADD)                                                             \
  if constexpr (WIDTH == COLUMNS)                                                                  \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, %" #ADD ", 0;"                                \
                 "wgmma.mma_async.sync.aligned.m64n" #COLUMNS "k32.f32.e4m3.e4m3"                  \
                 "{" NAMES_##COUNT "}, %" #COUNT ", %" #B ", add, 1, 1; }"                         \
                 : SUMS_##COUNT(0) : "l"(a), "l"(b), "r"(add) : "memory");

template <int WIDTH>
__device__ void mma(float* c, unsigned long long a, unsigned long long b, int add) {
  static_assert(WIDTH == 64 || WIDTH == 80 || WIDTH == 96 || WIDTH == 128,
                "A tile has 64, 128, 160, 192 or 256 columns.");
  MMA_OF(64, 32, 33, 34)
  MMA_OF(80, 40, 41, 42)
  MMA_OF(96, 48, 49, 50)
  MMA_OF(128, 64, 65, 66)
}

__device__ void copy_scale(const float* to, const float* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(to)), "l"(from)
               : "memory");
}

__device__ void arrive_after_copies(unsigned barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

// `sa` is m x blocks and `sb` blocks x cdiv(n, 128), both by columns. Without BY_BLOCKS, they have
// one scale for each row and for each column.
template <int BM, int BN, int DOWN, int ACROSS, int PARTS, bool BY_BLOCKS>
__global__ void __cluster_dims__(DOWN * ACROSS * PARTS, 1, 1) __launch_bounds__(2 * BM + 128, 1)
    scaled_gemm(MAP a, MAP a_edge, MAP b, MAP c, const float* sa, const float* sb, unsigned m,
                unsigned n, unsigned k, unsigned stage_count) {
  constexpr int GROUPS = BM / SIDE, WARPS = 4 * GROUPS, PANELS = (BN + SIDE - 1) / SIDE;
  constexpr int SLICES = BN > 128 ? 2 : 1, WIDTH = BN / SLICES;
  constexpr int IN_FLIGHT = BN <= (GROUPS > 2 ? 64 : 192) ? 2 : 1;
  constexpr int HELD = BM * (BN + IN_FLIGHT * WIDTH) * 3 / 4;
  constexpr int B_BYTES = BN * ROW_BYTES, STAGE_BYTES = B_BYTES + BM * ROW_BYTES;
  // So many columns lie in one block of b, wherever a tile starts. A stage has a scale for each.
  constexpr int RUN = BN % DEPTH == 0 ? DEPTH : BN % SIDE == 0 ? SIDE : 32, SCALES = BM + 8;
  constexpr int SHARERS = DOWN * ACROSS, PLACES_BYTES = PARTS == 1 ? 2 * WARPS * PLACE_BYTES : 0;
  extern __shared__ __align__(1024) char shared[];
  const unsigned stages = shared_address(shared), places = stages + stage_count * STAGE_BYTES;
  float* const scales = (float*)(shared + stage_count * STAGE_BYTES + PLACES_BYTES);
  const unsigned full = shared_address(scales + stage_count * SCALES);
  const unsigned empty = full + 8 * stage_count, summed = empty + 8 * stage_count;
  const unsigned warp = warp_number(), lane = threadIdx.x % 32, blocks = (k + DEPTH - 1) / DEPTH;
  const Sharers<DOWN, ACROSS, PARTS> sharers;
  const Split<PARTS, SHARERS, GROUPS, PANELS, 32> split = {stages, summed, warp / 4};
  const Steps<PARTS> steps(blocks, split.part);

  if (warp == WARPS + 1 && is_elected()) prefetch(a), prefetch(b), prefetch(a_edge), prefetch(c);
  if (warp == WARPS + 2 && is_elected()) set_up(full, empty, stage_count, WARPS * SHARERS, 1 + 32);
  if (warp == WARPS + 3 && is_elected()) split.set_up();
  sync_after_set_up<SHARERS>();

  const Tiling<BM * DOWN, BN * ACROSS> tiling(m, n);
  auto for_each_tile = [&](auto use) {
    for (unsigned i = blockIdx.x / (SHARERS * PARTS); i < tiling.count();
         i += gridDim.x / (SHARERS * PARTS)) {
      const uint3 at = tiling.corner(i);
      use(at.y + sharers.y * BM, at.x + sharers.x * BN);
      if (PARTS > 1) break;
    }
  };

  Ring ring = {stage_count};
  if (warp >= WARPS) {
    give_registers<HELD, GROUPS>();
    wait_for_last_kernel();
    let_next_kernel_start();
    const unsigned end = steps.first + steps.count;
    if (warp == WARPS && is_elected()) {
      for_each_tile([&](unsigned row, unsigned column) {
        const int rows = existing<BM>(row, m), columns = existing<BN>(column, n);
#pragma unroll 1
        for (unsigned step = steps.first; step < end; ++step, ring.advance()) {
          wait(empty + 8 * ring.stage, ring.phase ^ 1);
          sharers.template fill<BM, BN, BM, BN % SIDE ? RUN : SIDE>(
              stages + ring.stage * STAGE_BYTES, full + 8 * ring.stage, rows < BM ? a_edge : a, b,
              rows, columns, rows < BM, step,
              [&](unsigned offset) { return uint3{step * DEPTH, row + offset, 0}; },
              [&](unsigned offset) { return uint3{step * DEPTH, column + offset, 0}; });
        }
      });
      sharers.outlive(empty, ring);
    }
    // Beyond an edge, the last scale will do: it reaches no result.
    if (warp == WARPS + 1) {
      for_each_tile([&](unsigned row, unsigned column) {
        const float* of_run = sb + min(column + lane * RUN, n - 1) / DEPTH * blocks;
#pragma unroll 1
        for (unsigned step = steps.first; step < end; ++step, ring.advance()) {
          const unsigned block = BY_BLOCKS ? min(step, blocks - 1) : 0;
          const float* to = scales + ring.stage * SCALES + lane;
          wait(empty + 8 * ring.stage, ring.phase ^ 1);
#pragma unroll
          for (int i = 0; i < BM; i += 32)
            copy_scale(to + i, sa + (size_t)block * m + min(row + i + lane, m - 1));
          if (BY_BLOCKS && lane < BN / RUN) copy_scale(to + BM, of_run + block);
          arrive_after_copies(full + 8 * ring.stage);
        }
      });
      asm volatile("cp.async.wait_all;" ::: "memory");
    }
    return split.meet();
  }

  take_registers<HELD, GROUPS>();
  const unsigned own_row = warp * WARP_ROWS + lane / 4;
  // A factor for each run of columns, and each of the thread's two rows.
  float fresh[IN_FLIGHT][WIDTH / 2], factors[IN_FLIGHT][BN / RUN * 2];
  unsigned turn = 0;
  for_each_tile([&](unsigned row, unsigned column) {
    float totals[BN / 2] = {};
    // No product is in flight at the end of these steps. Else ptxas would wait for every one.
    auto take_steps = [&]<int COUNT> {
      unsigned stage_of[IN_FLIGHT];
#pragma unroll
      for (int next = 0; next < COUNT * SLICES + IN_FLIGHT - 1; ++next) {
        if (next < COUNT * SLICES) {
          const int first = next % SLICES * WIDTH, own = next % IN_FLIGHT;
          const unsigned from = stages + ring.stage * STAGE_BYTES;
          const auto left = describe(from + B_BYTES + warp / 4 * PANEL_BYTES);
          const auto right = describe(from + first * ROW_BYTES);
          const float* scale = scales + ring.stage * SCALES;
          if (!first) wait(full + 8 * ring.stage, ring.phase);
          begin_products();
#pragma unroll
          for (int depth = 0; depth < DEPTH; depth += 32)
            mma<WIDTH>(fresh[own], left + depth / 16, right + depth / 16, depth);
          end_products();
#pragma unroll
          for (int i = first / RUN * 2; i < (first + WIDTH + RUN - 1) / RUN * 2; ++i) {
            factors[own][i] = scale[own_row + i % 2 * 8] * (BY_BLOCKS ? scale[BM + i / 2] : 1.f);
            if (IN_FLIGHT == 1) asm volatile("" : "+f"(factors[own][i]));  // Before the wait.
          }
          stage_of[own] = ring.stage;
          if (first + WIDTH == BN) ring.advance();
        }
        const int done = next - (IN_FLIGHT - 1);
        if (done < 0) continue;
        const int first = done % SLICES * WIDTH, own = done % IN_FLIGHT;
        if (next < COUNT * SLICES) wait_for_products<IN_FLIGHT - 1>();
        else wait_for_products<0>();
        settle(fresh[own]);
        if (first + WIDTH == BN) sharers.leave(empty + 8 * stage_of[own]);
#pragma unroll
        for (int i = 0; i < WIDTH / 2; ++i)
          totals[first / 2 + i] +=
              factors[own][(first + 2 * i) / RUN * 2 + i / 2 % 2] * fresh[own][i];
        settle(totals);
      }
    };
    constexpr int AT_ONCE = IN_FLIGHT > 1 ? 8 / SLICES : 1;
    unsigned rest = steps.count;
#pragma unroll 1
    for (; rest >= AT_ONCE; rest -= AT_ONCE) take_steps.template operator()<AT_ONCE>();
#pragma unroll 1
    for (; AT_ONCE > 1 && rest; --rest) take_steps.template operator()<1>();

    if constexpr (!BY_BLOCKS) {
#pragma unroll
      for (int i = 0; i < BN / 2; ++i)
        totals[i] *= sb[min(column + i / 4 * 8 + lane % 4 * 2 + i % 2, n - 1)];
    }
    if constexpr (PARTS > 1) split.meet(), split.add(totals);

#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel, turn ^= 1) {
      if (!split.owns(panel)) continue;
      // Half a panel at the end is stored together with the half before it.
      const int first = min(panel * SIDE, BN - SIDE);
      unsigned pairs[16];
#pragma unroll
      for (int i = 0; i < 16; ++i) pairs[i] = pack(__nv_bfloat16(), totals + first / 2 + 2 * i);
      // A warp takes turns at two places. After a split, the stages have room for all.
      if constexpr (PARTS == 1) wait_for_stores<1>();
      const unsigned place = PARTS == 1 ? 2 * warp + turn : 4 * split.number(panel) + warp % 4;
      store(c, (PARTS == 1 ? places : stages + split.BYTES) + place * PLACE_BYTES, pairs,
            {column + first, row + warp * WARP_ROWS, 0});
    }
  });
  wait_for_stores<0>();
}
