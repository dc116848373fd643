"""How many roundings an honest kernel may add up: the relative size of the tolerance."""

import math

from kernellab._check.inputs import Distribution
from kernellab._model.dtypes import DTYPES, TF32
from kernellab._model.task import Task, TensorType

_NARROW_ROUNDINGS = 4
"""In 16-bit types, a few intermediate results are rounded, and sums are kept in f32."""

_WIDE_ROUNDINGS = 128
"""In f32 and f64, approximate instructions and long chains of operations add up."""

_LONGEST_ASSUMED_SUM = 65_536
_F32 = DTYPES["f32"].rounding
_FP8_ACCUMULATOR = 2.0**-13

_MOST_CUT_OFF = 2.0**-7
_MOST_CUT_OFF_FP8 = 2.0**-3
"""A sum that would lose more must be split. A mean over a whole tensor would else be unjudged."""


def rounding_of(precision: str) -> float:
    return DTYPES["f16" if precision == TF32 else precision].rounding


def narrow_error(precision: str) -> float:
    """The relative error of a kernel that rounds its operands to a 16-bit precision."""
    return _NARROW_ROUNDINGS * rounding_of(precision)


def relative_error(task: Task, result: TensorType, precision: str | None) -> float:
    """The error that is allowed on the scale of a result, if `precision` is what is meant."""
    floats = [t.dtype for t in task.inputs if t.dtype.is_float]
    working = result.dtype
    if not working.is_float or working.itemsize == 1:
        working = min(floats, key=lambda dtype: dtype.significand_bits, default=DTYPES["f32"])
    if task.output_gradients and result not in task.outputs:
        # What flows back through 16-bit results is rounded on its way, whatever type it ends in.
        incoming = max((t.dtype for t in task.output_gradients), key=lambda t: t.significand_bits)
        working = incoming if incoming.itemsize == 2 < working.itemsize else working
    if working.itemsize == 1:
        working = DTYPES["bf16"]

    depth = _depth(task, result)
    # The errors of a running sum grow with the root of its length.
    error = (_WIDE_ROUNDINGS + 2 * math.sqrt(depth)) * min(working.rounding, _F32)
    if working.itemsize == 2:
        error += narrow_error(working.name)
    if precision:
        error = max(error, narrow_error(precision))
    if precision and precision != TF32:  # Sums may be kept in that type too.
        terms = max(task.contracted_length, _reduction(task, result))
        error += math.sqrt(terms) / 2 * rounding_of(precision)

    # Tensor cores cut off their accumulator's last bits, so there errors grow with the length.
    narrowest = min((dtype.itemsize for dtype in floats), default=4)
    narrowest = 1 if any(t.type_name == "f4x2" for t in task.inputs) else narrowest
    if task.contracted_length > 1 and narrowest == 1:
        error += min((2 + task.contracted_length / 64) * _FP8_ACCUMULATOR, _MOST_CUT_OFF_FP8)
    elif task.possible_contracted_length > 1 and (narrowest == 2 or precision):
        # This is far below a 16-bit rounding, so a doubtful product may have it too.
        error += min(task.possible_contracted_length / 8 * _F32, _MOST_CUT_OFF)
    if result.dtype.is_float:
        error = max(error, task.tolerance)
    return 3 * error if task.backward else error


def _reduction(task: Task, result: TensorType) -> int:
    return max((t.numel // max(result.numel, 1) for t in task.drawn), default=1)


def _depth(task: Task, result: TensorType) -> int:
    """The longest sum that may lie behind one element."""
    return max(min(task.longest_axis, _LONGEST_ASSUMED_SUM), _reduction(task, result))


def slack(result: TensorType, distribution: Distribution) -> float:
    """What extreme inputs add. They look for gross faults, and right kernels lose bits on them.

    A sum of equal values rounds the same way each time, and a difference of large prefix sums
    cancels.
    """
    roundings = 2**13 if distribution.edit else 2**10 if distribution.largest_scale > 2 else 0
    return roundings * min(result.dtype.rounding or _F32, _F32)
