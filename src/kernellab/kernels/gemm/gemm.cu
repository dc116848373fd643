// The matrix product in CUDA C++, on the tensor cores of any card from Ampere on.
//
// A block owns a 128 x 128 tile of the result, and each of its four warps keeps a quarter of that
// in registers. It walks along k, and each step has three parts that overlap:
//
// - cp.async copies the operands of later steps to shared memory, without using registers.
// - ldmatrix deals them out to a warp's threads in the pattern that the tensor cores expect.
// - mma.sync multiplies 16 x 16 by 16 x 8.
//
// Hopper's wgmma and TMA, which cuBLAS uses there, are faster than these.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

constexpr int BM = 128, BN = 128, BK = 64, STAGES = 3, THREADS = 128, BAND = 8;
constexpr int CHUNK = 8;  // The elements in 16 bytes.

template <class T>
struct Matrix {
  const T* data;
  int rows, columns;
  long long row_stride, column_stride;
};

// ldmatrix reads one chunk from each of eight rows, which would all lie in the same banks.
// Mixing the row into the chunk's place spreads them over all the banks, with no padding.
template <int COLUMNS>
__device__ int place(int row, int chunk) {
  return row * COLUMNS + (chunk ^ (row % 8)) * CHUNK;
}

__device__ unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Starts copying a tile to shared memory, with zeros beyond the matrix's edges.
template <int ROWS, int COLUMNS, bool WIDE, class T>
__device__ void fetch(T* tile, const Matrix<T>& from, int top, int left) {
  constexpr int chunks = COLUMNS / CHUNK;
  const int chunk = threadIdx.x % chunks, x = left + chunk * CHUNK;
#pragma unroll(WIDE ? ROWS : 1)
  for (int pass = 0; pass < ROWS * chunks / THREADS; ++pass) {
    const int row = pass * (THREADS / chunks) + threadIdx.x / chunks, y = top + row;
    T* to = tile + place<COLUMNS>(row, chunk);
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

#define LDMATRIX(MODIFIER, r, pointer)                                                  \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" MODIFIER ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])                         \
               : "r"(shared_address(pointer)))

#define DEFINE_MMA(T, NAME)                                                                   \
  __device__ void mma(T, float* c, const unsigned* a, const unsigned* b) {                    \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." NAME "." NAME                                \
        ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                          \
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                      \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));                  \
  }
DEFINE_MMA(__half, "f16")
DEFINE_MMA(__nv_bfloat16, "bf16")

// WIDE promises that every row is contiguous, aligned to 16 bytes, and made of whole chunks.
template <class T, bool WIDE>
__global__ void __launch_bounds__(THREADS, 2)
    gemm(const T* a, const T* b, T* c, int m, int n, int k, long long a_row, long long a_column,
         long long b_row, long long b_column) {
  extern __shared__ __align__(128) char shared[];
  auto stage = [&](int step) { return (T*)shared + step % STAGES * (BM * BK + BK * BN); };

  // Tiles are visited in bands of a few rows, so that blocks which run at the same time share
  // their operands in L2.
  const int per_band = BAND * ((n + BN - 1) / BN), first = blockIdx.x / per_band * BAND;
  const int height = min((m + BM - 1) / BM - first, BAND), within = blockIdx.x % per_band;
  const int top = (first + within % height) * BM, left = within / height * BN;

  const int steps = (k + BK - 1) / BK;
  auto prefetch = [&](int step) {
    if (step < steps) {
      fetch<BM, BK, WIDE>(stage(step), {a, m, k, a_row, a_column}, top, step * BK);
      fetch<BK, BN, WIDE>(stage(step) + BM * BK, {b, k, n, b_row, b_column}, step * BK, left);
    }
    asm volatile("cp.async.commit_group;");  // Also when empty, so that the count below holds.
  };
  for (int step = 0; step < STAGES - 1; ++step) prefetch(step);

  const int lane = threadIdx.x % 32;
  const int warp_row = threadIdx.x / 64 * 64, warp_column = threadIdx.x / 32 % 2 * 64;
  float total[4][8][4] = {};
  for (int step = 0; step < steps; ++step) {
    asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
    // After this, the step's operands are there, and no warp reads those of the last any more.
    __syncthreads();
    const T *tile_a = stage(step), *tile_b = tile_a + BM * BK;
#pragma unroll
    for (int depth = 0; depth < BK; depth += 16) {
      unsigned from_a[4][4], from_b[4][4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int row = warp_row + 16 * i, column = warp_column + 16 * i;
        LDMATRIX("", from_a[i], tile_a + place<BK>(row + lane % 16, depth / CHUNK + lane / 16));
        LDMATRIX(".trans", from_b[i],
                 tile_b + place<BN>(depth + lane % 16, column / CHUNK + lane / 16));
      }
      if (depth == 0) prefetch(step + STAGES - 1);
#pragma unroll
      for (int i = 0; i < 4; ++i)
#pragma unroll
        for (int j = 0; j < 8; ++j) mma(T(), total[i][j], from_a[i], from_b[j / 2] + j % 2 * 2);
    }
  }

  // Of each 16 x 8 piece, a thread holds two neighbours in each of two rows that lie 8 apart.
  struct alignas(4) Pair { T first, second; };
#pragma unroll
  for (int i = 0; i < 8; ++i)
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const int y = top + warp_row + 8 * i + lane / 4, x = left + warp_column + 8 * j + lane % 4 * 2;
      const Pair pair = {T(total[i / 2][j][i % 2 * 2]), T(total[i / 2][j][i % 2 * 2 + 1])};
      if (y >= m || x >= n) continue;
      T* to = c + (long long)y * n + x;
      if constexpr (WIDE) {
        *(Pair*)to = pair;
      } else {
        to[0] = pair.first;
        if (x + 1 < n) to[1] = pair.second;
      }
    }
}
