"""A device's memory and clock. One module or package for each kind of device."""

import importlib
import os

from kernellab._model.errors import UsageError, suggest
from kernellab._runtimes.protocols import Runtime
from kernellab._toolchains.torch_build import torch_build

RUNTIMES = {
    "cpu": "kernellab._runtimes.cpu",
    "cuda": "kernellab._runtimes.cuda",
    "opencl": "kernellab._runtimes.opencl",
    "vulkan": "kernellab._runtimes.vulkan",
    "xpu": "kernellab._runtimes.portable",
}
GPU_DEVICES = ("cuda", "xpu")
"""Those whose tensors are on a GPU. torch calls AMD's GPUs cuda too."""


def default_device() -> str:
    import torch

    device = torch_build().device
    return device if torch.get_device_module(device).device_count() else "cpu"


def default_device_before_a_fork() -> str:
    """NVML counts NVIDIA's GPUs. Counting others starts their driver, which no fork survives."""
    build = torch_build()
    if build.kind in ("cpu", "cuda"):
        return default_device()
    if not (child := os.fork()):
        try:
            os._exit(default_device() == "cpu")
        finally:
            os._exit(1)
    return "cpu" if os.waitpid(child, 0)[1] else build.device


def device_kind(device: str) -> str:
    kind = device.partition(":")[0]
    if kind not in RUNTIMES:
        raise UsageError(f"There is no device '{kind}'. {suggest(kind, RUNTIMES)}")
    return kind


def open_runtime(device: str) -> Runtime:
    module = importlib.import_module(RUNTIMES[device_kind(device)])
    runtime: Runtime = module.open_device(int(device.partition(":")[2] or 0))
    return runtime
