"""One sample of one implementation: a call on fresh buffers whose outputs are checked too."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from kernellab._check.bound_impl import BoundImpl
from kernellab._check.checker import Checker
from kernellab._check.failures import Failure, Wrong
from kernellab._check.guarded_buffers import Call
from kernellab._check.vectors import TestVector
from kernellab._model.options import Options
from kernellab._runtimes.protocols import Sample, Timed, Timer
from kernellab._stats.estimates import central

_STEADY_SECONDS = 0.6
_STEADY_CALLS = 20
_QUEUED_SECONDS = 0.02
_HOST_CALLS = 8
_HOST_US = 20_000


@dataclass(frozen=True)
class HostCost:
    """`host_us` ends when a call returns, and `wall_us` when the device is idle too."""

    host_us: float
    wall_us: float
    peak_bytes: int | None


class Dropped(Exception):
    def __init__(self, bound: BoundImpl, failure: Failure) -> None:
        super().__init__(str(failure))
        self.bound, self.failure = bound, failure


class Sampler:
    def __init__(self, checker: Checker, timer: Timer, options: Options) -> None:
        self.timer, self.method = timer, "sustained" if options.sustained else options.cache
        self.joules: dict[BoundImpl, list[float]] = defaultdict(list)
        self._buffers, self._runtime, self._options = (
            checker.buffers,
            checker.buffers.runtime,
            options,
        )
        # Inputs change from round to round, so the last call's answer is never the right one.
        self._vectors = checker.source.first(2 if checker.source.room >= 2 else 1)
        self._confirm = checker.confirm

    def __call__(self, bound: BoundImpl, turn: int) -> Timed:
        vector = self._vectors[turn % len(self._vectors)]
        with self._loaded(bound, vector) as call:
            return METHODS[self.method](self, call)

    def _timed(self, call: Call, before: Callable[[], None] = lambda: None) -> Timed:
        staged = call.stage()
        before()
        return self.timer.sample(staged, lambda returned: self._confirm(call, returned))

    def _cold(self, call: Call) -> Timed:
        return self._timed(call, self._runtime.flush_l2)

    def _warm(self, call: Call) -> Timed:
        self._confirm(call, self._finished(call.stage()))
        return self._timed(self._buffers.load(call.bound, call.vector))

    def host_cost(self, bound: BoundImpl) -> HostCost:
        """Taken from calls of their own, since a timer that is on slows every launch."""
        hosts_us: list[float] = []
        walls_us: list[float] = []
        peak_bytes = None
        if telemetry := self._runtime.telemetry:
            with self._loaded(bound, self._vectors[0]) as call:
                peak_bytes = telemetry.peak_bytes(call.stage())
        while len(walls_us) < _HOST_CALLS and sum(walls_us) < _HOST_US:
            with self._loaded(bound, self._vectors[0]) as call:
                staged = call.stage()
                self._runtime.synchronize()
                start = time.perf_counter_ns()
                returned = staged()
                hosts_us.append((time.perf_counter_ns() - start) / 1e3)
                self._runtime.synchronize()
                walls_us.append((time.perf_counter_ns() - start) / 1e3)
                del returned
        return HostCost(central(hosts_us), central(walls_us), peak_bytes)

    @contextmanager
    def _loaded(self, bound: BoundImpl, vector: TestVector) -> Iterator[Call]:
        try:
            call = self._buffers.load(bound, vector)
            with self._buffers.blaming(bound, "being timed"):
                yield call
        except Failure as failure:
            if type(failure) is Wrong:
                failure.after("It was right while checked, and wrong while timed.\n")
            raise Dropped(bound, failure) from None

    def _finished(self, staged: Callable[[], object]) -> object:
        returned = staged()
        self._runtime.synchronize()
        return returned

    def _steady(self, call: Call) -> Sample:
        """Loads the GPU until its clock has settled, and times the calls that follow at once."""
        staged = call.stage(again=True)
        is_in_place = call.bound.task.mutated or call.bound.impl.scratch
        start = time.perf_counter()
        self._finished(staged)
        batch = max(1, int(_QUEUED_SECONDS / (time.perf_counter() - start)))
        rates: list[float] = []

        def load() -> None:
            begin, calls = time.perf_counter(), 0
            while time.perf_counter() - begin < _STEADY_SECONDS:
                for _ in range(batch):
                    staged()
                self._runtime.synchronize()
                calls += batch
            rates.append(calls / (time.perf_counter() - begin))

        def burst() -> object:
            for _ in range(_STEADY_CALLS - 1):
                staged()
            return staged()

        def inspect(returned: object) -> None:
            if not is_in_place:
                self._confirm(call, returned)

        watts = None
        if telemetry := self._runtime.telemetry:
            watts = telemetry.watts_during(load)
        else:
            load()
        sample = self.timer.sample(burst, inspect)
        if is_in_place:  # Updates have piled up, so one more call is judged.
            call = self._buffers.load(call.bound, call.vector)
            self._confirm(call, self._finished(call.stage()))
        if watts:
            self.joules[call.bound].append(watts / rates[0])
        parts = sample.parts[: len(sample.parts) // _STEADY_CALLS]
        return Sample(sample.busy_us / _STEADY_CALLS, sample.span_us / _STEADY_CALLS, parts)


METHODS: dict[str, Callable[[Sampler, Call], Timed]] = {
    "cold": Sampler._cold,
    "warm": Sampler._warm,
    "sustained": Sampler._steady,
}
"""The ways of taking one sample of a loaded call, by the names that runs give them."""
