"""Runs the job of one case: checks each implementation, then times those that are right."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, get_args

import torch
from msgspec.structs import replace

from kernellab._bench.benchmark import Benchmark, Runs
from kernellab._bench.sampling import Dropped
from kernellab._check.bound_impl import BoundImpl, call_once
from kernellab._check.checker import Checker
from kernellab._check.failures import Failure, Refused, Wrong
from kernellab._check.oracle import Oracle
from kernellab._check.properties import PROPERTIES
from kernellab._check.vectors import CheckReport
from kernellab._check.work import work_on
from kernellab._jobs.case_selection import small_case
from kernellab._jobs.expectations import with_speed_judged
from kernellab._jobs.extras import Extras
from kernellab._jobs.planner import Planner
from kernellab._jobs.problems import LoadedProblem
from kernellab._jobs.records import (
    NO_REF,
    CaseJob,
    Emit,
    FollowUp,
    PlanJob,
    RunState,
)
from kernellab._jobs.run_states import RunStates, WorkerTainted
from kernellab._jobs.save_failed import save_call
from kernellab._libraries.torch import dynamo_reset
from kernellab._model.options import Options
from kernellab._model.run import Holding, Property, Run
from kernellab._model.steps import Announce, Step
from kernellab._model.task import Task
from kernellab._runtimes.protocols import Runtime
from kernellab._runtimes.queues import Queue, QueueTimer, Watch, watching


def _once(*remarks: str) -> list[str]:
    return list(dict.fromkeys(remarks))


@dataclass
class CaseRunner:
    """`isolated` says that a fault would cost only a worker, not the user's own process."""

    job: CaseJob
    loaded: LoadedProblem
    runtime: Runtime
    announce: Announce
    emit: Emit
    isolated: bool
    _right: Runs = field(default_factory=dict)
    _checker: Checker | None = None
    _bounds: dict[int, BoundImpl] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._states = RunStates(self.job.states, self.announce, self.emit)
        self._extras = Extras(
            self.job, self.loaded, self.runtime, self._states, self._checking, self.isolated
        )
        self._threads = threading.active_count()
        self._task = Task.of(self.loaded.problem, self.job.case, backward=self.job.options.backward)

    def run(self) -> None:
        if self.job.action == "call":
            return self._call_each()
        if self.job.action == "profile":
            return self._profile()
        # torch.compile would turn to kernels for any size, and at last to eager code.
        if self.isolated and dynamo_reset.is_loaded:
            dynamo_reset()
        for index, state in enumerate(self.job.states):
            if not state.in_reserve:
                self._admit(index)
        for index, state in enumerate(self.job.states):
            if state.in_reserve and self._needs_reserve():
                self._admit(index)
        while self._right and self.job.action != "screen":
            self._time()
        for index, state in enumerate(self._states):
            if state.stage == "judged":
                self._add_extras(index)
        return None

    def _add_extras(self, index: int) -> None:
        """They come last, so that they can cost neither a verdict nor a time."""
        bound, state = self._bounds.get(index) or self._bound_impl(index), self._states[index]
        if index not in self._bounds:  # An earlier worker checked it.
            bound.interpreted = state.run.interpreted
            bound.needs_fake_cuda = bound.interpreted and self.runtime.info.kind == "cpu"
        self._extras.add(bound)

    def _bound_impl(self, index: int) -> BoundImpl:
        state = self._states[index]
        bound = BoundImpl(index, self.loaded.entries[state.impl], state.run.config, self._task)
        bound.tables = state.tables
        return bound

    def _checking(self) -> Checker:
        if self._checker is None:
            self._checker = self.loaded.checker(
                self._task, self.runtime, self.job.options.seed, self._states.announce
            )
        return self._checker

    def _call_each(self) -> None:
        for index in range(len(self._states)):
            self.announce(Step("compiling", index))
            try:
                call_once(self._bound_impl(index), self.runtime, self.job.options.seed)
            except Failure as failure:  # The check will find it again, and say more.
                if failure.taints_worker:
                    raise WorkerTainted from None

    def _profile(self) -> None:
        """The run has a reason if there are no counters."""

        def profiled(call: Callable[[], object]) -> None:
            self.runtime.synchronize()
            with torch.cuda.profiler.profile():
                call()
                self.runtime.synchronize()

        run, seed = self._states[0].run, self.job.options.seed
        try:
            if self.runtime.info.kind != "cuda":
                why = "Counters need an NVIDIA GPU. `kernellab diff` needs none."
                raise Refused(why, "needs-gpu")
            if self._states[0].stage != "done":
                call_once(bound := self._bound_impl(0), self.runtime, seed)  # It may autotune.
                call_once(bound, self.runtime, seed, through=profiled)
        except Failure as failure:
            run = replace(run, verdict=failure.verdict, reason=str(failure))
        except torch.OutOfMemoryError:
            run = replace(run, reason="The case does not fit in memory. Take a smaller one.")
        self._states.record(0, run, "done")

    def _needs_reserve(self) -> bool:
        """Something is right, and there is no baseline beside it."""
        runs = [state.run for state in self._states if not state.in_reserve]
        return self._baseline() is None and (not runs or any(r.verdict == "right" for r in runs))

    def _baseline(self) -> BoundImpl | None:
        ranks = {c: self._states[c.index].baseline for c in self._right}
        ranked = {c: rank for c, rank in ranks.items() if rank is not None}
        return min(ranked, key=ranked.__getitem__, default=None)

    def _admit(self, index: int) -> None:
        state = self._states[index]
        if state.stage in ("judged", "done"):
            return
        bound, run = None, state.run
        try:
            self._bounds[index] = bound = self._bound_impl(index)
            # Only a call shows this worker the queue that an earlier one saw it use.
            if state.stage == "waiting" or run.device != self.runtime.info.name:
                run = self._checked(bound)
        except torch.OutOfMemoryError:
            why = "The lab's own buffers do not fit in memory at this case."
            self._fail(index, Refused(why, "out-of-memory"))
        except Failure as failure:
            if bound and isinstance(failure, Wrong) and (out := self.job.options.save_failed):
                run = self._states[index].run
                notes = save_call(self._checking(), bound, failure, out)
                self._states.record(index, replace(run, notes=[*run.notes, *notes]), state.stage)
            self._fail(index, failure, bound)
        else:
            to_time = self.job.action != "check" and not run.interpreted
            self._states.record(index, run, "checked" if to_time else "judged")
            if to_time:
                self._right[bound] = run

    def _use_queue(self, bound: BoundImpl, queue: Queue, notes: Sequence[str]) -> None:
        bound.queue, state = queue, self._states[bound.index]
        if self.job.options.sanitize:
            notes = [*notes, "compute-sanitizer does not see what runs on Vulkan."]
        run = replace(state.run, device=queue.device, notes=_once(*state.run.notes, *notes))
        if run != state.run:
            self._states.record(bound.index, run, state.stage)

    def _checked(self, bound: BoundImpl) -> Run:
        checker = self._checking()
        state = self._states[bound.index]
        entry = self.loaded.entries[state.impl]
        is_brief = state.winner_key is not None or not (entry.competes or entry.named)
        report = CheckReport(guard_pages=self.isolated)
        try:
            with (
                watching(Watch(partial(self._use_queue, bound))),
                self._extras.in_sequence(bound, report),
            ):
                checker.check(bound, report, briefly=is_brief)
        finally:
            state = self._states[bound.index]
            run = replace(state.run, suite_verdict=report.suite_verdict)
            tried = state.tried if report.is_whole else [*state.tried, *PROPERTIES]
            self._states[bound.index] = replace(state, run=run, tried=tried, tables=bound.tables)
        untested: dict[Property, Holding] = dict.fromkeys(get_args(Property), "untested")
        run = replace(run, properties={} if report.unchecked else untested)
        for name, why in {}.items() if report.unchecked else report.findings.items():
            run = run._finding(name, "fails" if why else "holds", why)
        return replace(
            run,
            verdict="unchecked" if report.unchecked else "right",
            reason=report.unchecked,
            cause=report.left_out,
            in_range_only=report.in_range_only,
            error_ratio=report.error_ratio,
            interpreted=bound.interpreted,
            checked_against=checker.source.checked_against,
            notes=_once(*run.notes, *report.notes),
            warnings=_once(*run.warnings, *report.warnings),
            **self._work,
        )

    @cached_property
    def _work(self) -> dict[str, Any]:
        """A format with inputs of its own counts for itself."""
        source = self._checking().source
        return work_on(source, self.runtime.device) if type(source) is Oracle else {}

    def _timing_options(self, queue: Queue | None) -> Options:
        """A suite's model and a saved launch hold tensors of their own, which cannot rotate."""
        options = self.job.options
        if queue:
            cache = "warm" if options.cache == "warm" else "cold"
            return replace(options, sustained=False, cache=cache)
        rotates = self.runtime.info.kind != "cpu" and isinstance(self._checking().source, Oracle)
        return replace(options, cache=options.cache or ("rotating" if rotates else "cold"))

    def _time(self) -> None:
        # Times of two clocks are never ranked together.
        queue, baseline = next(iter(self._right)).queue, self._baseline()
        options = self._timing_options(queue)
        bounds = [bound for bound in self._right if bound.queue == queue]
        if options.cache == "rotating" and self.isolated and not self._task.is_empty:
            for bound in bounds:  # Rotation must know, and a failed capture costs the worker.
                self._extras.try_once("graph", bound)
                self._right[bound] = self._states[bound.index].run
        runs = {bound: self._right[bound] for bound in bounds}
        self.announce(Step("preparing to time"))
        try:
            timer = QueueTimer(queue, self.job.options) if queue else None
            benchmark = Benchmark(self._checking(), options, timer)
            measure = benchmark.tune if self.job.action == "tune" else benchmark.bench
            timed = measure(runs, baseline if baseline in runs else None)
            if self.job.action == "bench" and not self.job.is_part:
                by_place = {self._states[c.index].impl: c for c in timed}
                timed = with_speed_judged(
                    timed, by_place, self.loaded, benchmark, self.runtime.info
                )
        except Dropped as dropped:
            del self._right[dropped.bound]
            self._fail(dropped.bound.index, dropped.failure)
            return
        except (torch.OutOfMemoryError, Refused):
            note = "It was not timed: the lab's own buffers do not fit in memory."
            timed = {
                c: replace(run, warnings=[*run.warnings, note], cause="out-of-memory")
                for c, run in runs.items()
            }
        for bound, run in timed.items():
            self._states.record(bound.index, run, "judged")
            del self._right[bound]

    def _fail(self, index: int, failure: Failure, bound: BoundImpl | None = None) -> None:
        run = replace(self._states[index].run, error_map=failure.error_map, cause=failure.cause)
        run = replace(run, properties={}, property_reasons={}, error_ratio=None)
        ran = bool(bound and bound.interpreted) and not isinstance(failure, Refused)
        run = replace(run, verdict=failure.verdict, reason=str(failure), interpreted=ran)
        self._states.record(index, run, "done")
        if failure.cause == "too-large":
            self._follow_up_smaller(self._states[index])
        may_shrink = bound and not self._states[index].winner_key and not self.runtime.fault()
        is_harmed = False
        if bound and may_shrink and isinstance(failure, Wrong):
            is_harmed = self._extras.shrink(bound, failure)
        # A thread that it left behind could write to the next implementation's buffers.
        if failure.taints_worker or is_harmed or threading.active_count() > self._threads:
            raise WorkerTainted

    def _follow_up_smaller(self, state: RunState) -> None:
        requires = self.loaded.entries[state.impl].impl.requires
        small = small_case(self.loaded.problem, self.job.case, requires, self.runtime.info)
        if small and small != self.job.case and not state.winner_key:
            check = PlanJob("check", NO_REF, self.job.options)
            planner = Planner(check, self.loaded, self.runtime.info, self.announce)
            self.emit(FollowUp(planner.job(small, [state.impl])))
