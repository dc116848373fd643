// A tile of a matrix product that is computed transposed, and how it is stored.
//
// wgmma's left operand always has 64 rows, but its right one may have any multiple of 8 columns.
// It is m that varies from call to call, and that may be small. So a panel of 64 columns of b is
// the left operand, and the rows of a are the right one: a tile may have any multiple of 16 rows.
#pragma once

#include "../operands.cuh"

struct Tile {
  unsigned row, column, layer;  // Where it begins. The layer is that of b.
  unsigned rows;  // Those that exist. With none, it is no tile.
};

#define MMA_IN(TYPE, ROWS, COUNT, A, ADD, BY_ROWS)                                                 \
  asm volatile("{ .reg .pred add; setp.ne.b32 add, %" #ADD ", 0;"                                  \
               "wgmma.mma_async.sync.aligned.m64n" #ROWS "k16.f32." TYPE "." TYPE                  \
               "{" NAMES_##COUNT "}, %" #COUNT ", %" #A ", add, 1, 1, %" #BY_ROWS ", 0; }"         \
               : SUMS_##COUNT(0) : "l"(b), "l"(a), "r"(add), "n"(B_BY_ROWS) : "memory")
#define MMA_OF(ROWS, ...)                                                                          \
  if constexpr (HEIGHT == ROWS && IS_HALF<T>) MMA_IN("f16", ROWS, __VA_ARGS__);                    \
  else if constexpr (HEIGHT == ROWS) MMA_IN("bf16", ROWS, __VA_ARGS__);

template <class T> constexpr bool IS_HALF = false;
template <> constexpr bool IS_HALF<__half> = true;

template <class T, int HEIGHT, int B_BY_ROWS>
__device__ void mma(float* c, unsigned long long b, unsigned long long a, int add) {
  static_assert(HEIGHT % 16 == 0 && HEIGHT <= 256, "A tile has 16 to 256 rows, in steps of 16.");
  MMA_OF(16, 8, 9, 10, 11)
  MMA_OF(32, 16, 17, 18, 19)
  MMA_OF(48, 24, 25, 26, 27)
  MMA_OF(64, 32, 33, 34, 35)
  MMA_OF(80, 40, 41, 42, 43)
  MMA_OF(96, 48, 49, 50, 51)
  MMA_OF(112, 56, 57, 58, 59)
  MMA_OF(128, 64, 65, 66, 67)
  MMA_OF(144, 72, 73, 74, 75)
  MMA_OF(160, 80, 81, 82, 83)
  MMA_OF(176, 88, 89, 90, 91)
  MMA_OF(192, 96, 97, 98, 99)
  MMA_OF(208, 104, 105, 106, 107)
  MMA_OF(224, 112, 113, 114, 115)
  MMA_OF(240, 120, 121, 122, 123)
  MMA_OF(256, 128, 129, 130, 131)
}

// Results leave in pieces of 16 rows of a panel. Each warp of a group holds 16 of a piece's columns
// in four registers, which stmatrix turns the right way round.
constexpr int PIECE_ROWS = 16, PIECE_BYTES = PIECE_ROWS * ROW_BYTES;

__device__ void lay_out(unsigned place, const unsigned* pairs) {
  const unsigned lane = threadIdx.x % 32, warp = threadIdx.x / 32 % 4;
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
               ::"r"(place + mixed(lane / 16 * 8 + lane % 8, 2 * warp + lane / 8 % 2)),
               "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3]) : "memory");
}

// TMA stops only at a tensor's edge. So a warp itself copies a piece that must stop before that.
template <class T>
__device__ void copy_rows(T* to, unsigned n, unsigned place, unsigned rows, int columns) {
  const int chunk = threadIdx.x % 8;
  to += 8 * chunk;
#pragma unroll 1
  for (unsigned row = threadIdx.x % 32 / 8; row < rows && 8 * chunk < columns; row += 4)
    asm volatile("{ .reg .b32 a, b, c, d; ld.shared.v4.b32 {a, b, c, d}, [%1];"
                 "st.global.v4.b32 [%0], {a, b, c, d}; }"
                 ::"l"(to + (size_t)row * n), "r"(place + mixed(row, chunk)) : "memory");
  __syncwarp();
}
