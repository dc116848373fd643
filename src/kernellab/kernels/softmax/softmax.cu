// Softmax in CUDA C++.
//
// A block keeps its row in shared memory, in the row's own type. That leaves room for several
// blocks on a multiprocessor, where its registers would hold one long row in f32. So while one
// block computes, the others load or store, and memory is never idle.
//
// - A thread reads back only what it fetched, and sums against a maximum of its own. The block
//   therefore meets just once.
// - From Hopper on, a cluster of blocks shares a longer row, and they write their sums to one
//   another's shared memory. What still does not fit is read a second time.
// - A row may begin and end between two packs of 16 bytes. Only those edges go by elements.

#include "../barriers.cuh"
#include "../exponentials.cuh"
#include "../fragments.cuh"
#include "../packs.cuh"

__device__ float exponential(float x) { return power_of_2(x * 1.44269504f); }

// The sum of the exponentials of some elements, after `top` was taken from each.
struct alignas(8) Part {
  float top, sum;

  __device__ void raise(float higher) { sum *= exponential(top - higher), top = higher; }
};

__device__ Part across_warp(Part own) {
  float top = own.top;
  for (int away = 16; away; away /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, away));
  own.raise(top);
  for (int away = 16; away; away /= 2) own.sum += __shfl_xor_sync(~0u, own.sum, away);
  return own;
}

// Where the warps of one block leave their parts for one another.
struct Block {
  static constexpr int BLOCKS = 1;
  Part parts[32];

  __device__ void open() {}
  __device__ void share(Part own) {
    if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = own;
    __syncthreads();
  }
};

// The same for a cluster. Each warp sends its part to every block, whose barrier counts the bytes.
// That needs no fence, and a block may leave once it has them all.
template <int COUNT>
struct Cluster {
  static constexpr int BLOCKS = COUNT;
  Part parts[32 * BLOCKS];
  unsigned long long barrier;

  __device__ void open() {
    if (threadIdx.x == 0)
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.mbarrier_init.release.cluster;"
                   ::"r"(shared_address(&barrier)) : "memory");
    __syncwarp();
    asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
  }
  __device__ void share(Part own) {
    const Part* place = parts + threadIdx.x / 32 * BLOCKS + blockIdx.x % BLOCKS;
    asm volatile("barrier.cluster.wait;" ::: "memory");  // Until every block has opened.
    if (threadIdx.x == 0) expect_bytes(shared_address(&barrier), blockDim.x / 32 * BLOCKS * 8);
    if (threadIdx.x % 32 < BLOCKS)
      asm volatile("{ .reg .b32 to, barrier;"
                   "mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 barrier, %1, %2;"
                   "st.async.shared::cluster.mbarrier::complete_tx::bytes.v2.f32"
                   " [to], {%3, %4}, [barrier]; }"
                   ::"r"(shared_address(place)), "r"(shared_address(&barrier)),
                   "r"(threadIdx.x % 32), "f"(own.top), "f"(own.sum) : "memory");
    wait<true>(shared_address(&barrier), 0);
  }
};

template <class Team>
__device__ Part across_row(Team& team, Part own) {
  team.share(across_warp(own));
  own = {LOWEST, 0};
  for (unsigned i = threadIdx.x % 32; i < blockDim.x / 32 * Team::BLOCKS; i += 32) {
    const Part other = team.parts[i];
    own.raise(fmaxf(own.top, other.top));
    own.sum += other.sum * exponential(other.top - own.top);
  }
  return across_warp(own);
}

// Though a row is read only once, evict_last is faster by 3%.
__device__ void fetch(void* to, const void* from) {
  asm volatile("{ .reg .b64 policy; createpolicy.fractional.L2::evict_last.b64 policy, 1.0;"
               "cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, policy; }"
               ::"r"(shared_address(to)), "l"(from) : "memory");
}

// WIDE promises that the rows are contiguous, and lie between the packs just as those of y do.
// Shared memory has room for `room` elements, and for eight packs more.
template <class T, bool WIDE, class Team>
__device__ void row_of(const T* __restrict__ x, T* __restrict__ y, long long n, int room,
                       long long x_row, long long x_column) {
  constexpr int SIZE = WIDE ? 16 / sizeof(T) : 1, BLOCKS = Team::BLOCKS;
  extern __shared__ __align__(128) char shared[];
  __shared__ Team team;
  const unsigned rank = blockIdx.x % BLOCKS;
  x += blockIdx.x / BLOCKS * x_row, y += blockIdx.x / BLOCKS * n;

  const int head = min(n, (long long)(-(size_t)y / sizeof(T) % SIZE));
  const long long packs = (n - head) / SIZE, first = packs * rank / BLOCKS;
  const long long count = packs * (rank + 1) / BLOCKS - first, step = WIDE ? 1 : x_column;
  const int held = min(count, (long long)room / SIZE);
  const auto from = (const Pack<T, SIZE>*)(x + head) + first * step;
  const auto to = (Pack<T, SIZE>*)(y + head) + first;
  // Each warp takes whole lines of 128 bytes, in both memories.
  const int skew = WIDE ? (size_t)to / 16 % 8 : 0;
  const int start = threadIdx.x - skew + (threadIdx.x < skew ? blockDim.x : 0);
  const auto row = (Pack<T, SIZE>*)shared + skew;

#pragma unroll 4
  for (int i = start; i < held; i += blockDim.x)
    if constexpr (WIDE) fetch(row + i, from + i);
    else row[i] = from[i * step];
  const long long edge = threadIdx.x + (threadIdx.x < head ? 0 : packs * SIZE);
  const bool has_edge = WIDE && rank == 0 && edge < n;
  const Pack<T, 1> at_edge = {has_edge ? x[edge] : T()};
  team.open();
  asm volatile("cp.async.wait_all;" ::: "memory");

  auto each = [&](auto visit) {
#pragma unroll 4
    for (int i = start; i < held; i += blockDim.x) visit(row[i], to + i);
#pragma unroll 1
    for (long long i = held + start; i < count; i += blockDim.x)
      visit(from[i * step], to + i);
    if (has_edge) visit(at_edge, (Pack<T, 1>*)y + edge);
  };
  Part own = {LOWEST, 0};
  each([&](auto pack, auto) {
    float top = own.top;
    for (T element : pack.at) top = fmaxf(top, float(element));
    own.raise(top);
    for (T element : pack.at) own.sum += exponential(float(element) - top);
  });
  const Part all = across_row(team, own);
  const float share = 1 / all.sum;
  each([&](auto pack, auto place) {
    for (T& element : pack.at) element = T(exponential(float(element) - all.top) * share);
    *place = pack;
  });
}

// With more than 40 registers, they and not shared memory could limit the blocks that fit.
template <class T, bool WIDE>
__global__ void __maxnreg__(40)
    softmax(const T* x, T* y, long long n, int room, long long x_row, long long x_column) {
  row_of<T, WIDE, Block>(x, y, n, room, x_row, x_column);
}

#if __CUDA_ARCH__ >= 900
template <class T, bool WIDE, int BLOCKS>
__global__ void __cluster_dims__(BLOCKS, 1, 1) __maxnreg__(40) softmax_in_clusters(
    const T* x, T* y, long long n, int room, long long x_row, long long x_column) {
  row_of<T, WIDE, Cluster<BLOCKS>>(x, y, n, room, x_row, x_column);
}
#endif
