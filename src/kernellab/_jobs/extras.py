"""What is tried beside a verdict: properties, other sizes, and reading the code.

A crash in one of them costs only that one.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import torch
from msgspec.structs import replace

from kernellab._check.bound_impl import BoundImpl
from kernellab._check.checker import Checker
from kernellab._check.failures import Failure, Overrun, Refused, Wrong
from kernellab._check.oracle import Oracle
from kernellab._check.properties import PROPERTIES, Untested
from kernellab._check.sequences import CallSequence
from kernellab._check.shrinking import Shrinker
from kernellab._check.vectors import CheckReport
from kernellab._frontends.triton.interpreter import interpreting
from kernellab._jobs.blank_runs import blank_run
from kernellab._jobs.expectations import expects_code, needs_its_code, with_code_read
from kernellab._jobs.problems import LoadedProblem
from kernellab._jobs.records import CaseJob
from kernellab._jobs.run_states import RunStates, WorkerTainted
from kernellab._model.cases import Case
from kernellab._model.errors import Unsupported, UsageError
from kernellab._model.run import Holding, Property
from kernellab._model.steps import Step
from kernellab._model.task import Task
from kernellab._runtimes.protocols import Runtime
from kernellab._runtimes.queues import Watch, watching


@dataclass
class Extras:
    """Without `isolated`, a crash would end the user's own process, so little is tried."""

    job: CaseJob
    loaded: LoadedProblem
    runtime: Runtime
    states: RunStates
    checking: Callable[[], Checker]
    isolated: bool
    _called_before: list[Case] = field(default_factory=list)

    def add(self, bound: BoundImpl) -> None:
        """To a run that has its verdict and time."""
        index, state = bound.index, self.states[bound.index]
        if "code" not in state.tried and self.job.action != "tune":
            with self.states.trying("code", index):
                self._read_code(bound)
        is_asked = self.loaded.entries[state.impl].competes and self.isolated
        is_asked &= self.job.action != "tune" or state.run.best
        for name in PROPERTIES if is_asked and not bound.task.is_empty else ():
            self.try_once(name, bound)
        self.states.record(index, self.states[index].run, "done")

    def try_once(self, name: Property, bound: BoundImpl) -> None:
        if name not in self.states[bound.index].tried:
            with self.states.trying(name, bound.index), interpreting(bound.task.largest_numel):
                self._try_property(name, bound)

    def _try_property(self, name: Property, bound: BoundImpl) -> None:
        run, is_harmed = self.states[bound.index].run, False
        try:
            checker = self.checking()
            if not isinstance(checker.source, Oracle):
                return
            with watching(Watch(lambda queue, _: setattr(bound, "queue", queue))):
                PROPERTIES[name](checker, checker.source, bound)
            run = run._finding(name, "holds")
        except (Untested, UsageError, torch.OutOfMemoryError):
            pass
        except Failure as failure:
            is_the_labs = failure.cause not in (None, "refused", "requires", "does-not-compile")
            if not is_the_labs and not isinstance(failure.__cause__, torch.OutOfMemoryError):
                holding: Holding = "refuses" if isinstance(failure, Refused) else "fails"
                run = run._finding(name, holding, failure.reason)
            # A capture that failed leaves torch's allocator and generator within it.
            is_harmed = isinstance(failure, Overrun) or (
                name == "graph" and type(failure) is not Wrong
            )
        self.states[bound.index] = replace(self.states[bound.index], run=run)
        if is_harmed or self.runtime.fault():
            raise WorkerTainted

    def _read_code(self, bound: BoundImpl) -> None:
        index, run = bound.index, self.states[bound.index].run
        if not needs_its_code(run, bound, self.runtime.info):
            return
        self.states.announce(Step("reading its code", index))
        try:
            self.states.record(index, with_code_read(run, bound, self.runtime), "judged")
        except (Failure, Unsupported, UsageError, torch.OutOfMemoryError) as error:
            warning = f"Its code could not be read. {error}"
            run = replace(run, cause=run.cause or "other") if expects_code(bound) else run
            self.states.record(index, replace(run, warnings=[*run.warnings, warning]), "judged")
            if isinstance(error, Failure) and error.taints_worker:
                raise WorkerTainted from None

    def _may_resize(self) -> bool:
        is_drawn = type(self.checking().source) is Oracle
        return bool(self.isolated and is_drawn and self.loaded.problem._parsed.axes)

    @contextmanager
    def in_sequence(self, bound: BoundImpl, report: CheckReport) -> Iterator[None]:
        """What is timed is never called at another case first, which could change its choices."""
        state, self._called_before = self.states[bound.index], []
        if self.job.action != "check" or not self._may_resize() or "sequence" in state.tried:
            yield
            return
        sequence = CallSequence(self.checking(), bound, self.job.options.seed)
        self.checking().source.first(1)  # What goes wrong in this is no extra.

        def step(part: Callable[[], Failure | None]) -> Failure | None:
            try:
                with self.states.trying("sequence", bound.index):
                    return part()
            except Failure:
                raise WorkerTainted from None

        step(sequence.before)
        self._called_before = sequence.cases
        yield
        if report.is_whole and (failure := step(sequence.after)):
            raise failure

    def shrink(self, bound: BoundImpl, wrong: Wrong) -> bool:
        """Returns whether that may have harmed the worker."""
        entry, options = self.loaded.entries[self.states[bound.index].impl], self.job.options
        if entry.is_shrunk or wrong.vector_index is None or not self._may_resize():
            return False
        entry.is_shrunk, run = True, self.states[bound.index].run
        shrinker = Shrinker(self.checking().buffers, bound, wrong, options.seed)
        with self.states.trying("shrinking", bound.index), suppress(torch.OutOfMemoryError):
            if learnt := shrinker.shrink(self._called_before):
                task = Task.of(self.loaded.problem, shrinker.case, backward=options.backward)
                again = blank_run("check", self.loaded, entry, task, options, run.device).again
                run = replace(run, reason=f"{run.reason}\n{learnt}", again=again)
                self.states.record(bound.index, run, "done")
        return shrinker.has_harmed
