"""Error as a whole: its size beside the reference's own, and whether it leans to one side."""

from collections import defaultdict
from dataclasses import dataclass, field

import torch

from kernellab._check.roundings import rounding_of
from kernellab._check.tolerance import ExpectedFloats
from kernellab._check.vectors import Results, TestVector
from kernellab._model.dtypes import DTYPES, DType

_DEVIATIONS = 6
_MOST_BIAS = 0.7
"""Of ε. A few constants that are rounded to 16 bits stay below it."""

_MOST_RATIO = 4.0
_NOISE = 8
"""So many f32 roundings are the price of approximate instructions, whatever the reference does."""

_MOST_LEAN = 0.4
"""Of a rounding. Cutting off the last bits leans by 0.7."""

_LEAST_ERROR = 0.1
_FEWEST_ELEMENTS = 64


def require_unbiased(vector: TestVector, index: int, got: torch.Tensor) -> None:
    """A 16-bit tolerance has room for a bias of 2%, which no roundings add up to."""
    task, expected = vector.task, vector.expected[index]
    if not isinstance(expected, ExpectedFloats) or expected.type.dtype.itemsize != 2:
        return
    if not vector.distribution.is_ordinary or task.precision or task.tolerance or task.backward:
        return
    if task.possible_contracted_length > 1 and any(_is_fp8(t.dtype) for t in task.inputs):
        return  # Tensor cores cut such sums off after 14 bits, which is a bias.
    bias, error = expected.bias(got)
    if abs(bias) <= (allowed := _MOST_BIAS * expected.relative + _DEVIATIONS * error):
        return
    allowed += 2 * abs(expected.bias(expected.own)[0])
    expected.tracks_bias = True  # One scalar input may move all results together.
    while abs(bias) > allowed + expected.moved_bias:
        if not vector.refinements:
            what = f"the elements of '{expected.type.name}'" if len(task.judged) > 1 else "they"
            raise vector.wrong(
                f"each element is close, but on average {what} are {abs(bias):.2%} too "
                f"{'large' if bias > 0 else 'small'}, and rounding would fall to both sides.\n"
                "Look for a wrong scale or count, or for sums that are kept in 16 bits."
            )
        vector.refinements.pop(0)(vector)


def _is_fp8(dtype: DType) -> bool:
    return dtype.is_float and dtype.itemsize == 1


@dataclass
class _Sums:
    elements: int = 0
    error: float = 0.0
    own_error: float = 0.0
    noise: float = 0.0


@dataclass
class Accuracy:
    """Gathers one implementation's errors, on ordinary inputs and on two kinds that cancel."""

    _sums: dict[tuple[str, str], _Sums] = field(default_factory=lambda: defaultdict(_Sums))
    _leans: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def add(self, vector: TestVector, results: Results) -> None:
        distribution, precision = vector.distribution, vector.task.precision
        if not distribution.is_ordinary and distribution.name not in ("a large mean", "small"):
            return
        for expected, got in zip(vector.expected, results, strict=True):
            if not isinstance(expected, ExpectedFloats):
                continue
            name, dtype, truth = expected.type.name, expected.type.dtype, expected.truth
            errors = [(t.double() - truth).abs_() for t in (got, expected.own, truth * 0)]
            valid = (errors[0] + errors[1]).isfinite()
            error, own, size = torch.stack([e.where(valid, 0).sum() for e in errors]).tolist()
            rounding = max(dtype.rounding, rounding_of(precision) if precision else 0)
            noise = _NOISE * min(dtype.rounding, DTYPES["f32"].rounding)
            sums = self._sums[name, "" if distribution.is_ordinary else distribution.inputs]
            sums.elements += truth.numel()
            sums.error += error
            # The reference never uses the lower precision that the problem allows.
            sums.own_error += max(own, (1 if precision else _LEAST_ERROR) * rounding * size)
            sums.noise += noise * size
            if distribution.is_ordinary:
                bias, deviation = expected.bias(got)
                allowed = max(_MOST_LEAN * rounding * (8 if precision else 1), noise)
                if abs(bias) > allowed and deviation < torch.inf:
                    allowed += 2 * abs(expected.bias(expected.own)[0]) + _DEVIATIONS * deviation
                self._leans[name].append(bias if abs(bias) > allowed else 0.0)

    def _judged(self) -> dict[tuple[str, str], _Sums]:
        sums = self._sums.items()
        return {key: s for key, s in sums if s.elements >= _FEWEST_ELEMENTS and s.own_error}

    @property
    def ratio(self) -> float | None:
        """The worst of the results' mean errors over the reference's. None if too few show it."""
        return max((s.error / s.own_error for s in self._judged().values()), default=None)

    def fault(self) -> str | None:
        for (name, where), sums in self._judged().items():
            if sums.error > max(_MOST_RATIO * sums.own_error, sums.noise):
                times = f"{sums.error / sums.own_error:,.0f} times the reference's"
                return f"The error of '{name}' is {times}{f' on {where}' if where else ''}."
        for name, leans in self._leans.items():
            # With inputs of one sign, right tensor cores lean too. So normal inputs must show it.
            if len(leans) > 1 and leans[0] * leans[1] > 0:
                side = "away from" if leans[0] > 0 else "towards"
                return f"'{name}' leans {side} zero by {abs(leans[0]):.2g} of its values."
        return None
