"""The host's processor as a device."""

import ctypes
import mmap
import platform
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import psutil
import torch

from kernellab._model.device import DeviceInfo
from kernellab._runtimes.protocols import Sample, Telemetry, Timer

_M_PERTURB = -6
_GUARD_BYTES = 1 << 20
_LARGEST_CACHE_BYTES = 64 << 20
_libc = ctypes.CDLL(None, use_errno=True)


class WallClock:
    name = "wall"
    resolution_us = time.get_clock_info("perf_counter").resolution * 1e6
    warning: str | None = None

    def sample(self, call: Callable[[], object], inspect: Callable[[object], object]) -> Sample:
        start = time.perf_counter_ns()
        returned = call()
        wall_us = (time.perf_counter_ns() - start) / 1e3
        inspect(returned)
        return Sample(wall_us, wall_us)


class Cpu:
    alignment = 64
    telemetry: Telemetry | None = None

    def __init__(self) -> None:
        model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
        self.info = DeviceInfo("cpu", f"CPU ({model[1] if model else platform.machine()})")
        self.device = torch.device("cpu")

    def versions(self) -> dict[str, str]:
        return {"cpu threads": str(torch.get_num_threads())}

    def synchronize(self) -> None:
        """Work on the CPU is done when its call returns."""

    def fault(self) -> None:
        """A fault on the CPU ends the process."""

    def free_bytes(self) -> int:
        available = int(psutil.virtual_memory().available)
        try:  # A container's limit is not in the machine's figure.
            limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        except (OSError, ValueError):
            return available
        return min(available, limit - int(psutil.Process().memory_info().rss))

    @contextmanager
    def poisoned_allocator(self, byte: int) -> Iterator[None]:
        # glibc fills with the complement of the low byte, and takes 0 to mean off.
        mallopt = getattr(_libc, "mallopt", lambda *_: 0)
        mallopt(_M_PERTURB, 0x100 | byte ^ 0xFF)
        try:
            yield
        finally:
            mallopt(_M_PERTURB, 0)

    @contextmanager
    def guard_pages(self, nbytes: int) -> Iterator[torch.Tensor]:
        size = -(-max(nbytes, 1) // mmap.PAGESIZE) * mmap.PAGESIZE
        pages = mmap.mmap(-1, size + 2 * _GUARD_BYTES, flags=mmap.MAP_PRIVATE)
        inside = torch.frombuffer(pages, dtype=torch.uint8, count=size, offset=_GUARD_BYTES)
        for address in (inside.data_ptr() - _GUARD_BYTES, inside.data_ptr() + size):
            if _libc.mprotect(ctypes.c_void_p(address), ctypes.c_size_t(_GUARD_BYTES), 0):
                raise OSError(ctypes.get_errno(), "mprotect failed")
        yield inside

    def flush_l2(self) -> None:
        self._flush_buffer.sum()

    def timer(self, choice: str) -> Timer:
        return WallClock()

    def graph_timer(self) -> None:
        return None

    @cached_property
    def cache_bytes(self) -> int:
        files = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
        sizes = [int(file.read_text().strip().removesuffix("K")) << 10 for file in files]
        return min(max(sizes, default=_LARGEST_CACHE_BYTES), _LARGEST_CACHE_BYTES)

    @cached_property
    def _flush_buffer(self) -> torch.Tensor:
        return torch.ones(2 * self.cache_bytes // 4, dtype=torch.float32, device="cpu")


def open_device(index: int) -> Cpu:
    return Cpu()
