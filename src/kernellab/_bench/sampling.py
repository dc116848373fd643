"""One sample of one implementation: a call on fresh buffers whose outputs are checked too."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from kernellab._bench.rotation import Rotation
from kernellab._bench.stopping import has_settled
from kernellab._check.bound_impl import BoundImpl
from kernellab._check.checker import Checker
from kernellab._check.failures import Failure, Wrong
from kernellab._check.guarded_buffers import Call
from kernellab._check.vectors import TestVector
from kernellab._model.figures import duration
from kernellab._model.options import Options
from kernellab._model.run import Run
from kernellab._runtimes.graphs import GraphTimer
from kernellab._runtimes.protocols import PerCall, Timed, Timer
from kernellab._stats.estimates import central

_STEADY_SECONDS = 0.6
_STEADY_CALLS = 20
_QUEUED_SECONDS = 0.02
_HOST_CALLS = 8
_HOST_US = 20_000
_WARM_RATIO, _WARM_US = 1.2, 2.0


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
    """
    Attributes:
        timer: What gives its samples, once the method is settled.
        resolution_us: Of one sample.
    """

    def __init__(self, checker: Checker, timer: Timer, options: Options) -> None:
        self.timer: Timer | GraphTimer = timer
        self.resolution_us, self.note = timer.resolution_us, ""
        self.joules: dict[BoundImpl, list[float]] = defaultdict(list)
        self._buffers, self._runtime = checker.buffers, checker.buffers.runtime
        self._timer, self._confirm, self._is_sustained = timer, checker.confirm, options.sustained
        # Inputs change from round to round, so the last call's answer is never the right one.
        self._vectors = checker.source.first(2 if checker.source.room >= 2 else 1)
        self._way: str = options.cache or "cold"
        if options.sustained and self._way != "rotating":
            self._way = "sustained"
        self._rotation = Rotation(checker, self._vectors, timer)
        self._has_settled = False

    @property
    def method(self) -> str:
        """The `cache` of its runs."""
        if self._way != "rotating":
            return self._way
        is_eager = not self._rotation.in_graphs
        return "rotating" + " eager" * is_eager + " sustained" * self._is_sustained

    def settle_method(self, runs: Mapping[BoundImpl, Run]) -> None:
        """Graphs are used only if all allow it, since a ratio is of times taken the same way."""
        if self._way != "rotating":
            return
        rotation, alone = self._rotation, {}
        for bound in runs:
            with self._loaded(bound, self._vectors[-1]) as call:
                alone[bound] = self._cold(call)
        if rotation.may_capture:
            unfit = next((b for b in runs if runs[b].properties.get("graph") != "holds"), None)
            if not unfit:
                rotation.plan(alone, in_graphs=True)
                unfit = next((bound for bound in runs if not self._replays_right(bound)), None)
            if not unfit:
                self.timer, fewest = rotation.graph_timer, min(rotation.counts(b)[1] for b in runs)
                self.resolution_us = self.timer.resolution_us / fewest
                return
            self.note = (
                f"{runs[unfit].impl} is not known to replay right in a CUDA graph, so this case "
                "was timed eagerly, without the gaps between calls."
            )
        rotation.plan(alone, in_graphs=False)

    def _replays_right(self, bound: BoundImpl) -> bool:
        try:
            for vector in self._vectors:
                with self._loaded(bound, vector, "being captured in a graph") as call:
                    self._rotation.sample(call)
        except Dropped:
            if self._runtime.fault():
                raise
            return False
        return True

    def warm_data(self, bound: BoundImpl, time_us: float) -> list[str]:
        """A warning, if rotation has missed something that it reads."""
        alone = self._rotation.alone.get(bound) if self._timer.name == "cupti" else None
        if not alone or alone.busy_us < _WARM_RATIO * time_us + _WARM_US:
            return []
        with self._loaded(bound, self._vectors[0]) as call:
            cold_us = min(alone.busy_us, self._cold(call).busy_us)
        warning = (
            f"Alone and from a cold cache it takes {duration(cold_us)}. Tensors that it holds "
            "itself, such as weights, stay in L2 here: make them inputs, or use --cache cold."
        )
        return [warning] if cold_us >= _WARM_RATIO * time_us + _WARM_US else []

    def __call__(self, bound: BoundImpl, turn: int) -> Timed:
        with self._loaded(bound, self._vectors[turn % len(self._vectors)]) as call:
            return METHODS[self._way](self, call)

    def _rotating(self, call: Call) -> Timed:
        if self._is_sustained:
            self._load(call.bound, *self._rotation.load(call))
            call = self._buffers.load(call.bound, call.vector)  # Updates have piled up.
        return self._rotation.sample(call)

    def _timed(self, call: Call, before: Callable[[], None] = lambda: None) -> Timed:
        staged = call.stage()
        before()
        return self._timer.sample(staged, lambda returned: self._confirm(call, returned))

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
    def _loaded(
        self, bound: BoundImpl, vector: TestVector, doing: str = "being timed"
    ) -> Iterator[Call]:
        with _dropping(bound):
            call = self._buffers.load(bound, vector)
            with self._buffers.blaming(bound, doing):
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
        sample = self._timer.sample(burst, inspect)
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
    "rotating": Sampler._rotating,
    "cold": Sampler._cold,
    "warm": Sampler._warm,
    "sustained": Sampler._steady,
}
"""The ways of taking one sample of a loaded call."""
