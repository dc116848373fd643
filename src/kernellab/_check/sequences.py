"""Calls that differ from the case in one size or scalar, to find state kept between calls."""

from collections.abc import Iterator
from contextlib import nullcontext, suppress

import torch

from kernellab._check.bound_impl import BoundImpl
from kernellab._check.checker import Checker
from kernellab._check.comparators import comparator_for
from kernellab._check.failures import Failure, Overrun, Wrong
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
        self._earlier: list[tuple[Task, Results]] = []

    @property
    def cases(self) -> list[Case]:
        return [task.case for task, _ in self._earlier]

    def before(self) -> None:
        buffers = self._checker.buffers
        buffers.load(self._bound, self._checker.source.first(1)[0])
        if 4 * buffers.task.nbytes > buffers.room_bytes:
            return
        for case in list(self._neighbours())[:_MOST_CALLS]:
            with suppress(UsageError):  # The problem's own `inputs` may not serve it.
                task = Task.of(buffers.task.problem, case, backward=buffers.task.backward)
                if results := self._call(task):
                    self._earlier.append((task, results))

    def after(self) -> Wrong | None:
        for task, before in self._earlier:
            if (now := self._call(task)) and not all(map(same_bits, now, before)):
                runtime, announce = self._checker.buffers.runtime, self._checker.buffers.announce
                vector, compare = (
                    Oracle(task, runtime, self._seed, announce).vector(0),
                    comparator_for(task),
                )
                with suppress(Failure):
                    if vector:
                        compare(vector, before)
                        try:
                            compare(vector, now)
                        except Wrong as wrong:
                            return wrong.after(
                                f"It was right at {task.case}, and is wrong there after calls at "
                                "this case: it keeps state from one call to the next.\n"
                            )
        return None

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

    def _call(self, task: Task) -> Results:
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
        return results
