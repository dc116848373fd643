"""One NVIDIA GPU as a runtime."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import Literal

import torch
from cuda.bindings import driver as cu

from kernellab._libraries.torch import is_profiling
from kernellab._model.device import DeviceInfo
from kernellab._runtimes.cuda import driver, memory
from kernellab._runtimes.cuda.activity import ActivityTimer
from kernellab._runtimes.cuda.events import EventTimer
from kernellab._runtimes.cuda.graph_events import GraphEventTimer
from kernellab._runtimes.protocols import GraphTimer, Telemetry, Timer
from kernellab._toolchains import packages

_FLUSH_CACHES = 2.5


class Cuda:
    alignment = 256

    def __init__(self, index: int) -> None:
        torch.cuda.set_device(index)
        torch.cuda.synchronize()  # Creates the context that the driver's calls need.
        properties = torch.cuda.get_device_properties(index)
        sm = 10 * properties.major + properties.minor
        self.info = DeviceInfo("cuda", properties.name, sm, properties.multi_processor_count)
        self.device = torch.device("cuda", index)
        self.telemetry: Telemetry | None = None
        self._index, self._driver = index, "unknown"
        if packages.is_installed("pynvml"):
            from kernellab._runtimes.cuda.telemetry import CudaTelemetry, driver_version

            self.telemetry, self._driver = CudaTelemetry(index, sm, self.info.sms), driver_version()

    def versions(self) -> dict[str, str]:
        return {"driver": self._driver, "sm": str(self.info.sm)}

    def synchronize(self) -> None:
        driver.synchronize()

    def fault(self) -> Literal["address", "other"] | None:
        (status,) = cu.cuCtxSynchronize()
        if status == cu.CUresult.CUDA_SUCCESS:
            return None
        return "address" if status == cu.CUresult.CUDA_ERROR_ILLEGAL_ADDRESS else "other"

    def free_bytes(self) -> int:
        # memory_reserved() and memory_allocated() would each flatten and sort all the counters.
        counters = torch.cuda.memory_stats_as_nested_dict()
        reserved, used = (
            counters[f"{of}_bytes"]["all"]["current"] for of in ("reserved", "allocated")
        )
        return int(torch.cuda.mem_get_info()[0] + reserved - used)

    @contextmanager
    def poisoned_allocator(self, byte: int) -> Iterator[None]:
        memory.poison_free_blocks(byte, self._index)
        yield

    def guard_pages(self, nbytes: int) -> AbstractContextManager[torch.Tensor]:
        return memory.guard_pages(nbytes, self._index)

    def flush_l2(self) -> None:
        # Lines of a persisting window would survive. GPUs without the feature refuse the call.
        driver.synchronize()
        cu.cuCtxResetPersistingL2Cache()
        # Reading leaves clean lines. After a memset the kernel would pay for the write-backs.
        self._flush_buffer.sum()

    def timer(self, choice: str) -> Timer:
        if choice != "auto":
            return EventTimer("CUPTI was not used")
        if is_profiling():
            return EventTimer("torch's profiler is on")
        why = "cupti-python is missing"
        try:
            if packages.is_installed("cupti"):
                with warnings.catch_warnings():  # That of CUDA 12 imports a deprecated module.
                    warnings.simplefilter("ignore", FutureWarning)
                    self._activity_timer.calibrate()
                return self._activity_timer
        except Exception as error:  # cupti-python's errors share no class.
            if not (mismatch := packages.cupti_mismatch()):
                remedy = f"Run it under no other profiler. Else install: {packages.install_cupti()}"
                return EventTimer(f"CUPTI is unavailable ({error})", remedy)
            why = mismatch
        return EventTimer(why, f"Install: {packages.install_cupti()}")

    def graph_timer(self) -> GraphTimer:
        return self._graph_timer

    @cached_property
    def _graph_timer(self) -> GraphTimer:
        return GraphEventTimer()

    @cached_property
    def _activity_timer(self) -> ActivityTimer:
        return ActivityTimer()

    @cached_property
    def cache_bytes(self) -> int:
        return driver.attribute("L2_CACHE_SIZE", self._index)

    @cached_property
    def _flush_buffer(self) -> torch.Tensor:
        nbytes = _FLUSH_CACHES * self.cache_bytes
        return torch.ones(int(nbytes) // 4, dtype=torch.float32, device=self.device)
