"""Calls back to back, each on buffers of its own, as a program makes them.

Every set of buffers is used once after an L2 flush, so none is warm and an update in place starts
from valid data. A lead-in on other sets leaves L2 as earlier calls would: full, and partly dirty.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from kernellab._check.bound_impl import BoundImpl
from kernellab._check.checker import Checker
from kernellab._check.failures import Failure
from kernellab._check.guarded_buffers import Call, GuardedBuffers
from kernellab._check.vectors import TestVector
from kernellab._runtimes.graphs import captured

_LEAD_IN_CACHES, _TIMED_CACHES = 2, 4
_FEWEST_TIMED, _MOST_CALLS = 2, 32
_CACHES_THAT_NEED_NO_SECOND = 64

Staged: TypeAlias = Callable[[], Sequence[object]]
"""Makes several calls, and gives what each returned."""

_Key: TypeAlias = tuple[BoundImpl, tuple[int, ...]]


def counts_for(set_bytes: int, cache_bytes: int, room_bytes: int) -> tuple[int, int]:
    """How many calls lead in, and how many are timed. The first set takes no room."""
    caches, fitting = max(set_bytes, 1) / cache_bytes, 1 + room_bytes // max(set_bytes, 1)
    if caches >= _CACHES_THAT_NEED_NO_SECOND or fitting < 2:
        return 0, 1
    lead_in = min(math.ceil(_LEAD_IN_CACHES / caches), _MOST_CALLS, fitting // 2)
    timed = max(math.ceil(_TIMED_CACHES / caches), _FEWEST_TIMED)
    return lead_in, min(timed, _MOST_CALLS, fitting - lead_in)


@dataclass(frozen=True)
class Lap:
    """Ready to run: `lead_in`, and then `timed`, which makes `calls`."""

    lead_in: Staged
    timed: Staged
    calls: list[Call]


class Rotation:
    """The sets of one case. Its implementations all run in CUDA graphs, or all eagerly."""

    def __init__(self, checker: Checker, is_repeated: bool) -> None:
        first = checker.buffers
        task, runtime = first.task, first.runtime
        self._checker, self._runtime, self._is_repeated = checker, runtime, is_repeated
        self.lead_in, self.timed = counts_for(task.nbytes, runtime.cache_bytes, first.room_bytes)
        self._sets = [first]
        for _ in range(self.lead_in + self.timed - 1):
            self._sets.append(GuardedBuffers(task, runtime, first.announce))
        self._graphs: dict[_Key, tuple[Staged, Staged]] = {}
        self._least_free_bytes = runtime.free_bytes() // 2
        self.in_graphs = False

    @property
    def may_capture(self) -> bool:
        """A backward pass could only be captured with its forward pass."""
        return self._runtime.device.type == "cuda" and not self._sets[0].task.backward

    def capture(self, bound: BoundImpl, vectors: Sequence[TestVector]) -> bool:
        """Uses graphs from now on. Returns whether this one's replay right."""
        self.in_graphs = True
        try:
            with self._sets[0].blaming(bound, "being captured in a graph"):
                for vector in vectors:
                    lap = self.lap(bound, vector)
                    lap.lead_in()
                    returned = lap.timed()
                    self._runtime.synchronize()
                    self.confirm(lap, returned)
        except Failure:
            if self._runtime.fault():
                raise
            self._graphs.clear()
            return False
        return True

    def lap(self, bound: BoundImpl, vector: TestVector) -> Lap:
        others = [buffers.fill(bound, vector) for buffers in self._sets[1:]]
        every = [self._sets[0].load(bound, vector), *others]
        calls, leading = every[: self.timed], every[self.timed :]
        key = bound, tuple(tensor.data_ptr() for call in every for tensor in call.tensors.values())
        if not self.in_graphs:
            lead_in, timed = _staged(leading, self._is_repeated), _staged(calls)
        elif key in self._graphs:
            lead_in, timed = self._graphs[key]
        else:
            # A graph owns what its calls allocate, so not all can be kept while many are tuned.
            if self._runtime.free_bytes() < self._least_free_bytes:
                self._graphs.clear()
            self._graphs[key] = _replayed(leading), _replayed(calls)
            return self.lap(bound, vector)  # The capture has used the inputs.
        self._runtime.flush_l2()
        self._runtime.synchronize()
        return Lap(lead_in, timed, calls)

    def confirm(self, lap: Lap, returned: object) -> None:
        assert isinstance(returned, Sequence)
        for call, each in zip(lap.calls, returned, strict=True):
            self._checker.confirm(call, each)


def _staged(calls: Sequence[Call], again: bool = False) -> Staged:
    """What the calls return is kept, so that each gets other memory for its outputs."""
    staged, kept = [call.stage(again) for call in calls], list[object]()

    def run() -> Sequence[object]:
        kept.clear()
        kept.extend(call() for call in staged)
        return kept

    return run


def _replayed(calls: Sequence[Call]) -> Staged:
    if not calls:
        return list
    graph, returned = captured(partial(_staged, calls))

    def run() -> Sequence[object]:
        graph.replay()
        return returned

    return run
