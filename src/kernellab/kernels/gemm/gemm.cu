// The matrix product in CUDA C++, on the tensor cores of any GPU from Ampere on.
//
// A block of four warps keeps a 128 x 128 tile of the result in its registers, and walks along k.
// While it multiplies the operands of one step, cp.async copies those of the next two to shared
// memory, without using registers. Two blocks share a multiprocessor, so that one of them
// computes while the other waits at its barrier.
//
// Each warp takes a quarter of the tile. ldmatrix deals the operands out to its threads in the
// pattern that the tensor cores expect, and mma.sync multiplies them.
//
// It takes any strides. On Hopper, hopper.cu is faster wherever TMA can fetch the operands.

#include "../ampere.cuh"

constexpr int BM = 128, BN = 128, BK = 64, STAGES = 3, BAND = 8;

// A warp's sums are 32 pieces of 16 x 8. In each, a thread holds two neighbours in each of two
// rows that lie 8 apart. `corner` says where in the tile a piece lies.
using Sums = float[32][4];

__device__ int2 corner(int piece) {
  const int warp = threadIdx.x / 32;
  return make_int2(warp % 2 * 64 + piece % 8 * 8, warp / 2 * 64 + piece / 8 * 16);
}

template <class T, class Meanwhile>
__device__ void multiply(Sums& total, const T* a, const T* b, Meanwhile meanwhile) {
  __syncthreads();
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int depth = 0; depth < BK; depth += 16) {
    unsigned from_a[4][4], from_b[4][4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = corner(8 * i).y, column = corner(2 * i).x;
      LDMATRIX("", from_a[i], a + place<BM>(row + lane % 16, depth / CHUNK + lane / 16));
      LDMATRIX(".trans", from_b[i], b + place<BK>(depth + lane % 16, column / CHUNK + lane / 16));
    }
    if (depth == 0) meanwhile();
#pragma unroll
    for (int i = 0; i < 32; ++i) mma(T(), total[i], from_a[i / 8], from_b[i % 8 / 2] + i % 2 * 2);
  }
}

// WIDE promises that every row is contiguous, aligned to 16 bytes, and made of whole chunks.
template <class T, bool WIDE>
__global__ void __launch_bounds__(THREADS, 2)
    gemm(const T* a, const T* b, T* c, int m, int n, int k, long long a_batch, long long a_row,
         long long a_column, long long b_batch, long long b_row, long long b_column) {
  a += blockIdx.y * a_batch, b += blockIdx.y * b_batch, c += (long long)blockIdx.y * m * n;
  extern __shared__ __align__(1024) char shared[];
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

  Sums total = {};
  for (int step = 0; step < steps; ++step) {
    asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
    // It begins with a barrier. After that, all of this step's operands are there, and no warp
    // reads those of the last any more, so their place can be filled again.
    multiply(total, stage(step), stage(step) + BM * BK, [&] { prefetch(step + STAGES - 1); });
  }

  struct alignas(4) Pair { T first, second; };
#pragma unroll
  for (int i = 0; i < 64; ++i) {
    const int y = top + corner(i / 2).y + i % 2 * 8 + threadIdx.x % 32 / 4;
    const int x = left + corner(i / 2).x + threadIdx.x % 4 * 2;
    const Pair pair = {T(total[i / 2][i % 2 * 2]), T(total[i / 2][i % 2 * 2 + 1])};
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
