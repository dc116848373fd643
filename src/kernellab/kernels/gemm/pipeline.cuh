// The matrix product on Hopper: TMA fetches, wgmma multiplies, and warps specialise.
//
// One block lives on each multiprocessor and loops over tiles of the result. Its warps hand a ring
// of stages in shared memory round:
//
// - One of the last warps asks TMA to fill each stage that is empty. It runs ahead, so the next
//   tile's operands arrive while the last tile is being finished.
// - Each group of four warps owns one or two panels of 64 columns. It waits until a stage is full,
//   issues wgmma, which reads shared memory by itself, and frees the stage before.
// - A finished tile is only rounded, into half as many registers. It is stored a little at a time
//   while the next tile is multiplied, so the tensor cores never wait for memory to take it.
// - A block sets up its barriers while the stream's last kernel is still ending.
//
// The blocks of a cluster share operands (operands.cuh), or split k into PARTS (split_k.cuh), which
// gives every multiprocessor work when tiles are few.
#pragma once

#include "../split_k.cuh"
#include "transposed.cuh"

template <int BN>
constexpr int GROUPS = BN == 256 ? 2 : BN / SIDE;
template <int BN>
constexpr int THREADS = 128 * (GROUPS<BN> + 1);

// Calls `use` with the least multiple of STEP that holds the rows, as a constant.
template <int HEIGHT, int STEP, class Use>
__device__ void with_height(unsigned rows, Use use) {
  if constexpr (HEIGHT > STEP)
    if (rows <= HEIGHT - STEP) return with_height<HEIGHT - STEP, STEP>(rows, use);
  use.template operator()<HEIGHT>();
}

