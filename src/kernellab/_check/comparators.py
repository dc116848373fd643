"""Which comparator judges a task's results, and the default one: the rounding tolerance."""

from collections.abc import Callable

import torch

from kernellab._check import custom, statistical
from kernellab._check.accuracy import require_unbiased
from kernellab._check.diagnosis import diagnose, error_map
from kernellab._check.tensors import bits, same_bits
from kernellab._check.tolerance import Expected, ExpectedFloats
from kernellab._check.vectors import Comparator, Results, TestVector
from kernellab._model.task import Task

_CLEARLY_UPDATED = 0.25
_FEWEST_UPDATED = 16


def within_rounding(vector: TestVector, results: Results) -> None:
    task = vector.task
    for index, (expected, got) in enumerate(zip(vector.expected, results, strict=True)):
        name = task.judged[index].name
        if name in task.problem.mutates:
            _require_update(vector, name, expected, got)
        while (off := expected.off(got)) is not None:
            if not vector.refinements:
                wrong = diagnose(task, index, expected, got, off, vector.preface)
                wrong.error_map = error_map(name, off)
                raise wrong
            vector.refinements.pop(0)(vector)
        require_unbiased(vector, index, got)
    for drift in vector.drifts:
        expected, got = vector.expected[drift.index], results[drift.index]
        assert isinstance(expected, ExpectedFloats)
        if fault := drift.fault(vector.inputs, vector.seed, expected, got):
            raise vector.wrong(fault)


def _require_update(vector: TestVector, name: str, expected: Expected, got: torch.Tensor) -> None:
    """An update may be smaller than the tolerance of the value that it is added to."""
    before = vector.inputs[name]
    if same_bits(got, before):
        updated = int((bits(expected.truth.to(got.dtype)) != bits(before)).count_nonzero())
        if updated >= max(_FEWEST_UPDATED, _CLEARLY_UPDATED * got.numel()):
            raise vector.wrong(
                f"it leaves '{name}' as it was, where the reference updates "
                f"{updated:,} of {got.numel():,} elements in place."
            )


COMPARATORS: list[tuple[Callable[[Task], object], Comparator]] = [
    (lambda task: task.problem.compare, custom.compare),
    (lambda task: True, statistical.unless_right_by(within_rounding)),
]
"""The first that applies to a task is taken."""


def comparator_for(task: Task) -> Comparator:
    return next(comparator for applies, comparator in COMPARATORS if applies(task))
