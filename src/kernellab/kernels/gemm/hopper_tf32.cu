// The matrix product in TF32 on Hopper. Its ring of stages and its warps' roles are hopper.cu's.
//
// From shared memory, wgmma takes TF32 only with k contiguous, and a b that is stored by rows is
// not. But its left operand may come from registers, which threads can fill in any order. So this
// computes the transposed product: each group of four warps takes 64 columns of b as the rows of
// its left operand, and a as its right one.
//
// Any column may play any of those rows, so long as the store agrees. They are dealt out so that
// a thread's two lie side by side, and so that a warp's loads from b meet in no bank.
//
// A deep product with few tiles is split along k. Each part has a layer of c, and `sum` adds them.

#include "../hopper.cuh"

constexpr int SIDE = 32, PANEL_BYTES = SIDE * ROW_BYTES;

#define DEFINE_MMA(N, COUNT, A, B, ADD)                                                            \
  __device__ void mma(float (&c)[COUNT], const uint4& a, unsigned long long b, int add) {          \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, " ADD ", 0;"                                  \
                 "wgmma.mma_async.sync.aligned.m64n" #N "k8.f32.tf32.tf32"                         \
                 "{" NAMES_##COUNT "}, {" A "}, " B ", add, 1, 1; }"                               \
                 : SUMS_##COUNT(0)                                                                 \
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b), "r"(add) : "memory");           \
  }
DEFINE_MMA(64, 32, "%32, %33, %34, %35", "%36", "%37")
DEFINE_MMA(128, 64, "%64, %65, %66, %67", "%68", "%69")
DEFINE_MMA(192, 96, "%96, %97, %98, %99", "%100", "%101")
DEFINE_MMA(256, 128, "%128, %129, %130, %131", "%132", "%133")

// Of a panel of b: the elements at one depth in `column` and in the next.
template <int B_BY_ROWS>
__device__ uint2 pair_of(const char* panel, unsigned depth, unsigned column) {
  if constexpr (B_BY_ROWS)
    return *(const uint2*)(panel + mixed(depth, column / 4) + column % 4 * 4);
  else
    return {*(const unsigned*)(panel + mixed(column, depth / 4) + depth % 4 * 4),
            *(const unsigned*)(panel + mixed(column + 1, depth / 4) + depth % 4 * 4)};
}

template <int BM, int BN, int STAGES, int B_BY_ROWS>
__global__ void __launch_bounds__(2 * BN + 128, 1)
    gemm(MAP a, MAP b, float* c, unsigned batches, unsigned m, unsigned n, unsigned parts,
         unsigned steps) {
  constexpr int PANELS = BN / SIDE, WARPS = 2 * PANELS;
  constexpr int A_BYTES = BM * ROW_BYTES, STAGE_BYTES = A_BYTES + PANELS * PANEL_BYTES;
  extern __shared__ __align__(1024) char shared[];
  const unsigned stages = shared_address(shared);
  const unsigned full = stages + STAGES * STAGE_BYTES, empty = full + 8 * STAGES;
  const unsigned warp = warp_number(), lane = threadIdx.x % 32;

  if (warp == WARPS + 1 && is_elected()) prefetch(a), prefetch(b);
  if (warp == WARPS + 2 && is_elected()) set_up(full, empty, STAGES, WARPS);
  __syncthreads();

  const Tiling<BM, BN> tiling(m, n);
  const unsigned tiles = parts * batches * tiling.count();
  Ring ring = {STAGES};
  if (warp >= WARPS) {
    give_registers<BM * BN>();
    if (warp == WARPS && is_elected())
      for (unsigned tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
        const uint3 at = tiling.corner(tile);
        const unsigned batch = at.z % batches, first = at.z / batches * steps;
#pragma unroll 1
        for (unsigned step = first; step < first + steps; ++step, ring.advance()) {
          const unsigned to = stages + ring.stage * STAGE_BYTES, barrier = full + 8 * ring.stage;
          const unsigned depth = step * SIDE;
          wait(empty + 8 * ring.stage, ring.phase ^ 1);
          expect_bytes(barrier, STAGE_BYTES);
          fetch(to, a, barrier, {depth, at.y, batch});
#pragma unroll
          for (unsigned i = 0, x = at.x; i < PANELS; ++i, x += SIDE)
            fetch(to + A_BYTES + i * PANEL_BYTES, b, barrier,
                  B_BY_ROWS ? uint3{x, depth, batch} : uint3{depth, x, batch});
        }
      }
    return;
  }

  take_registers<BM * BN>();
  // Two warps share a panel, and four neighbouring lanes a pair of its columns.
  const unsigned quad = lane / 4, panel = warp / 2;
  const unsigned column = quad % 2 * 2 + quad / 4 * 4 + warp % 2 * 8 + quad / 2 % 2 * 16;
  float sums[BM / 2];
  for (unsigned tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    const uint3 at = tiling.corner(tile);
    const unsigned x = at.x + panel * SIDE + column, y = at.y + lane % 4 * 2;
    float* to = c + ((size_t)at.z * m + y) * n + x;
    int rows_left = x < n ? int(m - y) : 0;
    asm volatile("" : "+l"(to), "+r"(rows_left));  // Now, while the first stage is on its way.

#pragma unroll 1
    for (unsigned step = 0; step < steps; ++step, ring.advance()) {
      const unsigned stage = ring.stage * STAGE_BYTES;
      const char* from = shared + stage + A_BYTES + panel * PANEL_BYTES;
      wait(full + 8 * ring.stage, ring.phase);
      uint4 left[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint2 near = pair_of<B_BY_ROWS>(from, 8 * i + lane % 4, column);
        const uint2 far = pair_of<B_BY_ROWS>(from, 8 * i + lane % 4 + 4, column);
        left[i] = {near.x, near.y, far.x, far.y};
      }
      begin_products();
#pragma unroll
      for (int i = 0; i < 4; ++i) mma(sums, left[i], describe(stages + stage) + 2 * i, step + i);
      end_products();
      // The registers must stay as they are until then. Meanwhile the other group loads its own.
      wait_for_products<0>();
      arrive<1>(empty + 8 * ring.stage, lane);
    }
    settle(sums);

#pragma unroll
    for (int i = 0; i < BM / 4; ++i) {
      const int row = i / 2 * 8 + i % 2, first = i / 2 * 4 + i % 2;
      if (row < rows_left) *(float2*)(to + (size_t)row * n) = {sums[first], sums[first + 2]};
    }
  }
}

__global__ void sum(const float4* __restrict__ layers, float4* __restrict__ c, size_t count,
                    int parts) {
  const size_t index = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
  if (index >= count) return;
  float4 total = {};
#pragma unroll 4
  for (int part = 0; part < parts; ++part) {
    const float4 next = layers[part * count + index];
    total = {total.x + next.x, total.y + next.y, total.z + next.z, total.w + next.w};
  }
  c[index] = total;
}
