"""A device's memory and clock. One module or package for each kind of device."""

import importlib

from kernellab._model.errors import UsageError, suggest
from kernellab._runtimes.protocols import Runtime

RUNTIMES = {
    "cpu": "kernellab._runtimes.cpu",
    "cuda": "kernellab._runtimes.cuda",
    "opencl": "kernellab._runtimes.opencl",
    "vulkan": "kernellab._runtimes.vulkan",
}


def default_device() -> str:
    """Asks NVML, not the driver, so the process may still fork afterwards."""
    import torch

    return "cuda" if torch.version.cuda and torch.cuda.device_count() else "cpu"


def device_kind(device: str) -> str:
    kind = device.partition(":")[0]
    if kind not in RUNTIMES:
        raise UsageError(f"There is no device '{kind}'. {suggest(kind, RUNTIMES)}")
    return kind


def open_runtime(device: str) -> Runtime:
    module = importlib.import_module(RUNTIMES[device_kind(device)])
    runtime: Runtime = module.open_device(int(device.partition(":")[2] or 0))
    return runtime
