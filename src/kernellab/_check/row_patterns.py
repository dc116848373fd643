"""What the rows that are off have in common in the inputs, and the other rows lack."""

import math
from collections.abc import Iterator

import torch

from kernellab._check.tensors import bits
from kernellab._check.vectors import TestVector
from kernellab._model.task import TensorType

_FEWEST_FOR_A_RULE = 6
_TILES = [2**power for power in range(1, 11)]


def row_pattern(vector: TestVector, off: torch.Tensor) -> str | None:
    """`off` marks places along the result's first axis."""
    for type_ in () if off.all() else vector.task.inputs:
        if type_.shape[:1] == off.shape and type_.numel:
            tensor = vector.inputs[type_.name]
            rows = bits(tensor).reshape(len(off), -1).view(tensor.dtype)
            for words, marked in _features(type_, rows.double(), off):
                if torch.equal(marked, off):
                    return f"It fails only on rows where '{type_.name}' {words}."
    return None


def _features(
    type_: TensorType, rows: torch.Tensor, off: torch.Tensor
) -> Iterator[tuple[str, torch.Tensor]]:
    every, is_mask = "all " * (rows.shape[1] > 1), type_.dtype.name == "bool"
    yield f"is {every}{'false' if is_mask else 0}", (rows == 0).all(1)
    if type_.sentinel is not None:
        yield f"is {every}{type_.sentinel:g}", (rows == type_.sentinel).all(1)
    if type_.dtype.is_float or is_mask:
        masked, name = (rows == 0, "false") if is_mask else (rows == -math.inf, "-inf")
        yield f"begins with {name}", masked[:, 0]
        yield f"holds {name}", masked.any(1)
        yield "has equal values", (rows == rows[:, :1]).all(1)
    elif rows.shape[1] == 1:
        for end in (type_.domain[0], type_.domain[1] - 1) if type_.domain else ():
            yield f"is {math.ceil(end)}", rows[:, 0] == math.ceil(end)
        # Among a few rows, some such rule would hold by chance.
        for tile in _TILES if min(int(off.sum()), int((~off).sum())) >= _FEWEST_FOR_A_RULE else ():
            yield f"is no multiple of {tile}", rows[:, 0] % tile != 0
            yield f"is a multiple of {tile}", rows[:, 0] % tile == 0
            yield f"is over {tile}", rows[:, 0] > tile
