"""A tensor map: how TMA, on Hopper and later GPUs, sees a tensor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kernellab._model.errors import Unsupported, UsageError

NBYTES = 128
_ALIGNMENT = 16
_LONGEST_SIDE = 256
_MOST_AXES = 5


@dataclass(frozen=True, eq=False)
class TensorMap:
    """An argument of a CUDA C++ kernel, for a `const __grid_constant__ CUtensorMap`.

    Args:
        tensor: Its last axis is contiguous, and its start and other strides are multiples of
            16 bytes. The kernel gives coordinates in the reverse order of its axes.
        box: The shape of one copy. Beyond the tensor's edges it reads zeros and writes nothing.
        swizzle_bytes: 32, 64 or 128 mixes the chunks of rows that long in shared memory.
    """

    tensor: Any
    box: Sequence[int]
    swizzle_bytes: int = 0

    def __post_init__(self) -> None:
        tensor, box = self.tensor, self.box
        if not 1 <= len(box) == tensor.dim() <= _MOST_AXES:
            raise UsageError(f"The box {box} needs a side for each of the tensor's 1 to 5 axes.")
        if self.swizzle_bytes not in (0, 32, 64, 128):
            raise UsageError(f"swizzle_bytes is 0, 32, 64 or 128, not {self.swizzle_bytes}.")
        row_bytes = box[-1] * tensor.itemsize
        if not all(1 <= side <= _LONGEST_SIDE for side in box) or row_bytes % _ALIGNMENT:
            raise UsageError(f"The box {box} needs sides of 1 to 256, and rows of 16n bytes.")
        if row_bytes > (self.swizzle_bytes or math.inf):
            raise UsageError(f"The rows of the box {box} are longer than swizzle_bytes.")
        is_aligned = not any(n % _ALIGNMENT for n in (tensor.data_ptr(), *self._strides_bytes))
        if not (is_aligned and tensor.numel() and 1 in (tensor.stride(-1), tensor.size(-1))):
            raise Unsupported("TMA needs rows that are contiguous, and aligned to 16 bytes.")

    @property
    def _strides_bytes(self) -> tuple[int, ...]:
        """Of all axes but the last. One of length 1 is never stepped along, so any will do."""
        axes = zip(self.tensor.shape[:-1], self.tensor.stride(), strict=False)
        return tuple(step * self.tensor.itemsize if n > 1 else _ALIGNMENT for n, step in axes)
