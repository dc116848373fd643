"""The timer on CUPTI's activity records: when the device was busy, on whichever stream."""

import ctypes
from collections.abc import Callable, Iterable
from typing import Any

import torch
from cuda.bindings import driver as cu

from kernellab._runtimes.cuda.driver import ok, private_stream, synchronize
from kernellab._runtimes.protocols import Sample, TimerLost

_BUFFER_BYTES = 256 << 10
_FLUSH_FORCED = 1


def busy_ns(intervals: Iterable[tuple[int, int]]) -> int:
    """The length of the union: overlapping work counts once, and gaps do not count."""
    total = reached = 0
    for start, end in sorted(intervals):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


class ActivityTimer:
    """Records from just before the call until its outputs have been inspected.

    The inspection runs on the lab's own stream, whose records are left out. So work that a
    thread starts after the call has returned is either counted, or found missing.
    """

    name = "cupti"
    resolution_us = 0.032
    warning: str | None = None

    def __init__(self) -> None:
        from cupti import cupti

        self._cupti = cupti
        kind = cupti.ActivityKind
        self._labels = {
            kind.CONCURRENT_KERNEL: None,
            kind.MEMCPY: "copy",
            kind.MEMCPY2: "copy",
            kind.MEMSET: "fill",
        }
        self._records: list[tuple[int, int, str]] = []
        self._saw_own_work = False
        self._stream = private_stream()
        self._beacon = torch.empty(4, dtype=torch.uint8, device="cuda")
        cupti.activity_register_callbacks(lambda: (_BUFFER_BYTES, 0), self._receive)
        self._switch(cupti.activity_enable)
        context = int(ok(cu.cuCtxGetCurrent()))
        self._stream_id = cupti.get_stream_id_ex(context, self._stream.cuda_stream, 0)
        self.sample(lambda: None, lambda _: None)

    def sample(self, call: Callable[[], object], inspect: Callable[[object], None]) -> Sample:
        users_stream = torch.cuda.current_stream()
        self._records, self._saw_own_work = [], False
        synchronize()
        self._switch(self._cupti.activity_enable)
        try:
            # Shows that records arrive, and takes on the cost of switching them on.
            ok(cu.cuMemsetD8Async(self._beacon.data_ptr(), 0, 4, self._stream.cuda_stream))
            synchronize()
            returned = call()
            synchronize()
            torch.cuda.set_stream(self._stream)
            inspect(returned)
            synchronize()
        finally:
            torch.cuda.set_stream(users_stream)
            self._switch(self._cupti.activity_disable)
            self._cupti.activity_flush_all(_FLUSH_FORCED)
        self._require_complete()
        intervals = [record[:2] for record in self._records]
        first = min((start for start, _ in intervals), default=0)
        last = max((end for _, end in intervals), default=0)
        return Sample(
            busy_us=busy_ns(intervals) / 1e3,
            span_us=(last - first) / 1e3,
            parts=[(name, (end - begin) / 1e3) for begin, end, name in self._records],
        )

    def _switch(self, action: Callable[[int], object]) -> None:
        for kind in self._labels:
            action(kind)

    def _receive(self, activities: Iterable[Any]) -> None:
        for activity in activities:
            if getattr(activity, "stream_id", None) == self._stream_id:
                self._saw_own_work = True
            elif (kind := activity.kind) in self._labels:
                name = self._labels[kind] or activity.name
                self._records.append((activity.start, activity.end, name))

    def _require_complete(self) -> None:
        dropped = ctypes.c_size_t()
        self._cupti.activity_get_num_dropped_records(0, 0, ctypes.addressof(dropped))
        if not self._saw_own_work:
            raise TimerLost("another profiler has taken its records")
        # CUPTI gives 0 for a timestamp that it could not collect.
        if dropped.value or not all(0 < start <= end for start, end, _ in self._records):
            raise TimerLost("it dropped records")