// A Walk gives the block its tiles, by `first()` and then `next()`. If it IS_RAGGED, they are runs
// of any length within one layer of a and c, and are fetched and multiplied BOX_ROWS at a time.
// Only then is `out` needed, which points to c.
template <class T, int BM, int BN, int DOWN, int ACROSS, int PARTS, int B_BY_ROWS, class Walk>
__device__ void multiply(const TensorMap& a, const TensorMap& a_edge, const TensorMap& b,
                         const TensorMap& c, unsigned n, unsigned k, unsigned stage_count,
                         Walk walk, T* out = nullptr) {
  constexpr int WARPS = 4 * GROUPS<BN>, PANELS = BN / SIDE / GROUPS<BN>;
  constexpr int PIECES = PANELS * BM / PIECE_ROWS, AT_ONCE = PIECES < 4 ? PIECES : 4;
  constexpr int B_BYTES = BN * ROW_BYTES, STAGE_BYTES = B_BYTES + BM * ROW_BYTES;
  constexpr int BOX_ROWS = Walk::IS_RAGGED ? 32 : BM, SHARERS = DOWN * ACROSS;
  // A block takes no second tile after a split, or if its registers could not hold the first too.
  constexpr bool LOOPS = PARTS == 1 && BM * BN <= 256 * 128;
  static_assert(LOOPS || !Walk::IS_RAGGED);
  extern __shared__ __align__(1024) char shared[];
  const unsigned stages = shared_address(shared), places = stages + stage_count * STAGE_BYTES;
  const unsigned full = places + LOOPS * GROUPS<BN> * AT_ONCE * PIECE_BYTES;
  const unsigned empty = full + 8 * stage_count, summed = empty + 8 * stage_count;
  const unsigned warp = warp_number(), group = warp / 4;
  const Split<PARTS, SHARERS, GROUPS<BN>, PIECES, 8> split = {stages, summed, group};
  const Sharers<DOWN, ACROSS, PARTS> sharers;
  const Steps<PARTS> steps((k + SIDE - 1) / SIDE, split.part);

  // A short product is bound by latency, so each step before the first fetch has a warp of its own.
  if (warp == WARPS + 1 && is_elected()) prefetch(a), prefetch(b), prefetch(a_edge), prefetch(c);
  if (warp == WARPS + 2 && is_elected()) set_up(full, empty, stage_count, WARPS * SHARERS);
  if (warp == WARPS + 3 && is_elected()) split.set_up();
  Tile tile = walk.first();
  sync_after_set_up<SHARERS>();
  if (Walk::IS_RAGGED && !tile.rows) return;

  Ring ring = {stage_count};
  if (warp >= WARPS) {
    give_registers<BM * BN, GROUPS<BN>>();
    if (warp == WARPS) {
      wait_for_last_kernel();
      let_next_kernel_start();
      // Every other tile goes backwards, and so starts at the depths that are still in L2.
      for (bool backwards = false; tile.rows; backwards = !backwards) {
        const bool is_edge = !Walk::IS_RAGGED && tile.rows < BM;
        const int columns = existing<BN>(tile.column, n);
#pragma unroll 1
        for (unsigned step = 0; step < steps.count; ++step, ring.advance()) {
          const unsigned depth = (steps.first + (backwards ? steps.count - 1 - step : step)) * SIDE;
          auto in_a = [&](unsigned row) {
            return uint3{depth, tile.row + row, Walk::IS_RAGGED ? 0 : tile.layer};
          };
          auto in_b = [&](unsigned column) {
            column += tile.column;
            return B_BY_ROWS ? uint3{column, depth, tile.layer} : uint3{depth, column, tile.layer};
          };
          wait(empty + 8 * ring.stage, ring.phase ^ 1);  // The first lap passes at once.
          if (is_elected())
            sharers.template fill<BM, BN, BOX_ROWS, SIDE>(
                stages + ring.stage * STAGE_BYTES, full + 8 * ring.stage, is_edge ? a_edge : a, b,
                tile.rows, columns, is_edge, step, in_a, in_b);
          __syncwarp();
        }
        if (!LOOPS) break;
        tile = walk.next();
      }
      sharers.outlive(empty, ring);
    }
    split.meet();
  } else {
    take_registers<BM * BN, GROUPS<BN>>();
    float sums[PANELS * BM / 2];
    unsigned pairs[4 * PIECES], stored = 0, to_store = 0;
    Tile done = {};

    auto store_piece = [&](unsigned piece, unsigned place) {
      const unsigned row = piece % (PIECES / PANELS) * PIECE_ROWS;
      const unsigned column = done.column + (group * PANELS + piece / (PIECES / PANELS)) * SIDE;
      if (piece >= PIECES || row >= done.rows) return;
      if (Walk::IS_RAGGED && row + PIECE_ROWS > done.rows)
        copy_rows(out + size_t(done.row + row) * n + column, n, place, done.rows - row, n - column);
      else
        start_store(c, place, {column, done.row + row, Walk::IS_RAGGED ? 0 : done.layer});
    };
    // Four pieces pass through the group's place, and each warp stores one.
    auto store_some = [&] {
      const unsigned place = places + group * AT_ONCE * PIECE_BYTES;
      wait_for_stores<0>();
      sync_warps(2 + group, 4);
#pragma unroll
      for (int i = 0; i < PIECES; ++i)  // Registers cannot be indexed as the kernel runs.
        if (i / 4 * 4 == stored) lay_out(place + i % 4 * PIECE_BYTES, pairs + 4 * i);
      show_to_tma();
      sync_warps(2 + group, 4);
      store_piece(stored + warp % 4, place + warp % 4 * PIECE_BYTES);
      stored += 4;
    };

    while (true) {
      unsigned before = 0;
      with_height<BM, Walk::IS_RAGGED ? BOX_ROWS : BM>(tile.rows, [&]<int HEIGHT> {
#pragma unroll 1
        for (unsigned step = 0; step < steps.count; ++step, before = ring.stage, ring.advance()) {
          const unsigned from = stages + ring.stage * STAGE_BYTES;
          const auto left = describe(from + group * PANELS * PANEL_BYTES);
          const auto right = describe(from + B_BYTES);
          wait(full + 8 * ring.stage, ring.phase);
          begin_products();
#pragma unroll
          for (int depth = 0; depth < SIDE; depth += 16)
#pragma unroll
            for (int i = 0; i < PANELS; ++i)
              mma<T, HEIGHT, B_BY_ROWS>(
                  sums + i * BM / 2,
                  left + (i * PANEL_BYTES + depth * (B_BY_ROWS ? ROW_BYTES : 2)) / 16,
                  right + depth * 2 / 16, step + depth);
          end_products();
          // This step stays in flight, so that the tensor cores never wait for the next.
          wait_for_products<1>();
          if (step) sharers.leave(empty + 8 * before);
          if (LOOPS && stored < to_store && step % 2 == 0) store_some();
        }
        if constexpr (Walk::IS_RAGGED) wait_for_products<0>();  // Before the branches meet.
      });
#pragma unroll 1
      while (LOOPS && stored < to_store) store_some();
      done = tile;
      if constexpr (LOOPS) tile = walk.next();

      wait_for_products<0>();
      settle(sums);
      sharers.leave(empty + 8 * before);
      if constexpr (PARTS > 1) split.meet(), split.add(sums);
#pragma unroll
      for (int i = 0; i < 4 * PIECES; ++i) pairs[i] = pack(T(), sums + 2 * i);
      if (!LOOPS || !tile.rows) break;
      stored = 0, to_store = PANELS > 1 ? PIECES : (done.rows + PIECE_ROWS - 1) / PIECE_ROWS;
    }

    // Nothing is left to hide the last tile behind. It leaves at once, through the stages.
    if constexpr (PARTS == 1) sync_warps(1, WARPS);
    auto place = [&](unsigned i) { return stages + split.BYTES + split.number(i) * PIECE_BYTES; };
#pragma unroll
    for (int i = 0; i < PIECES; ++i)
      if (split.owns(i)) lay_out(place(i), pairs + 4 * i);
    show_to_tma();
    sync_warps(2 + group, 4);
#pragma unroll 1
    for (unsigned i = split.first_owned() + warp % 4 * PARTS; i < PIECES; i += 4 * PARTS)
      store_piece(i, place(i));
    wait_for_stores<0>();
  }
}
