// How the operands of a tile of a matrix product reach a stage: b's columns first, then a's rows.
//
// - DOWN x ACROSS blocks of a cluster take neighbouring tiles. Those side by side need the same
//   rows of a, and those above one another the same columns of b. They take turns to fetch a box
//   and multicast it, which spares L2 the other reads.
// - TMA fills in zeros beyond a tensor's edge, but more slowly than it fetches. So little is asked
//   of it there: `a_edge` has a box of just the last tile's rows, and boxes beyond the last column
//   are left out. What the stage holds in their place reaches no result that is stored.
#pragma once

#include "hopper.cuh"

constexpr int SIDE = 64, PANEL_BYTES = SIDE * ROW_BYTES;

// With PARTS, a cluster has several such sets of blocks, one after the other.
template <int DOWN, int ACROSS, int PARTS>
struct Sharers {
  static constexpr int COUNT = DOWN * ACROSS;
  static_assert(DOWN <= 2);
  unsigned x = blockIdx.x % ACROSS, y = blockIdx.x / ACROSS % DOWN;
  unsigned first = blockIdx.x / COUNT % PARTS * COUNT;

  // Any of them may write to a stage, so each is told that it is free.
  __device__ void leave(unsigned empty) const { arrive<COUNT>(empty, threadIdx.x % 32, first); }

  // A block's shared memory must outlive the others' last word to it.
  __device__ void outlive(unsigned empty, Ring ring) const {
    for (unsigned i = 0; COUNT > 1 && i < ring.stages; ++i, ring.advance())
      wait(empty + 8 * ring.stage, ring.phase ^ 1);
  }

  // `rows` and `columns` are those of the tile that exist. If `is_edge`, one box has all the rows.
  // `in_a` and `in_b` give the coordinates of a row and of a column.
  template <int BM, int BN, int BOX_ROWS, int BOX_COLUMNS, class InA, class InB>
  __device__ void fill(unsigned stage, unsigned full, const TensorMap& a, const TensorMap& b,
                       int rows, int columns, bool is_edge, unsigned step, InA in_a,
                       InB in_b) const {
    const int of_a = is_edge ? rows > 0 : (rows + BOX_ROWS - 1) / BOX_ROWS;
    const int of_b = (columns + BOX_COLUMNS - 1) / BOX_COLUMNS;
    expect_bytes(full, (of_b * BOX_COLUMNS + (is_edge ? rows : of_a * BOX_ROWS)) * ROW_BYTES);
#pragma unroll
    for (int i = 0, box = y; i < BN / BOX_COLUMNS; i += DOWN, box += DOWN) {
      if (box >= of_b) break;
      const unsigned column = box * BOX_COLUMNS, to = stage + column * ROW_BYTES;
      if constexpr (DOWN == 1) fetch(to, b, full, in_b(column));
      else multicast(to, b, full, in_b(column), (1 | 1 << ACROSS) << (first + x));
    }
#pragma unroll
    for (int i = 0, box = (x + step) % ACROSS; i < BM / BOX_ROWS; i += ACROSS, box += ACROSS) {
      if (box >= of_a) break;
      const unsigned row = box * BOX_ROWS, to = stage + (BN + row) * ROW_BYTES;
      if constexpr (ACROSS == 1) fetch(to, a, full, in_a(row));
      else multicast(to, a, full, in_a(row), ((1 << ACROSS) - 1) << (first + y * ACROSS));
    }
  }
};

// How many of a tile's SIZE rows or columns, from `first` on, lie before `end`.
template <int SIZE>
__device__ int existing(unsigned first, unsigned end) {
  return min(max(end, first) - first, SIZE);
}
