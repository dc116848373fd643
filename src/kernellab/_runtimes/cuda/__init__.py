"""NVIDIA GPUs."""

from kernellab._runtimes.protocols import Runtime
from kernellab._toolchains import packages, programs
from kernellab._toolchains.torch_build import torch_build


def open_device(index: int) -> Runtime:
    # A program that is being captured loads this package, and must be the first to import torch.
    from kernellab._runtimes.gpus import require_gpu
    from kernellab._runtimes.portable import open_gpu

    if torch_build().kind != "cuda":
        return open_gpu("cuda", index)
    if not has_bindings():
        return open_gpu("cuda", index, f"For NVIDIA's own runtime: {packages.install_bindings()}")
    require_gpu("cuda", index)
    from kernellab._runtimes.cuda.device import Cuda

    return Cuda(index)


def has_bindings() -> bool:
    """Those of a later CUDA than the driver's ask it for functions that it lacks."""
    bindings, driver = packages.release_of("cuda-bindings"), programs.driver_cuda_release()
    is_too_new = bindings and driver and bindings[0] > driver[0]
    return packages.is_installed("cuda.bindings") and not is_too_new
