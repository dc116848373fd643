// How the threads of a block, or of a cluster of blocks, combine what each has summed up.
//
// A Part starts empty. `own.merge(other)` adds another to it, and `own.across_warp()` gives every
// lane the whole warp's.
#pragma once

#include "barriers.cuh"
#include "fragments.cuh"

__device__ float warp_sum(float own) {
  for (int away = 16; away; away /= 2) own += __shfl_xor_sync(~0u, own, away);
  return own;
}

// Each warp sends its part to every block, whose barrier counts the bytes. That needs no fence,
// and a block may leave once it has them all. Clusters came with Hopper.
template <int BLOCKS>
struct Team {
  float2 parts[32 * BLOCKS];
  unsigned long long barrier;

  __device__ void open() {
    if (threadIdx.x == 0)
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.mbarrier_init.release.cluster;"
                   ::"r"(shared_address(&barrier)) : "memory");
    __syncwarp();
    asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
  }
  __device__ void share(float2 own) {
    const float2* place = parts + threadIdx.x / 32 * BLOCKS + blockIdx.x % BLOCKS;
    asm volatile("barrier.cluster.wait;" ::: "memory");  // Until every block has opened.
    if (threadIdx.x == 0) expect_bytes(shared_address(&barrier), blockDim.x / 32 * BLOCKS * 8);
    if (threadIdx.x % 32 < BLOCKS)
      asm volatile("{ .reg .b32 to, barrier;"
                   "mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 barrier, %1, %2;"
                   "st.async.shared::cluster.mbarrier::complete_tx::bytes.v2.f32"
                   " [to], {%3, %4}, [barrier]; }"
                   ::"r"(shared_address(place)), "r"(shared_address(&barrier)),
                   "r"(threadIdx.x % 32), "f"(own.x), "f"(own.y) : "memory");
    wait<true>(shared_address(&barrier), 0);
  }
};

template <>
struct Team<1> {
  float2 parts[32];

  __device__ void open() {}
  __device__ void share(float2 own) {
    if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = own;
    __syncthreads();
  }
};

// A part travels as the first bytes of a float2.
template <class Part, int BLOCKS>
__device__ Part across_team(Team<BLOCKS>& team, Part own) {
  static_assert(sizeof(Part) <= sizeof(float2));
  float2 sent = {};
  own = own.across_warp();
  memcpy(&sent, &own, sizeof own);
  team.share(sent);
  Part all, other;
  for (unsigned i = threadIdx.x % 32; i < blockDim.x / 32 * BLOCKS; i += 32) {
    const float2 received = team.parts[i];
    memcpy(&other, &received, sizeof other);
    all.merge(other);
  }
  return all.across_warp();
}
