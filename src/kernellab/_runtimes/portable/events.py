"""The timer on torch's events, which sees every stream of torch's pool."""

import statistics
from collections.abc import Callable
from typing import Any

import torch

from kernellab._runtimes.protocols import Sample
from kernellab._runtimes.ticks import tick_us

_POOL_STREAMS, _PRIORITIES = 32, (0, -1)
_GATE_US = 2000
_PROBE_ELEMENTS = 1 << 28
_CALIBRATIONS = 9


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

    def sample(self, call: Callable[[], object], inspect: Callable[[object], None]) -> Sample:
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
        returned = call()
        self._end.record(current)
        ends = []
        for stream, event in self._pool:
            if not stream.query():  # After a slow call, an idle stream would time this loop.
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
