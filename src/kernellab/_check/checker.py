"""The check of one implementation: every test vector, then repeated calls, then guard pages."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from weakref import WeakKeyDictionary

import torch

from kernellab._check.advice import FollowUp
from kernellab._check.bound_impl import BoundImpl
from kernellab._check.buffers import POISONS, Buffer, GuardedAllocations
from kernellab._check.comparators import comparator_for
from kernellab._check.failures import Crashed, Failure, Overrun, Refused, Wrong
from kernellab._check.first_launch import attempt_without_a_gpu
from kernellab._check.guarded_buffers import Call, GuardedBuffers
from kernellab._check.inputs import NORMAL, Distribution
from kernellab._check.kept_results import kept_among
from kernellab._check.oracle import Oracle
from kernellab._check.other_configs import OtherConfigs
from kernellab._check.refusals import lack_of_a_gpu, may_be_refusal, observing, refusal_of
from kernellab._check.row_patterns import row_pattern
from kernellab._check.tensors import same_bits
from kernellab._check.vectors import CheckReport, Comparator, InputSource, Results, TestVector
from kernellab._files.imports import ImportScope
from kernellab._frontends.triton import interpreter
from kernellab._libraries.torch import dynamo_counters
from kernellab._model.errors import Unsupported
from kernellab._model.problem import Config
from kernellab._model.steps import Announce
from kernellab._model.task import Task
from kernellab._runtimes.protocols import Runtime

_REPEATS = 100
_FEW_REPEATS = 3
_REPEAT_SECONDS = 1.0
_TRITON_ALIGNMENT = 16
_INTERPRETER_SECONDS = 5.0
_CUT_SHORT = (
    "The interpreter is slow here, so only the first inputs were tried, and no guard pages. "
    "Name the case with --case for all of them."
)


class Checker:
    """Checks the implementations of one task on a `source` of inputs, with one `comparator`."""

    def __init__(
        self, buffers: GuardedBuffers, source: InputSource, comparator: Comparator, seed: int = 0
    ) -> None:
        self.buffers, self.source, self.compare, self._seed = buffers, source, comparator, seed
        self._task, self._runtime = buffers.task, buffers.runtime
        self._passed: WeakKeyDictionary[TestVector, dict[int, Results]] = WeakKeyDictionary()
        self._problems_imports = ImportScope.current()

    @classmethod
    def of(cls, task: Task, runtime: Runtime, seed: int, announce: Announce) -> "Checker":
        """With drawn inputs, and the comparator that the task asks for."""
        source = Oracle(task, runtime, seed, announce)
        return cls(GuardedBuffers(task, runtime, announce), source, comparator_for(task), seed)

    def check(self, bound: BoundImpl, report: CheckReport, briefly: bool = False) -> None:
        """Raises a Failure unless it is right.

        `briefly`, for the default baseline or one of many configurations, repeats the call less
        often, and fills the allocator's free memory just once with each poison.
        """
        with (
            interpreter.interpreting(self._task.largest_numel),
            self.source.checking(bound, report, self._attempt_once_more),
        ):
            launches = interpreter.launches.count
            try:
                report.is_whole = self._try_each_vector(bound, briefly, report)
            finally:
                bound.interpreted = interpreter.launches.count > launches
            if not report.is_whole:
                report.notes.append(_CUT_SHORT)
                return
            [first] = self.source.first(1)
            if self._task.is_empty:
                return
            if not bound.interpreted:
                alike = self.repeat(bound, first, _FEW_REPEATS if briefly else _REPEATS)
                if alike:
                    why = f"{alike.count(False)} of {len(alike)} repeated calls gave other bits."
                    report.findings["deterministic"] = None if all(alike) else why
            if report.guard_pages:
                report.notes += self._beside_guard_pages(bound, first)
            del first

    def _try_each_vector(self, bound: BoundImpl, briefly: bool, report: CheckReport) -> bool:
        """False if it stopped early, since the interpreter is slow."""
        launches, graphs = interpreter.launches.count, compiled_graphs()
        deadline = time.monotonic() + _INTERPRETER_SECONDS
        valid, others = 0, OtherConfigs(report)
        for index in range(self.source.count):
            if vector := self.source.vector(index):
                # The first call is plain, and so are all of torch.compile's, which would compile
                # again around the guards.
                guard = valid > 0 and graphs == compiled_graphs()
                poison = POISONS[valid % 2]
                with self._explaining(bound, vector, poison, index):
                    if valid:
                        in_full = not (briefly and guard and valid >= len(POISONS))
                        self._attempt(bound, vector, poison, guard, in_full)
                    else:
                        others.configs = self._first_attempt(bound, vector)[1:]
                others.try_each(partial(self._attempt_in, bound, vector, poison), valid)
                valid += 1
            del vector  # Two large ones may not fit at once.
            is_slow = (
                interpreter.launches.count > launches
                and time.monotonic() > deadline + others.spent_s
            )
            if is_slow and valid >= len(POISONS) and self._task.case.chosen_by_lab:
                return False
        return True

    def _attempt_once_more(self, bound: BoundImpl, vector: TestVector, poison: int) -> None:
        with self._explaining(bound, vector, poison):
            self._attempt(bound, vector, poison, guard=False)

    @contextmanager
    def _explaining(
        self, bound: BoundImpl, vector: TestVector, poison: int, index: int | None = None
    ) -> Iterator[None]:
        def run(vector: TestVector, poison: int) -> Results:
            call = self.buffers.load(bound, vector, poison, margins=True)
            with self._runtime.poisoned_allocator(poison):
                return self.buffers.run(call)

        def failing(task: Task) -> Distribution | None:
            oracle = Oracle(task, self._runtime, self._seed, self.buffers.announce)
            other = None
            for other in filter(None, map(oracle.vector, range(oracle.count))):
                try:
                    comparator_for(task)(other, run(other, poison))
                except Wrong:
                    return other.distribution
            return None if other else NORMAL  # No inputs prove nothing.

        follow_up = FollowUp(self.source, run, failing, not bound.fills)
        try:
            yield
        except Crashed as crashed:
            if not crashed.cause and self._runtime.device.type == "cpu":
                follow_up.name_statement(crashed, vector, is_on_normal=False)
            raise
        except Wrong as wrong:
            mismatch, wrong.vector_index = wrong.mismatch, index
            if mismatch and (self.source.gives_advice or mismatch.if_computed is not None):
                follow_up.explain(wrong, vector, poison)
            is_normal = vector.distribution.is_ordinary and vector.distribution.kind == "normal"
            if self.source.gives_advice and not isinstance(wrong, Overrun):
                if mismatch or self._task.problem.compare:
                    follow_up.name_statement(wrong, vector, is_normal)
                with suppress(torch.OutOfMemoryError):
                    if mismatch and (pattern := row_pattern(vector, mismatch.rows)):
                        wrong.reason += f"\n{pattern}"
                    elif index and not is_normal:
                        wrong.reason += "\nIt is right on normal inputs."
            raise

    def _attempt_in(
        self, bound: BoundImpl, vector: TestVector, poison: int, config: Config
    ) -> None:
        other = bound.remade(config)
        with self._explaining(other, vector, poison), self._refusing(other, vector):
            self._attempt(other, vector, poison, guard=True)

    def _first_attempt(self, bound: BoundImpl, vector: TestVector) -> list[Config]:
        """Returns the configurations that its autotuners would choose among, if it has no GPU."""
        attempt = partial(self._attempt, bound, vector, POISONS[0], guard=False)
        with self._refusing(bound, vector):
            if self._runtime.info.kind == "cpu":
                return attempt_without_a_gpu(bound, attempt)
            attempt()
        return []

    @contextmanager
    def _refusing(self, bound: BoundImpl, vector: TestVector) -> Iterator[None]:
        """Turns a crash inside into a refusal, if a second call shows that it is one."""
        has_gpu = self._runtime.info.kind != "cpu"
        try:
            yield
        except Crashed as crashed:
            error = crashed.__cause__
            if not error or crashed.cause or self._runtime.fault():
                raise
            refusal = None if has_gpu else lack_of_a_gpu(error)
            if not refusal and may_be_refusal(error):
                call, again = self.buffers.load(bound, vector), None
                try:
                    with self.buffers.blaming(bound, "being checked"), observing() as progress:
                        call.stage()()
                except Failure as failure:
                    again = failure.__cause__
                if type(again) is type(error):
                    refusal = refusal_of(error, self._task.case, progress, has_gpu)
            raise (refusal or crashed) from error

    def call(self, bound: BoundImpl, vector: TestVector, guard: bool = False) -> Results:
        """One call for the caller to judge. It may refuse the case."""
        kept: Results = []
        with self._refusing(bound, vector):
            keep = lambda results: kept.extend(r.clone() for r in results)  # noqa: E731
            self._attempt(bound, vector, POISONS[0], guard, False, keep)
        return kept

    def attempt(self, bound: BoundImpl, vector: TestVector) -> None:
        self._attempt(bound, vector, POISONS[0], guard=True)

    def beside(self, buffers: GuardedBuffers) -> "Checker":
        """The same, for calls on other buffers."""
        return Checker(buffers, self.source, self.compare, self._seed)

    def _attempt(
        self,
        bound: BoundImpl,
        vector: TestVector,
        poison: int,
        guard: bool,
        in_full: bool = True,
        instead: Callable[[Results], None] | None = None,
    ) -> None:
        call = self.buffers.load(bound, vector, poison, margins=True)
        guards = GuardedAllocations(self._runtime.device, poison, self._runtime.free_bytes() // 2)
        try:
            with self._runtime.poisoned_allocator(poison) if in_full else nullcontext():
                results = self.buffers.run(call, guards if guard else None)
        except (Crashed, Refused) as failure:
            # A call for the caller to judge may be the very first, and then has no second chance.
            is_its_own = instead and not isinstance(failure.__cause__, RuntimeError)
            if not guard or is_its_own or self._runtime.fault():
                raise
            # Guarded tensors cannot be resized, and take more memory.
            del guards
            self._attempt(bound, vector, poison, False, in_full, instead)
            return
        if not instead:
            self.source.observe(bound, vector, results)
        names = (type_.name for type_ in self._task.judged)
        guards.require_margins({r.data_ptr(): name for r, name in zip(results, names, strict=True)})
        self.buffers.require_untouched(call)
        if instead:
            instead(results)
        else:
            self.compare(vector, results)
            self.buffers.require_distinct(call, results)
            self.source.passed(vector, results)
        if kept := kept_among(results, call.tensors.values(), guards):
            self.buffers.note_kept(call, results, kept, self.source.tables)
        self.buffers.poison(call, results)

    def confirm(self, call: Call, returned: object) -> bool | None:
        """Judges a call, at the price of one comparison if it gave what it gave before.

        Returns whether it did, if that is known.
        """
        results = call.bound.results(returned, call.tensors)
        is_alike = self.confirm_results(call.bound, call.vector, results)
        self.buffers.poison(call, results)
        return is_alike

    def confirm_results(
        self, bound: BoundImpl, vector: TestVector, results: Results
    ) -> bool | None:
        """The same, for a caller who poisons them."""
        passed = self._passed.setdefault(vector, {})
        before = passed.get(bound.index)
        if not (is_alike := None if before is None else all(map(same_bits, results, before))):
            with self._problems_imports.active():
                self.compare(vector, results)
            nbytes = sum(result.nbytes for result in results)
            if before is None and nbytes <= self.buffers.room_bytes:
                self.buffers.room_bytes -= nbytes
                passed[bound.index] = [result.clone() for result in results]
        return is_alike

    def repeat(self, bound: BoundImpl, vector: TestVector, times: int = _REPEATS) -> list[bool]:
        """Finds races, and kernels that tire. Says of each repeat whether it gave the same bits."""
        deadline, alike = time.monotonic() + _REPEAT_SECONDS, []
        for count in range(1, times + 1):
            call = self.buffers.load(bound, vector, POISONS[count % 2])
            with self.buffers.blaming(bound, "being checked"):
                returned = call.stage()()
            try:
                alike.append(self.confirm(call, returned))
            except Wrong as wrong:
                raise wrong.after(
                    f"It was right on these inputs, and is wrong on repeat {count}: "
                    "a race, or state that it keeps between calls.\n"
                ) from None
            del returned
            if time.monotonic() > deadline:
                break
        return [each for each in alike if each is not None]

    def _beside_guard_pages(self, bound: BoundImpl, vector: TestVector) -> list[str]:
        """Puts one tensor at a time beside a guard page, so that a fault names it."""
        # Nothing is timed in the interpreter, so there the page may lie closer.
        alignment = _TRITON_ALIGNMENT if bound.interpreted else self._runtime.alignment
        notes = []
        for name in list(self.buffers.load(bound, vector).tensors):
            shape = self.buffers.shapes[name]
            size = -(-(shape.shift + shape.nbytes) // alignment) * alignment
            verb = "reads" if name in vector.inputs else "reaches"
            del self.buffers.by_name[name]
            try:
                with self._runtime.guard_pages(size) as raw:
                    for start, side in ((len(raw) - size, "past the end"), (0, "before the start")):
                        self.buffers.by_name[name] = Buffer(shape, raw, start)
                        call = self.buffers.load(bound, vector, margins=True)
                        fault = f"It {verb} {side} of '{name}'. Mask the access."
                        with suppress(Refused), self._refusing(bound, vector):
                            self.compare(vector, self.buffers.run(call, fault=fault))
            except Unsupported as lacking:  # The runtime has no guard pages.
                return [str(lacking)]
            except torch.OutOfMemoryError:
                notes.append(f"There was no room to look for reads beyond '{name}'.")
            finally:
                self.buffers.by_name.pop(name, None)
        return notes


def compiled_graphs() -> int:
    return int(dynamo_counters.get()["frames"]["total"]) if dynamo_counters.is_loaded else 0
