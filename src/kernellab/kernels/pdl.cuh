// Programmatic dependent launch: from Hopper on, a kernel is set up while the last one still runs.
#pragma once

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
