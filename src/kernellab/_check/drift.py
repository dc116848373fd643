"""Judges an update by its change.

Where a result is an input plus a little, the tolerance on that input can hide a whole term of the
change, such as a weight decay. Roundings fall to both sides and such a term to one, so it shows
in the mean error along the input.
"""

from dataclasses import dataclass

import torch

from kernellab._check.inputs import Distribution
from kernellab._check.reference import Probe
from kernellab._check.tensors import Tensors, bits
from kernellab._check.tolerance import Expected, ExpectedFloats
from kernellab._model.task import Task, TensorType

_LITTLE = 1 / 8
_SAMPLE = 1 << 12
_ROUNDINGS = 32
"""Constants and approximate instructions do err to one side, each by a few roundings."""

_DEVIATIONS = 6
"""Errors of random sign add up to more with a chance below 2 exp(-18), by Hoeffding's bound."""

_ENLARGED = 2.0**10


@dataclass(frozen=True)
class Drift:
    """The result at `index` among those judged is the input `base`, and a little."""

    task: Task
    index: int
    base: str
    probe: Probe

    def fault(
        self, inputs: Tensors, seed: int, expected: ExpectedFloats, got: torch.Tensor
    ) -> str | None:
        before = inputs[self.base].double()
        error = _finite(got.double() - expected.truth)
        drift, size = (error * before.sign()).sum().item(), _total(before)
        allowed = _ROUNDINGS * expected.type.dtype.rounding * size
        if abs(drift) <= allowed:
            return None
        narrowest = max(t.dtype.rounding for t in self.task.inputs if t.dtype.is_float)
        change = _total(expected.truth - before)
        allowed += change * max(2 * expected.relative, 4 * narrowest)
        allowed += 2 * _total(expected.own - expected.truth) + _DEVIATIONS * error.norm().item()
        if abs(drift) <= allowed or not self._is_update(inputs, seed, expected.truth):
            return None
        subject = f"the elements of '{expected.type.name}'"
        return (
            f"{subject if len(self.task.judged) > 1 else 'its elements'} are on average too "
            f"{'large' if drift > 0 else 'small'} by {abs(drift) / size:.2g} of '{self.base}', "
            "and rounding would fall to both sides.\n"
            f"Look for a small term in proportion to '{self.base}', such as a decay."
        )

    def _is_update(self, inputs: Tensors, seed: int, truth: torch.Tensor) -> bool:
        """Two kinds of right kernel look like an update and do err to one side.

        A norm is near its input only at one scale, and has the error of its sum throughout.
        A product may be summed onto the input by tensor cores, which cut each sum off; unlike
        an update, it does not follow when the columns of all inputs move along by one.
        """
        if any(_may_index(type_) for type_ in self.task.inputs):
            return False
        enlarged = inputs[self.base].double() * _ENLARGED
        far = self._result({**inputs, self.base: enlarged}, seed)
        if far is None or not _is_near(far, enlarged):
            return False
        del far, enlarged
        moved = self._result({name: _rolled(tensor) for name, tensor in inputs.items()}, seed)
        change = _total(truth - inputs[self.base])
        return moved is not None and _total(moved - _rolled(truth)) < 1e-6 * change

    def _result(self, inputs: Tensors, seed: int) -> torch.Tensor | None:
        results = self.probe(inputs, seed, None)
        return results[self.index] if results else None


def drifts(
    task: Task, distribution: Distribution, inputs: Tensors, expected: list[Expected], probe: Probe
) -> list[Drift]:
    """Those worth a look in a test vector whose truth is in float64."""
    # One-signed terms that are too small to count are all lost to the same side.
    if task.backward or task.precision or task.tolerance:
        return []
    if distribution.kind != "normal" or distribution.edit:
        return []
    return [
        Drift(task, index, base.name, probe)
        for index, result in enumerate(task.judged)
        if result.dtype.is_float and result.dtype.itemsize >= 4 and result.numel > _DEVIATIONS**2
        for base in ([result] if result in task.mutated else task.inputs)
        if (base.dtype, base.shape) == (result.dtype, result.shape)
        and not base.domain
        and distribution.scales.get(base.name, distribution.scale) >= 1
        and _is_near(expected[index].truth, inputs[base.name])
    ]


def _is_near(result: torch.Tensor, base: torch.Tensor) -> bool:
    result, base = (t.reshape(-1)[:: t.numel() // _SAMPLE | 1] for t in (result, base))
    return _total(result - base) <= _LITTLE * _total(base)


def _rolled(tensor: torch.Tensor) -> torch.Tensor:
    return bits(tensor).roll(1, -1).view(tensor.dtype) if tensor.ndim else tensor


def _may_index(type_: TensorType) -> bool:
    return not type_.dtype.is_float and type_.dtype.name != "bool" and type_.numel > 1


def _finite(values: torch.Tensor) -> torch.Tensor:
    return values.nan_to_num(0.0, 0.0, 0.0)


def _total(values: torch.Tensor) -> float:
    return _finite(values).abs_().sum().item()
