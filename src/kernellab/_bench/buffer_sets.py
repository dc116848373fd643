"""Many sets of one case's buffers, which are filled in a few launches."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from kernellab._check.buffers import Buffer
from kernellab._check.guarded_buffers import Call, GuardedBuffers
from kernellab._check.tensors import Tensors, bits, pattern
from kernellab._check.vectors import TestVector

_ROW_ALIGNMENT = 1024


class BufferSets:
    """The checker's own buffers are the last set. The others of a tensor are the rows of a block.

    Neighbouring sets hold different inputs, so the last call's answer is never the right one.
    """

    def __init__(self, buffers: GuardedBuffers, vectors: Sequence[TestVector]) -> None:
        self._shapes, self._device, self._vectors = buffers.shapes, buffers.runtime.device, vectors
        self._blocks: Tensors = {}
        self._rows: dict[str, list[Buffer]] = {}
        self._copies: dict[
            tuple[str, TestVector, int], list[tuple[torch.Tensor, torch.Tensor]]
        ] = {}
        self._room = 0

    def reserve(self, count: int) -> None:
        """Room for more sets moves them all."""
        if count - 1 > self._room:
            self._room, self._blocks, self._rows, self._copies = count - 1, {}, {}, {}

    def addresses(self, last: Call) -> tuple[int, ...]:
        blocks = (self._blocks[name] for name in last.tensors if name in self._blocks)
        return tuple(tensor.data_ptr() for tensor in (*last.tensors.values(), *blocks))

    def vector(self, last: Call, before: int) -> TestVector:
        """The inputs of the set that comes so many before the last."""
        return self._vectors[(self._vectors.index(last.vector) + before) % len(self._vectors)]

    def vectors(self, last: Call) -> list[TestVector]:
        """Those of the last set, the one before it and so on, until they repeat."""
        return [self.vector(last, before) for before in range(len(self._vectors))]

    def fill(self, last: Call, count: int) -> None:
        """Queues the loading of the sets before `last`, to `count` in all, which are reserved."""
        for name in last.tensors if count > 1 else ():
            if name not in last.vector.inputs:
                rows = self._block(name)[: count - 1]
                bits(rows).fill_(pattern(last.poison, rows.itemsize))
                continue
            if (key := (name, last.vector, count)) not in self._copies:
                self._copies[key] = list(self._rows_and_values(name, last, count))
            for rows, values in self._copies[key]:
                rows.copy_(values)
        for call in self.calls(last, count)[:-1] if last.vector.prepare else ():
            assert call.vector.prepare
            call.vector.prepare(call.tensors)

    def _rows_and_values(
        self, name: str, last: Call, count: int
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        step = len(self._vectors)
        for first in range(min(step, count - 1)):
            rows = self._block(name)[first : count - 1 : step]
            values = self.vector(last, first + 1).inputs[name]
            is_alike = (rows.dtype, rows.shape[1:]) == (values.dtype, values.shape)
            if is_alike and _has_whole_words(rows[0]) and _has_whole_words(values):
                rows, values = _words(rows), _words(values[None])
            yield rows, values

    def calls(self, last: Call, count: int) -> list[Call]:
        """In the order in which they are to be made."""

        def on_row(row: int) -> Call:
            tensors = {name: self._rows[name][row].tensor for name in last.tensors}
            return Call(last.bound, self.vector(last, row + 1), tensors, last.poison)

        aliases = {name: tensor.detach() for name, tensor in last.tensors.items()}
        return [*map(on_row, reversed(range(count - 1))), replace(last, tensors=aliases)]

    def _block(self, name: str) -> torch.Tensor:
        if name not in self._blocks:
            shape = self._shapes[name]
            row = (shape.shift + shape.nbytes) // _ROW_ALIGNMENT * _ROW_ALIGNMENT + _ROW_ALIGNMENT
            raw = torch.empty(self._room * row, dtype=torch.uint8, device=self._device)
            self._rows[name] = [Buffer(shape, raw, at * row) for at in range(self._room)]
            size = shape.dtype.itemsize
            self._blocks[name] = raw.view(shape.dtype).as_strided(
                (self._room, *shape.sizes), (row // size, *shape.strides), shape.shift // size
            )
        return self._blocks[name]


def _has_whole_words(tensor: torch.Tensor) -> bool:
    start = tensor.storage_offset() * tensor.itemsize
    is_whole = tensor.nbytes > 0 and tensor.nbytes % 8 == 0 and start % 8 == 0
    return is_whole and tensor.is_contiguous()


def _words(rows: torch.Tensor) -> torch.Tensor:
    """A kernel that broadcasts takes one element at a time, so it is faster on wide ones."""
    numel = rows[0].numel()
    step = rows.stride(0) if len(rows) > 1 else numel
    return rows.as_strided((len(rows), numel), (step, 1)).view(torch.int64)
