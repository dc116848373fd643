"""NVIDIA cards."""

from kernellab._runtimes.protocols import Runtime


def open_device(index: int) -> Runtime:
    # A program that is being captured loads this package, and must be the first to import torch.
    from kernellab._runtimes.cuda import device

    return device.open_device(index)
