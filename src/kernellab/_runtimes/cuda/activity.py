"""The timer on CUPTI's activity records: when the device was busy, on whichever stream."""

import ctypes
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from cuda.bindings import driver as cu

from kernellab._runtimes.cuda.driver import ok, private_stream, synchronize
from kernellab._runtimes.protocols import Sample, Timed, TimerLost

_BUFFER_BYTES = 1 << 20
_FLUSH_FORCED = 1
_AGREEMENT, _LOOSEST = 0.004, 0.04
_PAUSES_SECONDS = (0.001, 0.004, 0.02, 0.02, 0.1, 0.1, 0.5, 2.0)


class Record(NamedTuple):
    """One kernel, copy or fill. The mark that the lab sets before each call has no name."""

    start_ns: int
    end_ns: int
    name: str | None


def busy_ns(intervals: Iterable[tuple[int, int]]) -> int:
    """The length of the union: overlapping work counts once, and gaps do not count."""
    total = reached = 0
    for start, end in sorted(intervals):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


def clock_rate(ticks: int, least_ns: float, most_ns: float) -> float | None:
    """Nanoseconds for each of CUPTI's ticks, or None if these bounds on them are too loose."""
    if ticks <= 0 or most_ns > least_ns * (1 + _LOOSEST):
        return None
    if least_ns * (1 - _AGREEMENT) <= ticks <= most_ns * (1 + _AGREEMENT):
        return 1.0
    return (least_ns + most_ns) / 2 / ticks if most_ns <= least_ns * (1 + _AGREEMENT) else None


def samples_of(records: Iterable[Record], calls: int, tick_ns: float = 1.0) -> list[Sample]:
    """What lies between one mark and the next belongs to one call."""
    ticks_us = 1e3 / tick_ns
    groups: list[list[Record]] = []
    for record in sorted(records, key=lambda record: record.start_ns):
        # CUPTI gives 0 for a timestamp that it could not collect.
        if not 0 < record.start_ns <= record.end_ns or not (groups or record.name is None):
            raise TimerLost("its records are damaged")
        if record.name is None:
            groups.append([])
        else:
            groups[-1].append(record)
    if len(groups) != calls:
        raise TimerLost("records are missing: another profiler may have taken them")
    return [
        Sample(
            busy_us=busy_ns((r.start_ns, r.end_ns) for r in group) / ticks_us,
            span_us=max((r.end_ns - group[0].start_ns for r in group), default=0) / ticks_us,
            parts=[(str(r.name), (r.end_ns - r.start_ns) / ticks_us) for r in group],
        )
        for group in groups
    ]


class _Pending:
    """A sample whose records are fetched when it is first read, with all that wait beside it."""

    def __init__(self, fetch: Callable[[], None]) -> None:
        self._fetch = fetch
        self.sample: Sample | None = None

    def _read(self) -> Sample:
        if self.sample is None:
            self._fetch()
        assert self.sample
        return self.sample

    @property
    def busy_us(self) -> float:
        return self._read().busy_us

    @property
    def span_us(self) -> float:
        return self._read().span_us

    @property
    def parts(self) -> Sequence[tuple[str, float]]:
        return self._read().parts


class ActivityTimer:
    """Records only around the calls, and fetches in batches: a fetch costs more than a sample."""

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
        self._kinds = tuple(self._labels)
        # Kernels that kernels launch. They come with the others, and have no switch of their own.
        self._labels[kind.CDP_KERNEL] = None
        self._records: list[Record] = []
        self._pending: list[_Pending] = []
        self._marking, self._inspecting = private_stream(), private_stream()
        self._mark = torch.empty(4, dtype=torch.uint8, device="cuda")
        self._events = [ok(cu.cuEventCreate(0)) for _ in range(4)]
        self._is_recording, self._tick_ns = False, 1.0
        self._subscribe()
        self._record(True)
        context = int(ok(cu.cuCtxGetCurrent()))
        self._marking_id, self._inspecting_id = (
            cupti.get_stream_id_ex(context, stream.cuda_stream, 0)
            for stream in (self._marking, self._inspecting)
        )
        self._record(False)

    def calibrate(self) -> None:
        """Proves CUPTI's clock against CUDA events, or raises TimerLost.

        torch's profiler takes the buffers over, and leaves the timestamps in the processor's
        cycles. Two marks, each between two events, give the rate.
        """
        self._subscribe()
        for pause_s in _PAUSES_SECONDS:
            self._flushed()
            self._record(True)
            try:
                for before, after, wait_s in ((*self._events[:2], pause_s), (*self._events[2:], 0)):
                    ok(cu.cuEventRecord(before, self._marking.cuda_stream))
                    self._set_mark()
                    ok(cu.cuEventRecord(after, self._marking.cuda_stream))
                    synchronize()
                    time.sleep(wait_s)
            finally:
                self._record(False)
            marks = sorted(record.start_ns for record in self._flushed() if record.name is None)
            if len(marks) != 2:
                raise TimerLost("its records do not arrive")
            first, second, third, last = self._events
            bounds_ms = (cu.cuEventElapsedTime(second, third), cu.cuEventElapsedTime(first, last))
            if rate := clock_rate(marks[1] - marks[0], *(1e6 * ok(ms) for ms in bounds_ms)):
                self._tick_ns, self._pending = rate, []
                return
        raise TimerLost("its clock cannot be proved against CUDA events")

    def _subscribe(self) -> None:
        self._cupti.activity_register_callbacks(lambda: (_BUFFER_BYTES, 0), self._receive)

    def _set_mark(self) -> None:
        ok(cu.cuMemsetD8Async(self._mark.data_ptr(), 0, 4, self._marking.cuda_stream))

    def _flushed(self) -> list[Record]:
        self._cupti.activity_flush_all(_FLUSH_FORCED)
        records, self._records = self._records, []
        return records

    def sample(self, call: Callable[[], object], inspect: Callable[[object], object]) -> Timed:
        users_stream = torch.cuda.current_stream()
        synchronize()
        self._record(True)
        try:
            self._set_mark()
            self._pending.append(pending := _Pending(self._fetch))
            synchronize()
            returned = call()
            # Another thread could launch after the call has returned. Recording then goes on
            # until the outputs are inspected, so that its work is counted or found missing.
            has_threads = threading.active_count() > 1
            synchronize()
            self._record(has_threads)
            torch.cuda.set_stream(self._inspecting)
            inspect(returned)
            synchronize()
        finally:
            torch.cuda.set_stream(users_stream)
            self._record(False)
        return pending

    def _record(self, wanted: bool) -> None:
        switch = self._cupti.activity_enable if wanted else self._cupti.activity_disable
        if wanted != self._is_recording:
            self._is_recording = wanted
            for kind in self._kinds:
                switch(kind)

    def _receive(self, activities: Iterable[Any]) -> None:
        for activity in activities:
            stream = getattr(activity, "stream_id", None)
            if stream == self._marking_id:
                self._records.append(Record(activity.start, activity.end, None))
            elif stream != self._inspecting_id and (kind := activity.kind) in self._labels:
                name = self._labels[kind] or activity.name
                self._records.append(Record(activity.start, activity.end, name))

    def _fetch(self) -> None:
        records, pending, self._pending = self._flushed(), self._pending, []
        dropped = ctypes.c_size_t()
        self._cupti.activity_get_num_dropped_records(0, 0, ctypes.addressof(dropped))
        if dropped.value:
            raise TimerLost("it dropped records")
        samples = samples_of(records, len(pending), self._tick_ns)
        for waiting, sample in zip(pending, samples, strict=True):
            waiting.sample = sample
