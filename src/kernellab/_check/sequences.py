"""Calls that differ from the case in one size or scalar, to find state kept between calls."""

from collections.abc import Iterator
from contextlib import nullcontext, suppress

import torch

from kernellab._check.bound_impl import BoundImpl
from kernellab._check.checker import Checker
from kernellab._check.comparators import comparator_for
from kernellab._check.failures import Failure, Overrun, Refused, Wrong
from kernellab._check.inputs import NORMAL, derived_seed, draw
from kernellab._check.oracle import Oracle
from kernellab._check.sizes import Sizes
from kernellab._check.tensors import same_bits
from kernellab._check.vectors import Results, TestVector
from kernellab._frontends.triton import interpreter
from kernellab._frontends.triton.autotune import list_configs
from kernellab._libraries.torch import dynamo_reset
from kernellab._model.cases import Case
from kernellab._model.errors import UsageError
from kernellab._model.task import Task

_MOST_CALLS = 6


class CallSequence:
    """`before` precedes the check, so that what it leaves behind shows there. `after` repeats it.

    Neither judges the other cases as such. A failure that may have harmed the process is raised.
    """

    def __init__(self, checker: Checker, bound: BoundImpl, seed: int) -> None:
        self._checker, self._bound, self._seed = checker, bound, seed
        self._earlier: list[tuple[Task, Results | Failure]] = []

    @property
    def cases(self) -> list[Case]:
        return [task.case for task, outcome in self._earlier if isinstance(outcome, list)]

    def before(self) -> None:
        buffers = self._checker.buffers
        buffers.load(self._bound, self._checker.source.first(1)[0])
        if 4 * buffers.task.nbytes > buffers.room_bytes:
            return
        for case in list(self._neighbours())[:_MOST_CALLS]:
            with suppress(UsageError):  # The problem's own `inputs` may not serve it.
                task = Task.of(buffers.task.problem, case, backward=buffers.task.backward)
                self._earlier.append((task, self._call(task)))

    def after(self) -> Failure | None:
        """The same call must not be right at one time and fail at the other."""
        for task, before in self._earlier:
            if isinstance(before, Refused) or isinstance(now := self._call(task), Refused):
                continue
            if (
                isinstance(before, list)
                and isinstance(now, list)
                and all(map(same_bits, now, before))
            ):
                continue
            first, second = self._judged(task, [before, now])
            if first and not second:
                return first.after(f"It fails at {task.case} on an early call, and not later.\n")
            if second and not first:
                return second.after(
                    f"It was right at {task.case}, and fails there after calls at this case: it "
                    "keeps state from one call to the next.\n"
                )
        return None

    def _judged(self, task: Task, outcomes: list[Results | Failure]) -> Iterator[Failure | None]:
        buffers = self._checker.buffers
        vector = Oracle(task, buffers.runtime, self._seed, buffers.announce).vector(0)
        for outcome in outcomes:
            try:
                if vector and isinstance(outcome, list):
                    comparator_for(task)(vector, outcome)
            except Failure as failure:
                yield failure if isinstance(failure, Wrong) else None
            else:
                yield outcome if vector and isinstance(outcome, Failure) else None

    def _neighbours(self) -> Iterator[Case]:
        task, info = self._bound.task, self._checker.buffers.runtime.info
        sizes = Sizes(task.problem, task.case, self._bound.impl.requires, info)
        # Scalars come first. A table that is kept by size alone then holds the wrong values.
        for name, value in sorted(task.case.values.items(), key=lambda item: item[0] in sizes.axes):
            if name in sizes.axes:
                yield from filter(None, [sizes.changed(name, int(value) // 2)])
            elif isinstance(value, bool | float):
                other = not value if isinstance(value, bool) else value / 2
                if other != value and (case := sizes.changed(name, other)):
                    yield case

    def _call(self, task: Task) -> Results | Failure:
        """Nothing is tuned or traced for it, which would take long and change what is timed."""
        checker, seed = self._checker, derived_seed(self._seed, 0)
        inputs, results = draw(task, NORMAL, seed, checker.buffers.runtime.device), Results()
        other, bound = checker.beside(checker.buffers.within(task)), self._bound.remade(task=task)
        bound.needs_fake_cuda = False

        def call() -> None:
            results.extend(other.call(bound, TestVector(task, NORMAL, seed, inputs), guard=True))

        try:
            with (
                interpreter.interpreting(self._bound.task.largest_numel),
                torch.compiler.set_stance("force_eager")
                if dynamo_reset.is_loaded
                else nullcontext(),
            ):
                call() if bound.config else list_configs(call, launch=True)
        except Failure as failure:
            if isinstance(failure, Overrun) or checker.buffers.runtime.fault():
                raise
            if isinstance(failure.__cause__, torch.OutOfMemoryError):
                return Refused(failure.reason, "out-of-memory")
            return failure
        return results
