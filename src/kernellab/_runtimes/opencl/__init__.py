"""OpenCL devices that take SPIR-V: Intel's GPUs, and runtimes for the CPU."""

import contextlib
import functools
import importlib.metadata
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy

from kernellab._model.errors import NotInstalled, UsageError
from kernellab._runtimes.cpu import Cpu
from kernellab._runtimes.queues import Queue

INSTALL = "pip install 'pyopencl>=2026.1.4' 'intel-opencl-rt>=2025.1' 'intel-cmplr-lib-rt>=2025.1'"
_INTEL = 0x8086
_FLUSH_BYTES = 512 << 20
_PIECE_BYTES = 4 << 20
_index = 0


class Device:
    """`cl` is pyopencl, which is optional until a device is opened."""

    def __init__(self, handle: Any) -> None:
        import pyopencl as cl

        self.cl, self.handle = cl, handle
        self.context = cl.Context([handle])
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self.commands = cl.CommandQueue(self.context, properties=profiling)
        self.is_gpu = bool(handle.type & cl.device_type.GPU)
        self.shares_memory = False
        with contextlib.suppress(cl.Error):
            system = cl.device_svm_capabilities.FINE_GRAIN_SYSTEM
            self.shares_memory = not self.is_gpu and bool(handle.svm_capabilities & system)
        name = handle.name.strip()
        self.queue = Queue(
            name if self.is_gpu else f"{name} (CPU, {handle.platform.name.strip()})",
            "opencl",
            max(handle.profiling_timer_resolution, 1) / 1e3,
        )

    def flush_l2(self) -> None:
        """Reads more than any cache holds, and writes little, so the lines stay clean."""
        cl, (source, sink) = self.cl, self._flush_buffers
        for start in range(0, source.size - _PIECE_BYTES + 1, _PIECE_BYTES):
            cl.enqueue_copy(self.commands, sink, source, byte_count=_PIECE_BYTES, src_offset=start)
        self.commands.finish()

    @functools.cached_property
    def _flush_buffers(self) -> tuple[Any, Any]:
        nbytes = min(max(2 * self.handle.global_mem_cache_size, 8 * _PIECE_BYTES), _FLUSH_BYTES)
        cl, flags = self.cl, self.cl.mem_flags.READ_WRITE
        # Random, since a GPU may compress memory that is all alike.
        content = numpy.random.default_rng(0).bytes(nbytes)
        source = cl.Buffer(self.context, flags | cl.mem_flags.COPY_HOST_PTR, hostbuf=content)
        return source, cl.Buffer(self.context, flags, _PIECE_BYTES)


def open_device(index: int) -> Cpu:
    """The tensors stay with the host. Kernels reach the chosen device through its queue."""
    global _index
    _index = index
    return Cpu()


def current() -> Device:
    return _open(_index)


@functools.cache
def _open(index: int) -> Device:
    handles = _handles()
    if not handles:
        raise NotInstalled(
            "There is no Intel GPU, and no OpenCL runtime for the CPU that takes SPIR-V. "
            f"Install one: {INSTALL}"
        )
    if index >= len(handles):
        listed = ", ".join(f"opencl:{i} is {h.name.strip()}" for i, h in enumerate(handles))
        raise UsageError(f"There is no opencl:{index}. Here {listed}.")
    return Device(handles[index])


def _handles() -> list[Any]:
    """Intel's GPUs come first. Of the CPU runtimes, Intel's runs the most of Triton's output."""
    try:
        import pyopencl as cl
    except ImportError:
        raise NotInstalled(f"pyopencl is missing. Install it: {INSTALL}") from None
    platforms, found = [], []
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, _vendors(folder)),
        contextlib.suppress(cl.Error),
    ):
        platforms = cl.get_platforms()
    for platform in platforms:
        with contextlib.suppress(cl.Error):
            found += [handle for handle in platform.get_devices() if "SPIR-V" in handle.il_version]
    gpus = [h for h in found if h.type & cl.device_type.GPU and h.vendor_id == _INTEL]
    cpus = [h for h in found if h.type & cl.device_type.CPU]
    return gpus + sorted(cpus, key=lambda handle: "Intel" not in handle.platform.name)


def _vendors(folder: str) -> dict[str, str]:
    """Shows the loader Intel's wheel beside the machine's drivers, unless the user has chosen.

    The wheel's own .icd file holds a placeholder, not a path.
    """
    if os.environ.get("OCL_ICD_VENDORS"):
        return {}
    try:
        files = importlib.metadata.files("intel-opencl-rt") or []
    except importlib.metadata.PackageNotFoundError:
        return {}
    for library in (file for file in files if file.name == "libintelocl.so"):
        Path(folder, "intel-wheel.icd").write_text(f"{Path(str(library.locate())).resolve()}\n")
    for driver in Path(os.environ.get("OPENCL_VENDOR_PATH", "/etc/OpenCL/vendors")).glob("*.icd"):
        with contextlib.suppress(OSError):
            shutil.copy(driver, folder)
    return {"OCL_ICD_VENDORS": folder}
