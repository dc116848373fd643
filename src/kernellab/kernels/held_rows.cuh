// For kernels that reduce a row and then rewrite it, and read it only once.
//
// A block keeps its row in shared memory, in the row's own type. That leaves room for several
// blocks on a multiprocessor, where its registers would hold one long row in f32. So while one
// block computes, the others load or store, and memory is never idle.
//
// - A thread reads back only what it fetched. The block therefore meets just once.
// - From Hopper on, a cluster of blocks shares a longer row, and they write their sums to one
//   another's shared memory. What still does not fit is read a second time.
// - A row may begin and end between two packs of 16 bytes. Only those edges go by elements.
#pragma once

#include "packs.cuh"
#include "teams.cuh"

// Though a row is read only once, evict_last is faster by 3%.
__device__ void hold(void* to, const void* from) {
  asm volatile("{ .reg .b64 policy; createpolicy.fractional.L2::evict_last.b64 policy, 1.0;"
               "cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, policy; }"
               ::"r"(shared_address(to)), "l"(from) : "memory");
}

// Each thread's Part takes its packs. `finisher` gets the whole row's, and gives the function that
// turns a pack of x, at its first column, into one of y.
//
// WIDE promises that the rows are contiguous, and lie between the packs just as those of y do.
// Shared memory has room for `room` elements, and for eight packs more.
template <class Part, bool WIDE, int BLOCKS, class T>
__device__ void rewrite_row(const T* __restrict__ x, T* __restrict__ y, long long n, int room,
                            long long x_row, long long x_column, auto finisher) {
  constexpr int SIZE = WIDE ? 16 / sizeof(T) : 1;
  extern __shared__ __align__(128) char shared[];
  __shared__ Team<BLOCKS> team;
  const unsigned rank = blockIdx.x % BLOCKS;
  x += blockIdx.x / BLOCKS * x_row, y += blockIdx.x / BLOCKS * n;

  const int head = min(n, (long long)(-(size_t)y / sizeof(T) % SIZE));
  const long long packs = (n - head) / SIZE, first = packs * rank / BLOCKS;
  const long long count = packs * (rank + 1) / BLOCKS - first, step = WIDE ? 1 : x_column;
  const long long left = head + first * SIZE;
  const int held = min(count, (long long)room / SIZE);
  const auto from = (const Pack<T, SIZE>*)(x + left * step);
  // Each warp takes whole lines of 128 bytes, in both memories.
  const int skew = WIDE ? (size_t)(y + left) / 16 % 8 : 0;
  const int start = threadIdx.x - skew + (threadIdx.x < skew ? blockDim.x : 0);
  const auto row = (Pack<T, SIZE>*)shared + skew;

#pragma unroll 4
  for (int i = start; i < held; i += blockDim.x)
    if constexpr (WIDE) hold(row + i, from + i);
    else row[i] = from[i * step];
  const long long edge = threadIdx.x + (threadIdx.x < head ? 0 : packs * SIZE);
  const bool has_edge = WIDE && rank == 0 && edge < n;
  const Pack<T, 1> at_edge = {has_edge ? x[edge] : T()};
  team.open();
  asm volatile("cp.async.wait_all;" ::: "memory");

  // With the turns counted, the compiler starts three turns' loads before it waits for the first.
  // That loop comes last, when it can have the registers of the others.
  const int turns = (held + blockDim.x - 1 - start) / blockDim.x;
  auto each = [&](auto visit) {
    if (has_edge) visit(at_edge, edge);
#pragma unroll 1
    for (long long i = held + start; i < count; i += blockDim.x)
      visit(from[i * step], left + i * SIZE);
#pragma unroll 3
    for (int turn = 0, i = start; turn < turns; ++turn, i += blockDim.x)
      visit(row[i], left + i * SIZE);
  };
  Part own;
  each([&](auto pack, long long) { own.take(pack); });
  const auto finish = finisher(across_team(team, own));
  each([&](auto pack, long long column) { finish(pack, column).store(y + column); });
}
