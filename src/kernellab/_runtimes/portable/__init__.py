"""Any GPU that torch drives, through torch's own interfaces alone."""

from kernellab._runtimes.protocols import Runtime


def open_device(index: int) -> Runtime:
    """Intel's GPUs. torch calls AMD's and NVIDIA's cuda, so that runtime hands them over."""
    from kernellab._runtimes.portable.device import open_gpu

    return open_gpu("xpu", index)
