"""Test vectors, the sources that make them, and the comparators that judge results by them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Protocol

import torch

from kernellab._check.bound_impl import BoundImpl
from kernellab._check.drift import Drift
from kernellab._check.failures import Refused, Wrong
from kernellab._check.inputs import Distribution
from kernellab._check.tensors import Tensors
from kernellab._check.tolerance import Expected
from kernellab._model.errors import Cause
from kernellab._model.run import Property, SuiteVerdict
from kernellab._model.task import Task

Results = list[torch.Tensor]
"""The values of a task's `judged` tensors."""


@dataclass(eq=False)
class TestVector:
    """One set of inputs, and what they should give.

    Attributes:
        seed: Starts torch's own generators before every call, for code that draws from them.
        refinements: Each makes the tolerance more exact at a cost, so they wait for a failure.
        rerun: The reference's results on these inputs under the nth other seed.
        is_random: Whether the reference draws from torch's generators.
        aliases: The outputs that the reference itself returns as views of its inputs.
        prepare: Finishes the buffers of a call, once the inputs are in them.
    """

    task: Task
    distribution: Distribution
    seed: int
    inputs: Tensors
    expected: list[Expected] = field(default_factory=list)
    refinements: list[Callable[[TestVector], None]] = field(default_factory=list)
    drifts: list[Drift] = field(default_factory=list)
    rerun: Callable[[int], Results] | None = None
    is_random: bool = False
    aliases: frozenset[int] = frozenset()
    prepare: Callable[[Tensors], None] | None = None

    @property
    def preface(self) -> str:
        return f"On {self.distribution.inputs}: "

    def wrong(self, why: str) -> Wrong:
        return Wrong(self.preface + why)


Comparator = Callable[[TestVector, Results], None]
"""Raises Wrong unless the results are right."""


@dataclass
class CheckReport:
    """What a check finds beside the verdict. It is filled in as the check goes.

    Attributes:
        guard_pages: Whether to look for stray reads, which may cost the process.
        is_whole: False if it was cut short, since the interpreter is slow.
        findings: For each property that the check itself shows, why it fails, or None.
        left_out: Why a part of the check could not be made.
        unchecked: Why there is nothing to compare the results with.
    """

    guard_pages: bool = False
    is_whole: bool = True
    findings: dict[Property, str | None] = field(default_factory=dict)
    error_ratio: float | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    suite_verdict: SuiteVerdict | None = None
    in_range_only: bool = False
    left_out: Cause | None = None
    unchecked: str | None = None


class Attempt(Protocol):
    def __call__(self, bound: BoundImpl, vector: TestVector, poison: int, /) -> None:
        """One more checked call. It raises a Failure unless that is right."""


class InputSource(ABC):
    """Makes a task's test vectors, and keeps as many as `room` allows.

    Attributes:
        checked_against: Where the expected results come from.
        gives_advice: Whether the user can change how the problem is stated.
    """

    count: int
    checked_against: str
    room: float = torch.inf
    gives_advice = True

    def __init__(self, task: Task, free_bytes: int) -> None:
        if 2 * task.nbytes > free_bytes:
            raise Refused(
                f"Checking needs twice the case's {task.nbytes / 2**30:,.1f} GiB, and "
                f"{free_bytes / 2**30:,.1f} GiB are free. Choose a smaller case.",
                "out-of-memory",
            )
        self.task = task
        self._vectors: dict[int, TestVector | None] = {}

    @abstractmethod
    def _make(self, index: int) -> TestVector | None: ...

    def vector(self, index: int) -> TestVector | None:
        """None where these inputs prove nothing: the reference fails, or gives only NaN."""
        if index in self._vectors:
            return self._vectors[index]
        vector = self._make(index)
        if vector is None or len(self._vectors) < self.room:
            self._vectors[index] = vector
        return vector

    def first(self, count: int) -> list[TestVector]:
        vectors: list[TestVector] = []
        for index in range(self.count):
            if len(vectors) < count and (vector := self.vector(index)):
                vectors.append(vector)
        if not vectors:
            raise self._why_none()
        return vectors

    @property
    def tables(self) -> frozenset[int]:
        """The results that an implementation may keep, and return again without writing them."""
        return frozenset()

    def _why_none(self) -> Exception:
        return Refused("There are no valid inputs.", "no-inputs")

    def checking(
        self, bound: BoundImpl, report: CheckReport, attempt: Attempt
    ) -> AbstractContextManager[None]:
        """Surrounds the check of one implementation, for what this source adds to it."""
        return nullcontext()

    def observe(self, bound: BoundImpl, vector: TestVector, results: Results) -> None:  # noqa: B027
        """Sees a checked call's results before they are judged."""

    def passed(self, vector: TestVector, results: Results) -> None:  # noqa: B027
        """Sees them again, if they are right."""
