"""Tensors with poison all round them, to show stray reads and writes."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from kernellab._check.failures import Overrun
from kernellab._check.tensors import torch_dtype
from kernellab._model.task import Task, TensorType

POISONS = (0xFF, 0x7B)
"""NaN in every floating-point type, and a huge number, which a maximum cannot ignore."""

_MARGIN_BYTES = 64 << 10
_ROW_PADDING_BYTES = 128
_MOST_GUARDED = 64


@dataclass(frozen=True)
class Shape:
    """How a tensor lies in memory. It starts `shift` bytes after an aligned address."""

    dtype: torch.dtype
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    shift: int = 0

    @classmethod
    def in_task(cls, task: Task, type_: TensorType) -> "Shape":
        """The case's layout is that of the inputs. Outputs are only ever misaligned."""
        layout = task.case.layout
        if type_ in task.outputs and layout != "misaligned":
            layout = "contiguous"
        dtype = torch_dtype(type_.dtype)
        if type_.kind == "complex":  # Its pairs stay together.
            real = replace(type_, shape=type_.stated_shape, encoding=None)
            each = cls.in_task(replace(task, outputs=(real,) * (type_ in task.outputs)), real)
            return cls(dtype, type_.shape, (*(2 * s for s in each.strides), 1), 2 * each.shift)
        order = list(reversed(range(len(type_.shape))))
        if type_.transposed:
            order[:2] = order[1], order[0]
        if example := task.problem._form and task.problem._form.layouts.get(type_.name):
            if layout == "contiguous" and example[0] == type_.shape:
                return cls(dtype, *example)
            order.sort(key=lambda axis: example[1][axis])
        strides, stride = [0] * len(order), 2 if layout == "strided" else 1
        for axis in order:
            strides[axis] = stride
            stride *= max(type_.shape[axis], 1)
            if axis == order[0] and layout in ("strided", "padded"):
                stride += _ROW_PADDING_BYTES // dtype.itemsize
        shift = dtype.itemsize if layout == "misaligned" else 0
        return cls(dtype, type_.shape, tuple(strides), shift)

    @property
    def nbytes(self) -> int:
        last = sum(
            (size - 1) * stride for size, stride in zip(self.sizes, self.strides, strict=True)
        )
        return (last + 1) * self.dtype.itemsize if all(self.sizes) else 0


class Buffer:
    """A tensor inside a larger run of bytes, which its own storage does not show."""

    def __init__(self, shape: Shape, raw: torch.Tensor, start: int) -> None:
        self.shape, self.raw = shape, raw
        self._start = start + shape.shift
        self._end = self._start + shape.nbytes
        storage = raw.untyped_storage()[start : self._end]
        empty = torch.empty(0, dtype=shape.dtype, device=raw.device)
        self._tensor = empty.set_(
            storage, shape.shift // empty.itemsize, shape.sizes, shape.strides
        )

    @classmethod
    def with_margins(cls, shape: Shape, device: torch.device) -> "Buffer":
        size = shape.nbytes + 2 * _MARGIN_BYTES
        return cls(shape, torch.empty(size, dtype=torch.uint8, device=device), _MARGIN_BYTES)

    def reshaped(self, shape: Shape) -> "Buffer":
        return Buffer(shape, self.raw, self._start - self.shape.shift)

    @property
    def tensor(self) -> torch.Tensor:
        """A new alias each time, so that a callee who reshapes it in place harms no other."""
        return self._tensor.detach()

    def require_margins(self, poison: int, name: str) -> None:
        before = self.raw[max(0, self._start - _MARGIN_BYTES) : self._start]
        after = self.raw[self._end : self._end + _MARGIN_BYTES]
        if not (torch.cat([before, after]) != poison).any():
            return
        for margin, side in ((after, "past the end of"), (before.flip(0), "before the start of")):
            if len(touched := (margin != poison).nonzero()):
                reach = int(touched[-1]) // self.shape.dtype.itemsize + 1
                extent = "1 element" if reach == 1 else f"up to {reach:,} elements"
                raise Overrun(f"It writes {extent} {side} {name}. Mask the store.")


_UNINITIALISED = {
    *(torch.empty, torch.empty_like, torch.empty_strided),
    *(torch.Tensor.new_empty, torch.Tensor.new_empty_strided),
}
_INITIALISED = {
    *(torch.zeros, torch.zeros_like, torch.full, torch.full_like, torch.ones, torch.ones_like),
    *(torch.Tensor.new_zeros, torch.Tensor.new_full, torch.Tensor.clone),
}


class GuardedAllocations(TorchFunctionMode):
    """Gives margins to the tensors that an implementation allocates for itself."""

    def __init__(self, device: torch.device, poison: int, room_bytes: int) -> None:
        super().__init__()
        self._device, self._poison, self._room_bytes = device, poison, room_bytes
        self._buffers: list[Buffer] = []

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        made = func(*args, **(kwargs or {}))
        if torch.compiler.is_compiling() or not (func in _UNINITIALISED or func in _INITIALISED):
            return made
        plain = type(made) is torch.Tensor and made.layout == torch.strided
        if (
            not plain
            or made.device != self._device
            or made.requires_grad
            or "out" in (kwargs or ())
        ):
            return made
        shape = Shape(made.dtype, tuple(made.shape), made.stride())
        if not 0 < shape.nbytes <= self._room_bytes or len(self._buffers) >= _MOST_GUARDED:
            return made
        if func in _UNINITIALISED:
            made = None
        buffer = Buffer.with_margins(shape, self._device)
        buffer.raw.fill_(self._poison)
        self._buffers.append(buffer)
        self._room_bytes -= shape.nbytes
        return buffer.tensor if made is None else buffer.tensor.copy_(made)

    def storages(self) -> list[int]:
        """The addresses of those that it holds."""
        return [buffer.tensor.untyped_storage().data_ptr() for buffer in self._buffers]

    def require_margins(self, outputs: dict[int, str]) -> None:
        """`outputs` names the results by their addresses."""
        for buffer in self._buffers:
            name = outputs.get(buffer.tensor.data_ptr())
            unnamed = f"a tensor of shape {list(buffer.shape.sizes)} that it allocates"
            buffer.require_margins(self._poison, f"'{name}'" if name else unnamed)
