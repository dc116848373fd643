"""A trial: one set of inputs, and the judging of what a call made of them."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from kernellab._check.custom import Custom
from kernellab._check.diagnosis import diagnose, error_map
from kernellab._check.drift import Drift
from kernellab._check.failures import Wrong
from kernellab._check.inputs import Distribution
from kernellab._check.tensors import Tensors, bits, same_bits
from kernellab._check.tolerance import Expected, ExpectedFloats
from kernellab._model.task import Task, TensorType

_CLEARLY_UPDATED = 0.25
_FEWEST_UPDATED = 16


@dataclass(eq=False)
class TestVector:
    """
    Attributes:
        seed: Starts torch's own generators before every call, for code that draws from them.
        refinements: Each makes the tolerance surer at a cost, so they wait for a failure.
    """

    task: Task
    distribution: Distribution
    seed: int
    inputs: Tensors
    expected: list[Expected]
    refinements: list[Callable[["TestVector"], None]] = field(default_factory=list)
    drifts: list[Drift] = field(default_factory=list, kw_only=True)
    is_another_answer: Callable[[list[torch.Tensor]], bool] | None = field(
        default=None, kw_only=True
    )

    def judge(self, results: list[torch.Tensor]) -> None:
        if self.task.problem.compare:
            if (objection := self.custom().objection(results)) is not None:
                raise self.wrong(f"the problem's `compare` refuses the result. {objection}".strip())
            return
        pairs = zip(self.expected, results, strict=True)
        is_off = self.is_another_answer and any(e.off(got) is not None for e, got in pairs)
        if is_off and self.is_another_answer and self.is_another_answer(results):
            return
        for index, (expected, got) in enumerate(zip(self.expected, results, strict=True)):
            type_ = self.task.judged[index]
            if type_.name in self.task.problem.mutates:
                self._require_update(type_, expected, got)
            while (off := expected.off(got)) is not None:
                if not self.refinements:
                    wrong = diagnose(self.task, index, expected, got, off, self._preface)
                    wrong.error_map = error_map(type_.name, off)
                    raise wrong
                self.refinements.pop(0)(self)
        for drift in self.drifts:
            expected, got = self.expected[drift.index], results[drift.index]
            assert isinstance(expected, ExpectedFloats)
            if fault := drift.fault(self.inputs, self.seed, expected, got):
                raise self.wrong(fault)

    def wrong(self, why: str) -> Wrong:
        return Wrong(self._preface + why)

    def custom(self) -> Custom:
        assert self.task.problem.compare
        wanted = [expected.truth for expected in self.expected]
        return Custom(self.task.problem.compare, wanted, {**self.task.case.values, **self.inputs})

    @property
    def _preface(self) -> str:
        return f"On {self.distribution.name} inputs: "

    def _require_update(self, type_: TensorType, expected: Expected, got: torch.Tensor) -> None:
        """An update may be smaller than the tolerance on the value that it is added to."""
        before = self.inputs[type_.name]
        if same_bits(got, before):
            updated = int((bits(expected.truth.to(got.dtype)) != bits(before)).count_nonzero())
            if updated >= max(_FEWEST_UPDATED, _CLEARLY_UPDATED * got.numel()):
                raise self.wrong(
                    f"it leaves '{type_.name}' as it was, where the reference updates "
                    f"{updated:,} of {got.numel():,} elements in place."
                )
