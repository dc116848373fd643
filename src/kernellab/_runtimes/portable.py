"""Any GPU that torch drives, as a runtime with nothing but `torch.cuda` or `torch.xpu`."""

import math
import statistics
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import Any, Literal

import torch

from kernellab._libraries.torch import storage_at
from kernellab._model.device import DeviceInfo
from kernellab._model.errors import Unsupported
from kernellab._runtimes.gpus import require_gpu
from kernellab._runtimes.protocols import Sample, Telemetry, Timer
from kernellab._runtimes.threads import call_and_join
from kernellab._toolchains.torch_build import TorchBuild, torch_build

# 2.5 times the largest last-level cache, the MI300's, whose size torch does not report.
_FLUSH_BYTES = 640 << 20
_ILLEGAL_ADDRESS = 700  # In CUDA and HIP alike.
_POOL_STREAMS, _PRIORITIES = 32, (0, -1)
_GATE_US = 2000
_PROBE_ELEMENTS = 1 << 28
_CALIBRATIONS = 9
_FINEST_TICK_NS, _COARSEST_TICK_NS = 32, 1024


class Portable:
    """`module` is torch's for the device. `remedy` says how to get more than this runtime has."""

    alignment = 256
    telemetry: Telemetry | None = None

    def __init__(
        self, module: Any, device: torch.device, build: TorchBuild, remedy: str = ""
    ) -> None:
        module.set_device(device.index)
        module.synchronize()
        properties = module.get_device_properties(device.index)
        # ROCm reports a capability too: gfx942 would pass for an sm_94.
        sm = 10 * properties.major + properties.minor if build.kind == "cuda" else 0
        count = "gpu_subslice_count" if build.kind == "xpu" else "multi_processor_count"
        self.info = DeviceInfo(build.kind, properties.name, sm, getattr(properties, count))
        self.device = device
        self._module, self._build, self._remedy = module, build, remedy
        self._total_bytes = int(properties.total_memory)

    def versions(self) -> dict[str, str]:
        sm = {"sm": str(self.info.sm)} if self.info.sm else {}
        return {"runtime": "portable", self._build.kind: self._build.version, **sm}

    def synchronize(self) -> None:
        self._module.synchronize()

    def fault(self) -> Literal["address", "other"] | None:
        """A fault breaks the context for good, so waiting for the GPU meets it again."""
        try:
            self.synchronize()
        except RuntimeError as error:
            return "address" if getattr(error, "error_code", None) == _ILLEGAL_ADDRESS else "other"
        return None

    def free_bytes(self) -> int:
        reserved, used = self._module.memory_reserved(), self._module.memory_allocated()
        try:
            free = self._module.mem_get_info()[0]
        except RuntimeError:  # Not all of Intel's GPUs say.
            free = self._total_bytes - reserved
        return int(free + reserved - used)

    @contextmanager
    def poisoned_allocator(self, byte: int) -> Iterator[None]:
        self.synchronize()
        for address, nbytes in free_blocks(self._module, self.device.index):
            storage = storage_at(address, self.device, nbytes)
            torch.empty(0, dtype=torch.uint8, device=self.device).set_(storage).fill_(byte)
        self.synchronize()
        yield

    def guard_pages(self, nbytes: int) -> AbstractContextManager[torch.Tensor]:
        lacks = "guard pages, so a stray read that changes no output goes unseen"
        if not lists_its_blocks(self._module):
            lacks += ", and cannot poison free memory, which a C++ extension may return unwritten"
        raise Unsupported(f"The portable runtime has no {lacks}. {self._remedy}".strip())

    def flush_l2(self) -> None:
        # Reading leaves clean lines. After a fill the kernel would pay for the write-backs.
        self._flush_buffer.sum()

    def timer(self, choice: str) -> Timer:
        return self._timer

    def graph_timer(self) -> None:
        return None

    @cached_property
    def _timer(self) -> Timer:
        return TorchEventTimer(self._module, self.device, self._remedy)

    @property
    def cache_bytes(self) -> int:
        return min(_FLUSH_BYTES, self._total_bytes // 16) // 2

    @cached_property
    def _flush_buffer(self) -> torch.Tensor:
        return torch.ones(2 * self.cache_bytes // 4, dtype=torch.float32, device=self.device)


def open_gpu(kind: str, index: int, remedy: str = "") -> Portable:
    require_gpu(kind, index)
    return Portable(torch.get_device_module(kind), torch.device(kind, index), torch_build(), remedy)


def open_device(index: int) -> Portable:
    """Intel's GPUs. torch calls AMD's and NVIDIA's cuda, so that runtime hands them over."""
    return open_gpu("xpu", index)


class TorchEventTimer:
    """Times from an event that all streams wait for to the end of the last one's work.

    A gate first keeps the GPU busy, so the call is queued before that event fires. The gate sums
    one element many times over, which leaves the cache as it is, and it ends by itself.
    """

    name = "torch-events"

    def __init__(self, module: Any, device: torch.device, remedy: str) -> None:
        self._module = module
        self._start, self._end = (module.Event(enable_timing=True) for _ in range(2))
        # torch hands out the streams of a pool in turn, so these are all that a call can be given.
        self._pool = [
            (module.Stream(priority=priority), module.Event(enable_timing=True))
            for priority in _PRIORITIES
            for _ in range(_POOL_STREAMS)
        ]
        one, tiny = (torch.zeros(1, dtype=torch.float32, device=device) for _ in range(2))
        probe_us = min(self._alone_us(one.expand(_PROBE_ELEMENTS).sum) for _ in range(3))
        self._gate = one.expand(int(_PROBE_ELEMENTS * _GATE_US / probe_us))
        tiny.zero_()  # Loads the kernel.
        idle = [self._ends_us(tiny.zero_)[1:] for _ in range(_CALIBRATIONS)]
        self.resolution_us = tick_us(own for own, _ in idle)
        floor_us = statistics.median(own for own, _ in idle)
        # An idle stream may share a hardware queue with the busy one, and so seem to end after it.
        self._slack_us = floor_us + 2 * max(0, statistics.median(last - own for own, last in idle))
        self.warning: str | None = (
            f"Timed with torch's events. Their floor is {floor_us:.1f} µs: the smallest kernel "
            "reads that long, and gaps between launches count. Work on a stream that is not from "
            f"torch's pool is missed, and clocks and limits are not read. {remedy}"
        ).strip()

    def sample(self, call: Callable[[], object], inspect: Callable[[object], object]) -> Sample:
        returned, own_us, last_us = self._ends_us(call)
        inspect(returned)
        span_us = last_us if last_us > own_us + self._slack_us else own_us
        return Sample(span_us, span_us)

    def _ends_us(self, call: Callable[[], object]) -> tuple[object, float, float]:
        """What the call returns, when the current stream ends, and when the last other one does."""
        current = self._module.current_stream()
        self._module.synchronize()
        self._gate.sum()
        self._start.record(current)
        for stream, _ in self._pool:
            stream.wait_event(self._start)
        returned = call_and_join(call)
        self._end.record(current)
        ends = []
        for stream, event in self._pool:
            if not stream.query():  # After a slow call, an idle stream would time this loop.
                stream.wait_event(self._end)  # Else these records would delay the call itself.
                event.record(stream)
                ends.append(event)
        self._module.synchronize()
        return returned, self._since_start_us(self._end), max([0, *map(self._since_start_us, ends)])

    def _alone_us(self, call: Callable[[], object]) -> float:
        self._start.record()
        call()
        self._end.record()
        self._module.synchronize()
        return self._since_start_us(self._end)

    def _since_start_us(self, event: Any) -> float:
        return float(self._start.elapsed_time(event)) * 1e3


def tick_us(times_us: Iterable[float]) -> float:
    """The step in which events give these times. It differs among GPUs, and none states it."""
    step_ns = math.gcd(*(round(time_us * 1e3) for time_us in times_us))
    return min(max(step_ns, _FINEST_TICK_NS), _COARSEST_TICK_NS) / 1e3


def lists_its_blocks(module: Any) -> bool:
    is_native = getattr(module, "get_allocator_backend", lambda: "native")() == "native"
    return is_native and hasattr(module, "memory_snapshot")


def free_blocks(module: Any, index: int) -> Iterator[tuple[int, int]]:
    """The address and the size of each that torch's caching allocator could hand out next."""
    for segment in module.memory_snapshot() if lists_its_blocks(module) else ():
        # Pools other than the default belong to graphs, which still use their free blocks.
        if segment["device"] == index and not any(segment["segment_pool_id"]):
            yield from (
                (block["address"], block["size"])
                for block in segment["blocks"]
                if block["state"] == "inactive"
            )
