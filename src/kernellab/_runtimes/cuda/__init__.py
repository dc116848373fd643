"""NVIDIA cards."""

from kernellab._runtimes.cuda.device import open_device

__all__ = ["open_device"]
