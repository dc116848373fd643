"""Whether torch can use a GPU here, and if not, why."""

import warnings

import torch

from kernellab._model.errors import UsageError
from kernellab._toolchains.programs import driver_cuda_release
from kernellab._toolchains.torch_build import torch_build

_OLDEST_DRIVERS = {12: 525, 13: 580}
# PyPI's builds. The last for CUDA 12 is 2.10.
_TORCH_FOR = {12: "torch==2.10.0", 13: "torch"}
_OTHER_BUILDS = "take the build that pytorch.org's Get Started page gives"
_DRIVERS = {
    "rocm": "AMD GPU. It needs the amdgpu driver, and access to /dev/kfd (the group render)",
    "xpu": "Intel GPU. It needs Intel's compute runtime, and access to /dev/dri (the group render)",
}


def why_no_gpu() -> str | None:
    """The cause and its remedy, or None if torch sees a GPU. Asking starts the GPU's driver."""
    build, driver = torch_build(), driver_cuda_release()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns of what is told below.
        if build.kind != "cpu" and torch.get_device_module(build.device).is_available():
            return None
    this = f"This torch is {build}"
    if build.kind in _DRIVERS:
        return f"{this}, and sees no {_DRIVERS[build.kind]}. For another GPU, {_OTHER_BUILDS}."
    if not driver:
        install = "install its driver" + " and run this again" * (build.kind == "cpu")
        return (
            f"{this}, and there is no NVIDIA driver. For an NVIDIA GPU, {install}. "
            f"For AMD's or Intel's, {_OTHER_BUILDS}."
        )
    if build.kind == "cuda" and driver[0] >= build.cuda[0]:
        return f"{this}, and the driver shows it no GPU. See nvidia-smi and CUDA_VISIBLE_DEVICES."
    suited = _TORCH_FOR.get(min(driver[0], max(_TORCH_FOR)))
    reinstall = f"pip install --force-reinstall {suited}"
    if build.kind == "cpu" and suited:
        return f"{this}, and this machine has NVIDIA's driver. Take a CUDA build: {reinstall}"
    needed = _OLDEST_DRIVERS.get(build.cuda[0], "the newest")
    return (
        f"{this}. The driver is too old: it runs CUDA up to {driver[0]}.{driver[1]}. "
        f"Update it to {needed} or later" + (f", or: {reinstall}" if suited else ".")
    )


def require_gpu(kind: str, index: int) -> None:
    """`kind` is torch's name for the device."""
    build = torch_build()
    if why := why_no_gpu():
        raise UsageError(f"torch sees no GPU, so use --device cpu. {why}")
    if kind != build.device:
        raise UsageError(
            f"This torch is {build}, so it has no {kind}. Use --device {build.device}."
        )
    if index >= (count := torch.get_device_module(kind).device_count()):
        raise UsageError(f"There is no {kind}:{index}. The last GPU here is {kind}:{count - 1}.")
