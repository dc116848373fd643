// What the kernels for any GPU from Ampere on share: cp.async and mma.sync, in blocks of 4 warps.
#pragma once

#include "fragments.cuh"

constexpr int THREADS = 128;
constexpr int CHUNK = 8;  // The elements in 16 bytes.

template <class T>
struct Matrix {
  const T* data;
  int rows, columns;
  long long row_stride, column_stride;
};

// The tensor cores are fed one chunk from each of eight rows, which would all lie in the same
// banks. Mixing the row into the chunk's place spreads them over all the banks, with no padding.
// A tile is stored as panels whose rows have eight chunks.
template <int ROWS>
__device__ int place(int row, int chunk) {
  return ((chunk / 8 * ROWS + row) * 8 + (chunk % 8 ^ row % 8)) * CHUNK;
}

// Starts copying a tile to shared memory, with zeros beyond the matrix's edges.
template <int ROWS, int COLUMNS, bool WIDE, class T>
__device__ void fetch(T* tile, const Matrix<T>& from, int top, int left) {
  constexpr int chunks = COLUMNS / CHUNK;
  const int chunk = threadIdx.x % chunks, x = left + chunk * CHUNK;
#pragma unroll(WIDE ? ROWS : 1)
  for (int pass = 0; pass < ROWS * chunks / THREADS; ++pass) {
    const int row = pass * (THREADS / chunks) + threadIdx.x / chunks, y = top + row;
    T* to = tile + place<ROWS>(row, chunk);
    if constexpr (WIDE) {
      const bool inside = y < from.rows && x < from.columns;
      const T* source = from.data + (inside ? y * from.row_stride + x : 0);
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                   "l"(source), "r"(inside ? 16 : 0));
    } else {
      for (int i = 0; i < CHUNK; ++i) {
        const bool inside = y < from.rows && x + i < from.columns;
        to[i] = inside ? from.data[y * from.row_stride + (x + i) * from.column_stride] : T(0.f);
      }
    }
  }
}

#define DEFINE_MMA(T, NAME)                                                                        \
  __device__ void mma(T, float* c, const unsigned* a, const unsigned* b) {                         \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." NAME "." NAME                                     \
        ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                               \
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                           \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));                       \
  }
DEFINE_MMA(__half, "f16")
DEFINE_MMA(__nv_bfloat16, "bf16")
