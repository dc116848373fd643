"""Calls back to back, each on buffers of its own, as a program makes them.

Every set of buffers is used once after an L2 flush, so none is warm and an update in place starts
from valid data. A lead-in on other sets leaves L2 as earlier calls would: full, and partly dirty.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial

from kernellab._bench.buffer_sets import BufferSets
from kernellab._bench.lap_results import LapResults
from kernellab._check.bound_impl import BoundImpl
from kernellab._check.checker import Checker
from kernellab._check.guarded_buffers import Call
from kernellab._check.inputs import seed_torch
from kernellab._check.vectors import TestVector
from kernellab._runtimes.protocols import PerCall, Sample, Staged, Timed, TimedGraph, Timer

_LEAD_IN_CACHES, _LEAD_IN_US, _MOST_LEADING = 2, 1000, 32
_TIMED_US, _MOST_TIMED = 200, 96
_MOST_EAGER = 8
# Beyond either, the write-back of a whole cache is a small share of one call.
_CACHES_THAT_NEED_NO_SECOND, _US_THAT_NEED_NO_SECOND = 64, 20_000
_TIMERS_THAT_COUNT_GAPS = ("events", "torch-events")


def counts_for(
    set_bytes: int, call_us: float, cache_bytes: int, room_bytes: int
) -> tuple[int, int]:
    """How many calls lead in, and how many are timed. The first set takes no room."""
    caches, fitting = max(set_bytes, 1) / cache_bytes, 1 + room_bytes // max(set_bytes, 1)
    if caches >= _CACHES_THAT_NEED_NO_SECOND or call_us >= _US_THAT_NEED_NO_SECOND:
        return 0, 1
    call_us = max(call_us, 1.0)
    lead_in = min(math.ceil(min(_LEAD_IN_CACHES / caches, _LEAD_IN_US / call_us)), _MOST_LEADING)
    lead_in = min(lead_in, fitting // 2)
    return lead_in, min(math.ceil(_TIMED_US / call_us), _MOST_TIMED, fitting - lead_in)


class Rotation:
    """The laps of one case. Its implementations all run in CUDA graphs, or all eagerly.

    For an eager lap the implementation must be active. A graph's replay runs none of its code.

    Attributes:
        alone_us: One cold call's time, which sets the length of the laps. Until it is known, a lap
            is that one call.
        kernels: What the graph of that call tells of its launches.
    """

    def __init__(self, checker: Checker, vectors: Sequence[TestVector]) -> None:
        self._buffers, self._runtime = checker.buffers, checker.buffers.runtime
        self._checker, self._sets = checker, BufferSets(checker.buffers, vectors)
        self._is_random = any(vector.is_random for vector in vectors)
        self._room_bytes = self._buffers.room_bytes
        self._least_free_bytes = self._runtime.free_bytes() // 2
        self._laps: dict[object, tuple[TimedGraph, LapResults]] = {}
        self._set_bytes = self._buffers.task.nbytes
        self.alone_us: Mapping[BoundImpl, float] = {}
        self.kernels: dict[BoundImpl, list[str] | None] = {}

    @property
    def may_capture(self) -> bool:
        """A backward pass could only be captured with its forward pass, and a seed not at all."""
        return not self._buffers.task.backward and not self._is_random

    def plan(self, alone_us: Mapping[BoundImpl, float], timer: Timer | None = None) -> None:
        """With a timer, the laps are eager."""
        self.alone_us = alone_us
        self._laps.clear()
        self._sets.reserve(max(sum(self.counts(bound, timer)) for bound in alone_us))

    def counts(self, bound: BoundImpl, timer: Timer | None = None) -> tuple[int, int]:
        if bound not in self.alone_us:
            return 0, 1
        nbytes, cache_bytes = self._set_bytes, self._runtime.cache_bytes
        lead_in, timed = counts_for(nbytes, self.alone_us[bound], cache_bytes, self._room_bytes)
        if not timer:
            return lead_in, timed
        # Between eager calls the GPU waits for the host, which must not be counted.
        most = 1 if timer.name in _TIMERS_THAT_COUNT_GAPS else _MOST_EAGER
        return min(lead_in, _MOST_EAGER), min(timed, most)

    def load(self, last: Call, timer: Timer | None) -> tuple[Staged, int]:
        """A lap to repeat without judging it, and the number of its calls."""
        count = sum(self.counts(last.bound, timer))
        self._sets.fill(last, count)
        if not timer:
            return self._lap(last)[0].replay, count
        self._runtime.synchronize()
        return self._staged(self._sets.calls(last, count), again=True), count

    def sample(self, last: Call, timer: Timer | None = None) -> Timed:
        lead_in, timed = self.counts(last.bound, timer)
        self._sets.fill(last, lead_in + timed)
        if not timer:
            graph, results = self._lap(last)
            self._runtime.flush_l2()
            time_us = graph.replayed_us() / timed if graph.kernels != [] else 0.0
            results.confirm(last, self._sets.vectors(last))
            return Sample(time_us, time_us)
        self._runtime.synchronize()  # A call may use a stream of its own, and not wait for ours.
        calls = self._sets.calls(last, lead_in + timed)
        leading, rest = self._staged(calls[:lead_in]), self._staged(calls[lead_in:])
        self._runtime.flush_l2()
        self._runtime.synchronize()
        leading()

        def inspect(returned: object) -> None:
            self._results(calls[lead_in:], returned).confirm(last, self._sets.vectors(last))

        return PerCall(timer.sample(rest, inspect), timed)

    def _lap(self, last: Call) -> tuple[TimedGraph, LapResults]:
        """With what its timed calls give. The sets must be filled, and are so afterwards."""
        if (key := (last.bound, self._sets.addresses(last))) not in self._laps:
            # A graph owns what its calls allocate, so not all can be kept while many are tuned.
            if self._runtime.free_bytes() < self._least_free_bytes:
                self._laps.clear()
            lead_in, timed = self.counts(last.bound)

            def stage() -> tuple[Staged, Staged]:
                calls = self._sets.calls(last, lead_in + timed)
                return self._staged(calls[:lead_in]), self._staged(calls[lead_in:])

            graph_timer = self._runtime.graph_timer()
            assert graph_timer
            self._runtime.synchronize()
            with last.bound.active():
                graph = graph_timer.captured(stage)
            results = self._results(self._sets.calls(last, timed), graph.returned)
            self._laps[key] = graph, results
            self.kernels.setdefault(last.bound, graph.kernels)
            results.poison(last)
            self._sets.fill(self._buffers.fill(last.bound, last.vector), lead_in + timed)
        return self._laps[key]

    def _staged(self, calls: Sequence[Call], again: bool = False) -> Staged:
        """What the calls return is kept, so that each gets other memory for its outputs."""

        def seed(call: Call) -> None:
            if self._is_random:
                seed_torch(call.vector.seed, self._runtime.device)

        def seeded(call: Call, step: Staged) -> object:
            seed(call)
            return step()

        staged, kept = [], list[object]()
        for call in calls:
            seed(call)  # A backward pass runs its forward pass now.
            staged.append(partial(seeded, call, call.stage(again)))

        def run() -> object:
            kept.clear()
            kept.extend(step() for step in staged)
            return kept

        return run

    def _results(self, calls: Sequence[Call], returned: object) -> LapResults:
        assert isinstance(returned, Sequence)
        pairs = zip(calls, returned, strict=True)
        results = [call.bound.results(each, call.tensors) for call, each in pairs]
        return LapResults(self._checker, results, calls[-1].bound.tables)
