// From Hopper on, a barrier in shared memory counts the bytes that arrive as well as the threads.
#pragma once

__device__ void expect_bytes(unsigned barrier, unsigned count) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(count)
               : "memory");
}

// FROM_CLUSTER is needed to see what the threads of other blocks stored.
template <bool FROM_CLUSTER = false>
__device__ void wait(unsigned barrier, unsigned phase) {
#define WAIT(SCOPE)                                                                                \
  asm volatile("{ .reg .pred done; again:"                                                         \
               "mbarrier.try_wait.parity.acquire." SCOPE ".shared::cta.b64 done, [%0], %1;"        \
               "@!done bra again; }" ::"r"(barrier), "r"(phase) : "memory")
  if constexpr (FROM_CLUSTER) WAIT("cluster");
  else WAIT("cta");
}
