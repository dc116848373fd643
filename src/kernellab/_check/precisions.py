"""The ways of finding the right answers, from the surest down."""

from dataclasses import dataclass

import torch

from kernellab._check.tolerance import FEW_ELEMENTS
from kernellab._model.task import Task


@dataclass(frozen=True)
class Truth:
    """Where the right answers come from."""

    name: str
    wide: torch.dtype | None = None
    in_pieces: bool = False


_FLOAT64 = Truth("the reference in float64", torch.float64)
_FLOAT32 = Truth("the reference in float32", torch.float32)
_OWN = Truth("the reference in its own types")
IN_PIECES = Truth("the reference in its own types, in pieces", in_pieces=True)
_COMPARE = Truth("the problem's compare", in_pieces=True)


def ways_for(task: Task) -> list[Truth]:
    if task.problem.compare:
        return [_COMPARE]
    is_narrow = all(t.dtype.itemsize < 4 for t in task.judged if t.dtype.is_float)
    return [_FLOAT64, *([_FLOAT32] if is_narrow else []), _OWN, IN_PIECES]


def disagree(truth: torch.Tensor, own: torch.Tensor) -> bool:
    """Whether widening changed the meaning, as it does for a binary that assumes its type."""
    if own.numel() < FEW_ELEMENTS or not own.is_floating_point() or own.itemsize == 1:
        return False
    own, truth = own.double(), truth.double()
    if (own.isfinite() & ~truth.isfinite()).double().mean() > 0.5:
        return True
    size = own.abs().nan_to_num(0, 0, 0).mean()
    difference = (own - truth).abs().nan_to_num(0, 0, 0).mean()
    # Where the results are only rounding noise, the two have no reason to agree.
    return bool(difference > size / 2 and truth.abs().nan_to_num(0, 0, 0).mean() > 1e-9 * size)
