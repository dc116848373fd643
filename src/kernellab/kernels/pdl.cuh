// Programmatic dependent launch: from Hopper on, a kernel is set up while the last one still runs.
#pragma once

// Before the wait, this would let a whole chain of kernels take their places, and crowd some GPCs.
// That matters to one that leaves multiprocessors idle, since a GPC's bandwidth is limited.
__device__ void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Until the stream's last kernel has ended, global memory may be neither read nor written.
__device__ void wait_for_last_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
