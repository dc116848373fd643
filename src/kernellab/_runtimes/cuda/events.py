"""The timer on CUDA events, for where CUPTI is unavailable."""

import statistics
from collections.abc import Callable

import torch
from cuda.bindings import driver as cu

from kernellab._libraries.torch import cuda_sleep
from kernellab._runtimes.cuda.driver import ok, private_stream, synchronize
from kernellab._runtimes.portable import tick_us
from kernellab._runtimes.protocols import Sample
from kernellab._runtimes.threads import call_and_join

_GATE_CYCLES = 2_000_000


class EventTimer:
    """Times from an event that every stream waits for to one that waits for every stream.

    The GPU first spins for about a millisecond, so the call is queued before the first event
    fires. The spin ends by itself: a call that compiles or synchronises cannot deadlock.
    """

    name = "events"

    def __init__(self, why: str, remedy: str = "") -> None:
        self._stream = private_stream()
        self._start, self._end = (ok(cu.cuEventCreate(0)) for _ in range(2))
        self._context = ok(cu.cuCtxGetCurrent())
        self._tiny = torch.zeros(1, device="cuda")
        times_us = [self.sample(self._tiny.zero_, lambda _: None).busy_us for _ in range(9)]
        floor_us, self.resolution_us = statistics.median(times_us), tick_us(times_us)
        self.warning: str | None = (
            f"Timed with CUDA events, since {why}. Their floor is {floor_us:.1f} µs: the "
            f"smallest kernel reads that long, and gaps between launches count. {remedy}"
        ).strip()

    def sample(self, call: Callable[[], object], inspect: Callable[[object], object]) -> Sample:
        synchronize()
        with torch.cuda.stream(self._stream):
            cuda_sleep(_GATE_CYCLES)
        ok(cu.cuEventRecord(self._start, self._stream.cuda_stream))
        ok(cu.cuCtxWaitEvent(self._context, self._start))
        returned = call_and_join(call)
        ok(cu.cuCtxRecordEvent(self._context, self._end))
        synchronize()
        inspect(returned)
        span_us = float(ok(cu.cuEventElapsedTime(self._start, self._end))) * 1e3
        return Sample(span_us, span_us)
