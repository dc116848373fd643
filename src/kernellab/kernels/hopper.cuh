// What the Hopper kernels share: barriers, TMA, wgmma, and the order of tiles.
#pragma once

#include "barriers.cuh"
#include "fragments.cuh"
#include "pdl.cuh"

struct alignas(64) TensorMap { char opaque[128]; };
#define MAP const __grid_constant__ TensorMap

// Shared memory holds panels whose rows are 128 bytes long. TMA mixes the row into the place of
// each chunk of 16 bytes, so that a column is spread over all the banks. wgmma knows that pattern.
constexpr int ROW_BYTES = 128;

__device__ unsigned mixed(unsigned row, unsigned chunk) {
  return row * ROW_BYTES + (chunk ^ row % 8) * 16;
}

// Each stage has a barrier that says it is full, and one that says that its readers have left it.
__device__ void set_up(unsigned full, unsigned empty, unsigned stages, unsigned readers,
                       unsigned writers = 1) {
  for (unsigned i = 0; i < stages; ++i)
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1; mbarrier.init.shared::cta.b64 [%2], %3;"
                 ::"r"(full + 8 * i), "r"(writers), "r"(empty + 8 * i), "r"(readers));
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// The first BLOCKS lanes each tell one block of the cluster, from block `first` on.
template <int BLOCKS>
__device__ void arrive(unsigned barrier, unsigned lane, unsigned first = 0) {
  if (lane >= BLOCKS) return;
  if constexpr (BLOCKS == 1)
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
  else
    asm volatile("{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;"
                 "mbarrier.arrive.shared::cluster.b64 _, [there]; }"
                 ::"r"(barrier), "r"(first + lane) : "memory");
}

// Some warps wait for one another. Barrier 0 is that of __syncthreads.
__device__ void sync_warps(unsigned barrier, unsigned warps) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(32 * warps) : "memory");
}

// After this, the blocks that share stages may use one another's barriers.
template <int BLOCKS>
__device__ void sync_after_set_up() {
  __syncwarp();
  if constexpr (BLOCKS == 1) __syncthreads();
  else asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// The shuffle tells the compiler that all threads of a warp agree on its number.
__device__ unsigned warp_number() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

// Unlike `lane == 0`, this tells the compiler that one thread runs alone, as TMA's operands need.
__device__ bool is_elected() {
  int elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected;
}

__device__ void prefetch(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

#define FETCH "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"

// The panel's bytes count towards the barrier.
__device__ void fetch(unsigned to, const TensorMap& from, unsigned barrier, uint3 at) {
  asm volatile(FETCH " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to), "l"(&from), "r"(at.x),
               "r"(at.y), "r"(at.z), "r"(barrier) : "memory");
}

// It lands at the same place in each block of the cluster whose bit is set.
__device__ void multicast(unsigned to, const TensorMap& from, unsigned barrier, uint3 at,
                          unsigned short blocks) {
  asm volatile(FETCH ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
               "l"(&from), "r"(at.x), "r"(at.y), "r"(at.z), "r"(barrier), "h"(blocks) : "memory");
}

constexpr int WARP_ROWS = 16, PLACE_BYTES = WARP_ROWS * ROW_BYTES;

// TMA sees what a thread wrote to shared memory only after this fence.
__device__ void show_to_tma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

__device__ void start_store(const TensorMap& to, unsigned place, uint3 at) {
  if (is_elected())
    asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];"
                 "cp.async.bulk.commit_group;"
                 ::"l"(&to), "r"(at.x), "r"(at.y), "r"(at.z), "r"(place) : "memory");
}

// A warp lays 16 x 64 of its results out in shared memory, from where TMA writes whole lines.
__device__ void store(const TensorMap& to, unsigned place, const unsigned* pairs, uint3 at) {
  const unsigned lane = threadIdx.x % 32;
#pragma unroll
  for (int i = 0; i < 4; ++i, pairs += 4)
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                 ::"r"(place + mixed(lane % 16, 2 * i + lane / 16)),
                 "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3]) : "memory");
  show_to_tma();
  __syncwarp();
  start_store(to, place, at);
}

template <int IN_FLIGHT>
__device__ void wait_for_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(IN_FLIGHT) : "memory");
  __syncwarp();
}

// An operand as wgmma takes it: its address, the bytes from one panel to the next and from one
// group of eight rows to the next, all in units of 16, and that the chunks are mixed.
template <int PANEL_ROWS = 64>
__device__ unsigned long long describe(unsigned address) {
  return address % (1 << 18) / 16 | PANEL_ROWS * ROW_BYTES / 16 << 16 |
         8ull * ROW_BYTES / 16 << 32 | 1ull << 62;
}

