// How the blocks of a cluster add up a tile of which each has summed one part of k.
//
// The tile is dealt out in pieces. Each thread sends its sums straight from its registers to the
// shared memory of the piece's owner, where the thread of the same number adds them to its own in a
// fixed order. So there is no second kernel, no workspace and no atomic.
#pragma once

#include "barriers.cuh"

// A block's steps along k. Each part has at least one, even if that lies beyond the end.
template <int PARTS>
struct Steps {
  unsigned first, count;
  __device__ Steps(unsigned all, unsigned part) {
    all = max(all, PARTS);
    first = part * all / PARTS, count = (part + 1) * all / PARTS - first;
  }
};

// The bytes count towards the other block's barrier.
__device__ void send(const float* four, unsigned block, unsigned to, unsigned barrier) {
  asm volatile("{ .reg .b32 to, barrier;"
               "mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 barrier, %1, %2;"
               "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
               " [to], {%3, %4, %5, %6}, [barrier]; }"
               ::"r"(to), "r"(barrier), "r"(block), "f"(four[0]), "f"(four[1]), "f"(four[2]),
               "f"(four[3]) : "memory");
}

// Each of the GROUPS of four warps has PIECES, of which a thread holds SIZE sums. The blocks that
// share a tile lie APART in their cluster.
template <int PARTS, int APART, int GROUPS, int PIECES, int SIZE>
struct Split {
  static constexpr unsigned SLOT_BYTES = 128 * SIZE * 4;
  static constexpr unsigned OTHERS_BYTES = (PARTS - 1) * SLOT_BYTES;
  static constexpr unsigned BYTES = (GROUPS * PIECES + PARTS - 1) / PARTS * OTHERS_BYTES;
  unsigned slots, barrier, group, part = blockIdx.x / APART % PARTS;

  __device__ unsigned owner(unsigned piece) const { return (group * PIECES + piece) % PARTS; }
  __device__ bool owns(unsigned piece) const { return owner(piece) == part; }
  __device__ unsigned first_owned() const { return (part + PARTS - owner(0)) % PARTS; }
  // Its number among its owner's pieces.
  __device__ unsigned number(unsigned piece) const { return (group * PIECES + piece) / PARTS; }

  __device__ void set_up() const {
    if constexpr (PARTS > 1) {
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.mbarrier_init.release.cluster;"
                   ::"r"(barrier) : "memory");
      expect_bytes(barrier, (GROUPS * PIECES + PARTS - 1 - part) / PARTS * OTHERS_BYTES);
    }
  }

  // The slots take the place of the stages. Every thread comes here once it is done with those.
  __device__ void meet() const {
    __syncwarp();
    if constexpr (PARTS > 1)
      asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
  }

  // Afterwards, the pieces that the block owns are complete.
  __device__ void add(float (&sums)[PIECES * SIZE]) const {
    auto slot = [&](unsigned piece, unsigned other) {
      return slots + number(piece) * OTHERS_BYTES + other * SLOT_BYTES + threadIdx.x % 128 * 16;
    };
#pragma unroll
    for (int piece = 0; piece < PIECES; ++piece) {
      if (owns(piece)) continue;
      const unsigned to = slot(piece, part - (part > owner(piece)));
      const float* four = sums + piece * SIZE;
#pragma unroll
      for (int i = 0; i < SIZE / 4; ++i, four += 4)
        send(four, owner(piece) * APART + blockIdx.x % APART, to + i * 128 * 16, barrier);
    }
    wait<true>(barrier, 0);
#pragma unroll
    for (int piece = 0; piece < PIECES; ++piece) {
      if (!owns(piece)) continue;
#pragma unroll
      for (int i = 0; i < (PARTS - 1) * SIZE / 4; ++i) {
        float *own = sums + piece * SIZE + i % (SIZE / 4) * 4, four[4];
        asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                     : "=f"(four[0]), "=f"(four[1]), "=f"(four[2]), "=f"(four[3])
                     : "r"(slot(piece, 0) + i * 128 * 16) : "memory");
        own[0] += four[0], own[1] += four[1], own[2] += four[2], own[3] += four[3];
      }
    }
  }
};
