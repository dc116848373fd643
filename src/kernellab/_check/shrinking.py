"""Finds a smaller case with the same failure, and the rule that the failing sizes follow."""

import itertools
import time
from collections.abc import Sequence

from kernellab._check.bound_impl import BoundImpl
from kernellab._check.checker import Checker, compiled_graphs
from kernellab._check.failures import Failure, Wrong
from kernellab._check.guarded_buffers import GuardedBuffers
from kernellab._check.oracle import every_distribution
from kernellab._check.sizes import Sizes
from kernellab._frontends.triton import interpreter
from kernellab._model.cases import Case
from kernellab._model.errors import UsageError
from kernellab._model.task import Task

_CPU_SECONDS, _WALL_SECONDS = 3.0, 10.0
"""A busy machine finds the same as an idle one."""

_TILES = [2**power for power in range(1, 11)]
_MOST_ELEMENTS = 2**20
_DRAWS = 4
"""A failure that depends on the values comes and goes with the seed. A rule must hold in all."""


class Shrinker:
    """A case fails the same way if the same test vector shows it, and the first does not.

    Attributes:
        has_harmed: Whether a call crashed or wrote out of bounds.
    """

    def __init__(self, buffers: GuardedBuffers, bound: BoundImpl, wrong: Wrong, seed: int) -> None:
        self._buffers, self._bound, self._wrong, self._seed = buffers, bound, wrong, seed
        self._known: dict[tuple[str, int], bool | None] = {(str(bound.task.case), seed): True}
        self._cpu_deadline, self.has_harmed = time.thread_time() + _CPU_SECONDS, False
        self._deadline = time.monotonic() + _WALL_SECONDS
        self.case = bound.task.case

    def shrink(self, called_before: Sequence[Case]) -> str:
        """Makes `case` smaller. Returns what it learnt, in a sentence or two."""
        own = self._bound.task.case
        if compiled_graphs():  # Each size would take longer to compile than is allowed for all.
            return ""
        axes = sorted(self._sizes().axes, key=lambda axis: -int(own.values[axis]))
        for axis in axes:
            sizes = {2**power + more for power in range(32) for more in (0, 1)}
            smaller = (n for n in sorted(sizes) if n < int(self.case.values[axis]))
            if size := next((n for n in smaller if self._fails(axis, n)), None):
                self.case = self._sizes().changed(axis, size) or self.case
        said = [] if self.case == own else [f"The smallest failing case found is {self.case}."]
        for axis in axes:
            earlier = {int(case.values[axis]) for case in called_before} - {own.values[axis]}
            if rule := self._rule(axis, earlier):
                return " ".join([rule, *said])
        return " ".join(said)

    def _rule(self, axis: str, called_before: set[int]) -> str | None:
        def parts(passing: list[int], failing: list[int]) -> bool:
            wanted = [*((n, False) for n in passing), *((n, True) for n in failing)]
            draws = itertools.product(range(_DRAWS), wanted)
            return all(self._fails(axis, n, draw) is fails for draw, (n, fails) in draws)

        own, least = int(self._bound.task.case.values[axis]), int(self.case.values[axis])
        for size in called_before:
            if least > size and parts([size], [size + 1, 2 * size]):
                return (
                    f"It fails when {axis} > {size}. Its first call had {axis}={size}, so look "
                    "for state that it keeps between calls, or for a fixed size."
                )
        if least == 1 == own and parts([2, 3, 64], [1]):
            return f"It fails when {axis} == 1."
        tiles = [tile for tile in _TILES if own % tile]
        for tile in tiles if tiles and not self._fails(axis, _TILES[-1]) else ():
            between = [tile + 1, 2 * tile + 1, 3 * tile // 2]
            if parts([tile, 2 * tile, 3 * tile], between):
                beyond = f" and {axis} > {tile}" if least > tile > 2 else ""
                return f"It fails when {axis} % {tile} != 0{beyond}."
            if parts([tile, 2 * tile, 4 * tile], [*between, 3 * tile, 6 * tile]):
                return f"It fails when {axis} is no power of two."
        if least > 2 and parts([least - 1], [least, 2 * least - 2, 3 * least - 3]):
            return f"It fails when {axis} > {least - 1}."
        return None

    def _sizes(self) -> Sizes:
        bound = self._bound
        return Sizes(bound.task.problem, self.case, bound.impl.requires, self._buffers.runtime.info)

    def _fails(self, axis: str, size: int, draw: int = 0) -> bool | None:
        """None if it cannot be tried, or fails in another way."""
        if not (case := self._sizes().changed(axis, size)):
            return None
        key = str(case), self._seed + draw
        has_time = time.thread_time() < self._cpu_deadline and time.monotonic() < self._deadline
        if key not in self._known and has_time:
            self._known[key] = self._attempt(case, self._seed + draw)
        return self._known.get(key)

    def _index_in(self, task: Task) -> int | None:
        """Of the test vector that is like the failing one, if those sizes have it."""
        index = self._wrong.vector_index or 0
        own, names = ([d.name for d in every_distribution(t)] for t in (self._bound.task, task))
        places = [place for place, name in enumerate(names) if name == own[index]]
        return min(places, key=lambda place: abs(place - index), default=None)

    def _attempt(self, case: Case, seed: int) -> bool | None:
        own, runtime = self._bound.task, self._buffers.runtime
        index, last = None, None
        try:
            task = Task.of(own.problem, case, backward=own.backward)
            if task.largest_numel > max(own.largest_numel, _MOST_ELEMENTS):
                return None
            if (index := self._index_in(task)) is None:
                return None
            checker = Checker.of(task, runtime, seed, self._buffers.announce)
            for last in dict.fromkeys([0, index]):
                if not (vector := checker.source.vector(last)):
                    return None
                with interpreter.interpreting(task.largest_numel):
                    checker.attempt(self._bound.remade(task=task), vector)
        except UsageError:
            return None
        except Failure as failure:
            self.has_harmed |= failure.taints_worker
            if runtime.fault():
                self._deadline = 0
            is_same = isinstance(failure, Wrong) and type(failure) is type(self._wrong)
            return True if is_same and last == index else None
        return False