// wgmma names every register of its sums.
#define NAMES_8 "%0,%1,%2,%3,%4,%5,%6,%7"
#define NAMES_16 NAMES_8 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define NAMES_24 NAMES_16 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define NAMES_32 NAMES_24 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define NAMES_40 NAMES_32 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define NAMES_48 NAMES_40 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define NAMES_56 NAMES_48 ",%48,%49,%50,%51,%52,%53,%54,%55"
#define NAMES_64 NAMES_56 ",%56,%57,%58,%59,%60,%61,%62,%63"
#define NAMES_72 NAMES_64 ",%64,%65,%66,%67,%68,%69,%70,%71"
#define NAMES_80 NAMES_72 ",%72,%73,%74,%75,%76,%77,%78,%79"
#define NAMES_88 NAMES_80 ",%80,%81,%82,%83,%84,%85,%86,%87"
#define NAMES_96 NAMES_88 ",%88,%89,%90,%91,%92,%93,%94,%95"
#define NAMES_104 NAMES_96 ",%96,%97,%98,%99,%100,%101,%102,%103"
#define NAMES_112 NAMES_104 ",%104,%105,%106,%107,%108,%109,%110,%111"
#define NAMES_120 NAMES_112 ",%112,%113,%114,%115,%116,%117,%118,%119"
#define NAMES_128 NAMES_120 ",%120,%121,%122,%123,%124,%125,%126,%127"
#define SUMS_4(i) "+f"(c[i]), "+f"(c[i + 1]), "+f"(c[i + 2]), "+f"(c[i + 3])
#define SUMS_8(i) SUMS_4(i), SUMS_4(i + 4)
#define SUMS_16(i) SUMS_8(i), SUMS_8(i + 8)
#define SUMS_24(i) SUMS_16(i), SUMS_8(i + 16)
#define SUMS_32(i) SUMS_24(i), SUMS_8(i + 24)
#define SUMS_40(i) SUMS_32(i), SUMS_8(i + 32)
#define SUMS_48(i) SUMS_40(i), SUMS_8(i + 40)
#define SUMS_56(i) SUMS_48(i), SUMS_8(i + 48)
#define SUMS_64(i) SUMS_56(i), SUMS_8(i + 56)
#define SUMS_72(i) SUMS_64(i), SUMS_8(i + 64)
#define SUMS_80(i) SUMS_72(i), SUMS_8(i + 72)
#define SUMS_88(i) SUMS_80(i), SUMS_8(i + 80)
#define SUMS_96(i) SUMS_88(i), SUMS_8(i + 88)
#define SUMS_104(i) SUMS_96(i), SUMS_8(i + 96)
#define SUMS_112(i) SUMS_104(i), SUMS_8(i + 104)
#define SUMS_120(i) SUMS_112(i), SUMS_8(i + 112)
#define SUMS_128(i) SUMS_120(i), SUMS_8(i + 120)

__device__ void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ void end_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int IN_FLIGHT>
__device__ void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(IN_FLIGHT) : "memory");
}

// The compiler must not read a sum before the wait that precedes this.
template <int COUNT>
__device__ void settle(float (&sums)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

// The sums of a large tile need more than an equal share of the registers, and fetching needs few.
// HELD counts the words that the GROUPS of four warps hold between them.
template <int HELD, int GROUPS>
constexpr bool NEEDS_MORE_REGISTERS = GROUPS > 1 && HELD > 128 * 128;

template <int HELD, int GROUPS = 2>
__device__ void give_registers() {
  if constexpr (NEEDS_MORE_REGISTERS<HELD, GROUPS>)
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(GROUPS == 2 ? 40 : 32));
}

template <int HELD, int GROUPS = 2>
__device__ void take_registers() {
  if constexpr (NEEDS_MORE_REGISTERS<HELD, GROUPS>)
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(GROUPS == 2 ? 232 : 160));
}

struct Ring {
  unsigned stages, stage = 0, phase = 0;
  __device__ void advance() {
    if (++stage == stages) stage = 0, phase ^= 1;
  }
};

// Tiles go down the columns of a band of 2048 rows, so that those which run at the same time cover
// a square of the result, and find one another's operands in L2.
template <int HEIGHT, int WIDTH>
struct Tiling {
  unsigned rows, columns;
  __device__ Tiling(unsigned m, unsigned n)
      : rows((m + HEIGHT - 1) / HEIGHT), columns((n + WIDTH - 1) / WIDTH) {}

  __device__ unsigned count() const { return rows * columns; }

  // The first column, the first row, and the layer.
  __device__ uint3 corner(unsigned tile) const {
    constexpr unsigned BAND = 2048 / HEIGHT;
    const unsigned own = tile % count(), within = own % (BAND * columns);
    const unsigned first = own / (BAND * columns) * BAND, height = min(rows - first, BAND);
    return {within / height * WIDTH, (first + within % height) * HEIGHT, tile / count()};
  }
};
