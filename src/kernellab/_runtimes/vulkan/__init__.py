"""Vulkan devices, for compute shaders."""

import contextlib
import functools
import importlib
from typing import TYPE_CHECKING

from kernellab._model.errors import NotInstalled, Unsupported
from kernellab._runtimes.cpu import Cpu

if TYPE_CHECKING:
    from kernellab._runtimes.vulkan.device import Device

INSTALL = "pip install 'vulkan>=1.3.275.1'"
INSTALL_DRIVER = "apt-get install libvulkan1 mesa-vulkan-drivers"
_index = 0


def open_device(index: int) -> Cpu:
    """The tensors stay with the host. Kernels reach the chosen device through its queue."""
    global _index
    _index = index
    with contextlib.suppress(Unsupported):  # That is each kernel's verdict, not a bad call.
        current()
    return Cpu()


def current() -> "Device":
    return _open(_index)


@functools.cache
def _open(index: int) -> "Device":
    try:
        importlib.import_module("vulkan")
    except ImportError:
        raise NotInstalled(f"The package vulkan is missing. Install it: {INSTALL}") from None
    except OSError:
        raise NotInstalled(f"Vulkan's loader is missing. Install it: {INSTALL_DRIVER}") from None
    from kernellab._runtimes.vulkan.device import Device, physical_devices

    if not (found := physical_devices()):
        raise NotInstalled(
            "There is no Vulkan 1.2 device that computes and has timestamps. Install the GPU's "
            f"driver, or one for the CPU: {INSTALL_DRIVER}"
        )
    return Device(found, index)
