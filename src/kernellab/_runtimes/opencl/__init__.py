"""OpenCL devices that take SPIR-V: Intel's GPUs, and runtimes for the CPU."""

from kernellab._runtimes.cpu import Cpu
from kernellab._runtimes.opencl import device


def open_device(index: int) -> Cpu:
    """The tensors stay with the host. Kernels reach the chosen device through its queue."""
    device.choose(index)
    return Cpu()
