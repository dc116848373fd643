"""The check of one implementation: every trial, then repeated calls, then guard pages."""

import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial

import torch

from kernellab._check.advice import FollowUp
from kernellab._check.bound_impl import BoundImpl
from kernellab._check.buffers import POISONS, Buffer, GuardedAllocations
from kernellab._check.failures import Crashed, Failure, Refused, Wrong
from kernellab._check.guarded_buffers import Call, GuardedBuffers
from kernellab._check.oracle import Oracle
from kernellab._check.refusals import lack_of_a_gpu, may_be_refusal, observing, refusal_of
from kernellab._check.vectors import TestVector
from kernellab._frontends.triton import interpreter
from kernellab._frontends.triton.autotune import distinct_when_interpreted, list_configs
from kernellab._model.errors import Cause, Unsupported
from kernellab._model.problem import Config
from kernellab._model.run import SuiteVerdict, config_text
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
    """
    Attributes:
        left_out: By implementation, why a part of the check could not be made.
        unchecked: By implementation, why there is nothing to compare its results with.
    """

    gives_advice = True

    def __init__(self, task: Task, runtime: Runtime, seed: int, announce: Announce) -> None:
        self.oracle = Oracle(task, runtime, seed, announce)
        self.buffers = GuardedBuffers(task, runtime, announce)
        self.warnings: list[str] = []
        self.suite_verdicts: dict[int, SuiteVerdict] = {}
        self.in_range_only: set[int] = set()
        self.left_out: dict[int, Cause] = {}
        self.unchecked: dict[int, str] = {}
        self._task, self._runtime, self._seed, self._announce = task, runtime, seed, announce

    def check(self, bound: BoundImpl, *, may_fault: bool, briefly: bool = False) -> list[str]:
        """Raises a Failure unless it is right. Returns notes on what could not be tried.

        `briefly`, for one of many configurations, repeats the call less often, and fills the
        allocator's free memory just once with each poison.
        """
        launches, graphs = interpreter.launches.count, _compiled_graphs()
        deadline = time.monotonic() + _INTERPRETER_SECONDS
        try:
            with interpreter.interpreting(self._task.largest_numel):
                valid, configs = 0, []
                for index in range(len(self.oracle.distributions)):
                    if vector := self.oracle.vector(index):
                        # The first call is plain, and so are all of torch.compile's, which
                        # would compile again around the guards.
                        guard = valid > 0 and graphs == _compiled_graphs()
                        poison = POISONS[valid % 2]
                        with self._explaining(bound, vector, poison):
                            if valid:
                                in_full = not (briefly and guard and valid >= len(POISONS))
                                self._attempt(bound, vector, poison, guard, in_full)
                            else:
                                configs = self._first_attempt(bound, vector)
                        if valid < len(POISONS):
                            self._try_configs(bound, configs[1:], vector, poison)
                        valid += 1
                    del vector  # Two large trials may not fit at once.
                    is_slow = interpreter.launches.count > launches and time.monotonic() > deadline
                    if is_slow and valid >= len(POISONS) and self._task.case.chosen_by_lab:
                        return [_CUT_SHORT]
                first = self.first_vectors(1)[0]
                bound.interpreted = interpreter.launches.count > launches
                if not bound.interpreted:
                    self.repeat(bound, first, _FEW_REPEATS if briefly else _REPEATS)
                return self._fence(bound, first) if may_fault else []
        finally:
            bound.interpreted = interpreter.launches.count > launches

    @contextmanager
    def _explaining(self, bound: BoundImpl, vector: TestVector, poison: int) -> Iterator[None]:
        def run(vector: TestVector, poison: int) -> list[torch.Tensor]:
            call = self.buffers.load(bound, vector, poison, margins=True)
            with self._runtime.poisoned_allocator(poison):
                return self._run(call, nullcontext())

        def passes(task: Task) -> bool:
            oracle = Oracle(task, self._runtime, self._seed, self._announce)
            try:
                for other in filter(None, map(oracle.vector, range(len(oracle.distributions)))):
                    other.judge(run(other, poison))
            except Wrong:
                return False
            return True

        try:
            yield
        except Wrong as wrong:
            if wrong.mismatch and (self.gives_advice or wrong.mismatch.if_computed is not None):
                ordinary = self.first_vectors(1)[0]
                FollowUp(self._task, run, passes).explain(wrong, vector, poison, ordinary)
            raise

    def _try_configs(
        self, bound: BoundImpl, configs: list[Config], vector: TestVector, poison: int
    ) -> None:
        """The interpreter cannot tell which of them an autotuner would pick."""
        for config in configs:
            other = bound.remade(config)
            try:
                with self._explaining(other, vector, poison), self._refusing(other, vector):
                    self._attempt(other, vector, poison, guard=True)
            except Refused as refused:
                if refused.cause != "refused":  # An autotuner passes over a static assert.
                    raise
            except Failure as failure:
                preface = f"In the autotuner's configuration {config_text(config)}:\n"
                raise failure.after(preface) from None

    def first_vectors(self, count: int) -> list[TestVector]:
        vectors: list[TestVector] = []
        for index in range(len(self.oracle.distributions)):
            if len(vectors) < count and (vector := self.oracle.vector(index)):
                vectors.append(vector)
        if not vectors:
            raise self.oracle.no_valid_trial()
        return vectors

    def _first_attempt(self, bound: BoundImpl, vector: TestVector) -> list[Config]:
        """Returns the configurations that its autotuners would choose among, if it is interpreted.

        Without a GPU, a host function that insists on one may still reach the interpreter.
        """
        attempt = partial(self._attempt, bound, vector, POISONS[0], guard=False)
        if self._runtime.info.kind != "cpu":
            with self._refusing(bound, vector):
                attempt()
            return []

        def listing() -> list[Config]:
            if bound.config and not bound.impl.tune:
                attempt()
                return []
            configs = list_configs(attempt, launch=True)
            return [] if bound.impl.tune else distinct_when_interpreted(configs)

        launches = interpreter.launches.count
        with self._refusing(bound, vector):
            try:
                return listing()
            except (Crashed, Refused) as failure:
                if interpreter.launches.count > launches or not failure.__cause__:
                    raise
                needs_gpu = Refused(f"It needs a CUDA GPU. {failure}", "needs-gpu")
            bound.needs_fake_cuda = True
            try:
                configs = listing()
            except Wrong:
                if interpreter.launches.count > launches:
                    raise
            if interpreter.launches.count == launches:
                raise needs_gpu
            return configs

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

    def _attempt(
        self, bound: BoundImpl, vector: TestVector, poison: int, guard: bool, in_full: bool = True
    ) -> None:
        call = self.buffers.load(bound, vector, poison, margins=True)
        guards = GuardedAllocations(self._runtime.device, poison, self._runtime.free_bytes() // 2)
        try:
            with self._runtime.poisoned_allocator(poison) if in_full else nullcontext():
                results = self._run(call, guards if guard else nullcontext())
        except (Crashed, Refused):
            if not guard or self._runtime.fault():
                raise
            # Guarded tensors cannot be resized, and take more memory.
            del guards
            self._attempt(bound, vector, poison, guard=False)
            return
        self._notice(call, results)
        names = (type_.name for type_ in self._task.judged)
        guards.require_margins({r.data_ptr(): name for r, name in zip(results, names, strict=True)})
        self.buffers.require_untouched(call)
        vector.judge(results)
        self.buffers.poison(call, results)

    def _notice(self, call: Call, results: list[torch.Tensor]) -> None:
        """Sees a call's results before they are judged."""

    def _run(
        self, call: Call, around: AbstractContextManager[object], fault: str | None = None
    ) -> list[torch.Tensor]:
        with self.buffers.blaming(call.bound, "being checked", fault), around:
            returned = call.stage()()
        return call.bound.results(returned, call.tensors)

    def repeat(self, bound: BoundImpl, vector: TestVector, times: int = _REPEATS) -> None:
        """Finds races, and kernels that tire."""
        deadline = time.monotonic() + _REPEAT_SECONDS
        for count in range(1, times + 1):
            call = self.buffers.load(bound, vector, POISONS[count % 2])
            with self.buffers.blaming(bound, "being checked"):
                returned = call.stage()()
            try:
                self.buffers.confirm(call, returned)
            except Wrong as wrong:
                raise wrong.after(
                    f"It was right on these inputs, and is wrong on repeat {count}: "
                    "a race, or state that it keeps between calls.\n"
                ) from None
            del returned
            if time.monotonic() > deadline:
                return

    def _fence(self, bound: BoundImpl, vector: TestVector) -> list[str]:
        """Puts one tensor at a time beside a guard page, so that a fault names it."""
        # Nothing is timed in the interpreter, so there the fence may stand closer.
        alignment = _TRITON_ALIGNMENT if bound.interpreted else self._runtime.alignment
        notes = []
        for name in list(self.buffers.load(bound, vector).tensors):
            shape = self.buffers.shapes[name]
            size = -(-(shape.shift + shape.nbytes) // alignment) * alignment
            verb = "reads" if name in vector.inputs else "reaches"
            del self.buffers.buffers[name]
            try:
                with self._runtime.guard_pages(size) as raw:
                    for start, side in ((len(raw) - size, "past the end"), (0, "before the start")):
                        self.buffers.buffers[name] = Buffer(shape, raw, start)
                        call = self.buffers.load(bound, vector, margins=True)
                        fault = f"It {verb} {side} of '{name}'. Mask the access."
                        with suppress(Refused), self._refusing(bound, vector):
                            vector.judge(self._run(call, nullcontext(), fault))
            except Unsupported as lacking:  # The runtime has no guard pages.
                return [str(lacking)]
            except torch.OutOfMemoryError:
                notes.append(f"There was no room to look for reads beyond '{name}'.")
            finally:
                self.buffers.buffers.pop(name, None)
        return notes


def _compiled_graphs() -> int:
    utilities = sys.modules.get("torch._dynamo.utils")
    return int(utilities.counters["frames"]["total"]) if utilities else 0
