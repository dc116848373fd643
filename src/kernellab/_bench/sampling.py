"""One sample of one implementation: a call on fresh buffers whose outputs are checked too."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from kernellab._runtimes.protocols import Clock, GraphTimer, PerCall, Sample, Timed, Timer
from kernellab._stats.estimates import central

_TIMED = "being timed"
_STEADY_SECONDS = 0.6
_STEADY_CALLS = 20
_QUEUED_SECONDS = 0.02
_HOST_CALLS = 8
_HOST_US = 20_000
_WARM_RATIO, _WARM_US = 1.05, 2.0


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
    def __init__(self, checker: Checker, options: Options, timer: Timer | None = None) -> None:
        self.joules: dict[BoundImpl, list[float]] = defaultdict(list)
        self._buffers, self._runtime = checker.buffers, checker.buffers.runtime
        self._options, self._confirm, self._own_timer = options, checker.confirm, timer
        # Inputs change from round to round, so the last call's answer is never the right one.
        self._vectors = checker.source.first(2 if checker.source.room >= 2 else 1)
        self._way: str = options.cache or "cold"
        if options.sustained and self._way != "rotating":
            self._way = "sustained"
        self._rotation = Rotation(checker, self._vectors)
        self._graph_timer: GraphTimer | None = None
        self._note, self._has_settled = "", False

    @property
    def _timer(self) -> Timer:
        """It is asked for late: graphs need none, and CUPTI takes 0.2 s to start."""
        self._own_timer = self._own_timer or self._runtime.timer(self._options.timer)
        return self._own_timer

    @property
    def clock(self) -> Clock:
        return self._graph_timer or self._timer

    @property
    def method(self) -> str:
        """The `cache` of its runs."""
        if self._way != "rotating":
            return self._way
        is_eager = not self._graph_timer
        return "rotating" + " eager" * is_eager + " sustained" * self._options.sustained

    def settle_method(self, runs: Mapping[BoundImpl, Run]) -> float:
        """Returns the resolution of a sample.

        Graphs are used only if all allow it, since a ratio is of times taken the same way.
        """
        if self._way != "rotating":
            return self._timer.resolution_us
        if self._rotation.may_capture and (graph_timer := self._runtime.graph_timer()):
            unfit = next((b for b in runs if runs[b].properties.get("graph") != "holds"), None)
            if not (unfit := unfit or self._first_to_replay_wrong(list(runs))):
                self._graph_timer = graph_timer
                return graph_timer.resolution_us / min(self._rotation.counts(b)[1] for b in runs)
            self._note = (
                f"{runs[unfit].impl} is not known to replay right in a CUDA graph, so this case "
                "was timed eagerly, without the gaps between calls."
            )
        alone = {bound: self._alone(bound) for bound in runs}
        self._rotation.plan({bound: alone[bound].busy_us for bound in runs}, self._timer)
        return self._timer.resolution_us

    def _first_to_replay_wrong(self, bounds: Sequence[BoundImpl]) -> BoundImpl | None:
        def replayed_us(bound: BoundImpl, turn: int) -> float:
            vector = self._vectors[turn % len(self._vectors)]
            with self._replaying(bound, vector, "being captured in a graph") as call:
                return self._rotation.sample(call).busy_us

        try:
            self._rotation.plan({b: min(replayed_us(b, 0), replayed_us(b, 1)) for b in bounds})
            for bound in bounds:
                replayed_us(bound, 1)
        except Dropped as dropped:
            if self._runtime.fault():
                raise
            return dropped.bound
        return None

    def _alone(self, bound: BoundImpl) -> Timed:
        self._own_timer = self._timer  # Made in the call's scope, its errors would be the call's.
        with self._loaded(bound, self._vectors[-1]) as call:
            return self._cold(call)

    def launches(self, bound: BoundImpl, time_us: float) -> list[Timed]:
        """Samples that name the kernels in its graph. Several are timed in a call of their own."""
        if not self._graph_timer:
            return []
        if (kernels := self._rotation.kernels[bound]) is not None:
            return [Sample(time_us, time_us, [(name, time_us) for name in kernels])]
        return [self._alone(bound)]

    def notes(self, bound: BoundImpl, time_us: float) -> Iterator[str]:
        if self._note:
            yield self._note
        counts_only_the_gpu = self._graph_timer or self.clock.name == "cupti"
        alone_us = self._rotation.alone_us.get(bound, 0)
        if counts_only_the_gpu and alone_us > _WARM_RATIO * time_us + _WARM_US:
            yield (
                f"Alone and cold, a call takes {duration(alone_us)}. Either its calls overlap, or "
                "tensors that it holds itself stay in L2. Make those inputs, or use --cache cold."
            )

    def __call__(self, bound: BoundImpl, turn: int) -> Timed:
        loaded = self._replaying if self._graph_timer else self._loaded
        with loaded(bound, self._vectors[turn % len(self._vectors)]) as call:
            return METHODS[self._way](self, call)

    def _rotating(self, call: Call) -> Timed:
        timer = None if self._graph_timer else self._timer
        if self._options.sustained:
            self._load(call.bound, *self._rotation.load(call, timer))
            call = self._buffers.load(call.bound, call.vector)  # Updates have piled up.
        return self._rotation.sample(call, timer)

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
    def _loaded(self, bound: BoundImpl, vector: TestVector) -> Iterator[Call]:
        with _dropping(bound):
            call = self._buffers.load(bound, vector)
            with self._buffers.blaming(bound, _TIMED):
                yield call

    @contextmanager
    def _replaying(
        self, bound: BoundImpl, vector: TestVector, doing: str = _TIMED
    ) -> Iterator[Call]:
        """A graph follows the loading in its stream, and draws no random numbers."""
        with _dropping(bound):
            call = self._buffers.fill(bound, vector)
            with self._buffers.blaming(bound, doing, is_replay=True):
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
