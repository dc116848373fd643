"""One sample of one implementation: a call on fresh buffers whose outputs are checked too."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from kernellab._bench.rotation import Rotation
from kernellab._bench.stopping import has_settled
from kernellab._check.bound_impl import BoundImpl
from kernellab._check.checker import Checker
from kernellab._check.failures import Failure, Wrong
from kernellab._check.guarded_buffers import Call
from kernellab._check.vectors import TestVector
from kernellab._model.options import Options
from kernellab._model.run import Run
from kernellab._runtimes.protocols import Timed, Timer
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


@dataclass(frozen=True)
class PerCall:
    """One of several calls that were timed together. Only in a graph are the gaps the GPU's own."""

    whole: Timed
    calls: int
    counts_gaps: bool = False

    @property
    def busy_us(self) -> float:
        return self.span_us if self.counts_gaps else self.whole.busy_us / self.calls

    @property
    def span_us(self) -> float:
        return self.whole.span_us / self.calls

    @property
    def parts(self) -> Sequence[tuple[str, float]]:
        return self.whole.parts[: len(self.whole.parts) // self.calls]


class Dropped(Exception):
    def __init__(self, bound: BoundImpl, failure: Failure) -> None:
        super().__init__(str(failure))
        self.bound, self.failure = bound, failure


class Sampler:
    def __init__(self, checker: Checker, timer: Timer, options: Options) -> None:
        self.timer, self.note = timer, ""
        self.joules: dict[BoundImpl, list[float]] = defaultdict(list)
        self._buffers, self._runtime, self._options = (
            checker.buffers,
            checker.buffers.runtime,
            options,
        )
        # Inputs change from round to round, so the last call's answer is never the right one.
        self._vectors = checker.source.first(2 if checker.source.room >= 2 else 1)
        self._confirm = checker.confirm
        self._rotation = None
        if options.cache == "rotating":
            self._rotation = Rotation(checker, options.sustained)
            if options.sustained and not self._rotation.lead_in:
                self._rotation = None  # Steady calls on its one set are the same thing.
        self._has_settled = False

    @property
    def method(self) -> str:
        """The `cache` of its runs."""
        if not self._rotation:
            return "sustained" if self._options.sustained else self._options.cache
        is_eager = not self._rotation.in_graphs
        return "rotating" + " eager" * is_eager + " sustained" * self._options.sustained

    def settle_method(self, runs: Mapping[BoundImpl, Run]) -> None:
        """Graphs are used only if all allow it, since a ratio is of times taken the same way."""
        if not self._rotation or not self._rotation.may_capture:
            return
        unfit = next((b for b, run in runs.items() if run.properties.get("graph") != "holds"), None)
        for bound in () if unfit else runs:
            with _dropping(bound):
                if not self._rotation.capture(bound, self._vectors):
                    unfit = bound
                    break
        self._rotation.in_graphs = unfit is None
        if unfit:
            self.note = (
                f"{runs[unfit].impl} is not known to replay right in a CUDA graph, so this case "
                "was timed eagerly. The gaps between launches are not counted."
            )

    def __call__(self, bound: BoundImpl, turn: int) -> Timed:
        vector = self._vectors[turn % len(self._vectors)]
        if self._rotation:
            with _dropping(bound), self._buffers.blaming(bound, "being timed"):
                return self._rotating(self._rotation, bound, vector)
        with self._loaded(bound, vector) as call:
            return METHODS[self.method](self, call)

    def _rotating(self, rotation: Rotation, bound: BoundImpl, vector: TestVector) -> Timed:
        lap = rotation.lap(bound, vector)
        if self._options.sustained:
            self._load(bound, lap.lead_in, rotation.lead_in)
        else:
            lap.lead_in()
        sample = self.timer.sample(lap.timed, partial(rotation.confirm, lap))
        return PerCall(sample, len(lap.calls), counts_gaps=rotation.in_graphs)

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
        with _dropping(bound):
            call = self._buffers.load(bound, vector)
            with self._buffers.blaming(bound, "being timed"):
                yield call

    def _finished(self, staged: Callable[[], object]) -> object:
        returned = staged()
        self._runtime.synchronize()
        return returned

    def _load(self, bound: BoundImpl, staged: Callable[[], object], calls: int = 1) -> None:
        """Keeps the GPU busy with `staged`, which makes so many calls, at its settled clock."""
        start = time.perf_counter()
        self._finished(staged)
        batch = max(1, int(_QUEUED_SECONDS / (time.perf_counter() - start)))
        rates: list[float] = []

        def period() -> None:
            begin, made = time.perf_counter(), 0
            while time.perf_counter() - begin < _STEADY_SECONDS:
                for _ in range(batch):
                    staged()
                self._runtime.synchronize()
                made += batch * calls
            rates.append(made / (time.perf_counter() - begin))

        while self._runtime.info.kind != "cpu" and not self._has_settled:
            period()
            self._has_settled = has_settled(rates)
        if not (telemetry := self._runtime.telemetry):
            period()
        elif watts := telemetry.watts_during(period):
            self.joules[bound].append(watts / rates[-1])

    def _steady(self, call: Call) -> Timed:
        """Loads the GPU, and times the calls that follow at once."""
        staged = call.stage(again=True)
        is_in_place = call.bound.task.mutated or call.bound.impl.scratch

        def burst() -> object:
            for _ in range(_STEADY_CALLS - 1):
                staged()
            return staged()

        def inspect(returned: object) -> None:
            if not is_in_place:
                self._confirm(call, returned)

        self._load(call.bound, staged)
        sample = self.timer.sample(burst, inspect)
        if is_in_place:  # Updates have piled up, so one more call is judged.
            call = self._buffers.load(call.bound, call.vector)
            self._confirm(call, self._finished(call.stage()))
        return PerCall(sample, _STEADY_CALLS)


@contextmanager
def _dropping(bound: BoundImpl) -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        if type(failure) is Wrong:
            failure.after("It was right while checked, and wrong while timed.\n")
        raise Dropped(bound, failure) from None


METHODS: dict[str, Callable[[Sampler, Call], Timed]] = {
    "cold": Sampler._cold,
    "warm": Sampler._warm,
    "sustained": Sampler._steady,
}
"""The ways of taking one sample of a loaded call, by the names that runs give them."""
