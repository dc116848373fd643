"""The bytes and flops of single operations, and which memory each one reads and writes."""

import itertools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch.utils.weak import WeakIdKeyDictionary

from kernellab._check.op_counter import flops_of
from kernellab._check.work import GATHERS, OVERWRITES, UPDATES
from kernellab._libraries.torch import cast
from kernellab._program.watching import Op, tensors_in

_BACKWARD_ATTENTION = 2.5


class Access(NamedTuple):
    """`memory` numbers a storage. `offset` tells apart the views of one."""

    memory: int
    offset: int
    nbytes: int


def total_bytes(accesses: Iterable[Access]) -> int:
    """What is read twice counts once."""
    largest: dict[tuple[int, int], int] = {}
    for memory, offset, nbytes in accesses:
        largest[memory, offset] = max(nbytes, largest.get((memory, offset), 0))
    return sum(largest.values())


class Ledger:
    """Follows the storages of one run. One that the run has not written to holds weights."""

    def __init__(self) -> None:
        self._numbers: Any = WeakIdKeyDictionary()
        self._count = itertools.count()
        self._written: set[int] = set()
        self._blank: set[int] = set()

    def access(self, tensor: torch.Tensor) -> Access:
        if (storage := tensor.untyped_storage()) not in self._numbers:
            self._numbers[storage] = next(self._count)
        sizes = (
            n if step else min(n, 1) for n, step in zip(tensor.shape, tensor.stride(), strict=True)
        )
        offset = int(tensor.storage_offset())
        return Access(self._numbers[storage], offset, math.prod(sizes) * tensor.itemsize)

    def note(self, op: Op, made: object) -> None:
        """Of an operation that does no work."""
        if op.allocates:
            self._blank |= {self.access(tensor).memory for tensor in tensors_in(made)}

    def work_of(
        self, op: Op, made: object
    ) -> tuple[list[Access], list[Access], int, torch.dtype | None, bool]:
        """Its reads, its writes, its flops and their type, and whether those involve weights."""
        reads = [self.access(tensor) for tensor in op.tensors]
        writes = [self.access(tensor) for tensor in (*op.written, *tensors_in(made))]
        writes += [each for each in reads if each.memory in self._blank]
        if op.name in GATHERS:
            reads[0] = reads[0]._replace(nbytes=min(reads[0].nbytes, writes[0].nbytes))
        elif op.name in OVERWRITES | UPDATES and op.name.startswith(("index", "scatter")):
            nbytes = min(reads[0].nbytes, max(each.nbytes for each in reads[1:]))
            writes, reads[0] = [reads[0]._replace(nbytes=nbytes)], reads[0]._replace(nbytes=nbytes)
        if op.name in OVERWRITES or op.name.endswith("_like") or op.name.startswith("new_"):
            reads = reads[1:]
        reads = [each for each in reads if each.memory not in self._blank]
        flops = _flops(op, made)
        matrices = [t for t in op.tensors if t.ndim > 1 and t.is_floating_point()] if flops else []
        uses_weights = any(self.access(t).memory not in self._written for t in matrices)
        is_cast = op.name == cast.name and reads and reads[0].memory not in self._written
        self._blank -= {each.memory for each in writes}
        self._written |= set() if is_cast else {each.memory for each in writes}
        dtype = min((t.dtype for t in matrices), key=lambda each: each.itemsize, default=None)
        return reads, writes, flops, dtype, uses_weights


def _flops(op: Op, made: object) -> int:
    """torch's formulas for attention ignore a causal mask. It has none for some products."""
    if not op.func:
        return 0
    if op.name.endswith(("grouped_mm", "int_mm")):
        a, b = op.tensors[:2]
        return 2 * math.prod(a.shape[-3 if b.ndim == 3 else -2 :]) * b.shape[-1]
    if not op.name.startswith("_scaled_dot_product") or "query" not in op.arguments:
        kwargs = dict(list(op.arguments.items())[len(op.args) :])
        return flops_of(op.func, op.args, kwargs, made)
    query, value = op.arguments["query"], op.arguments["value"]
    rows, keys = query.shape[-2], value.shape[-2]
    seen = min(rows, keys)
    pairs = rows * keys
    if op.arguments.get("is_causal"):
        pairs = seen * (seen + 1) // 2 + (rows - seen) * keys
    flops = 2 * math.prod(query.shape[:-2]) * pairs * (query.shape[-1] + value.shape[-1])
    return int(flops * (_BACKWARD_ATTENTION if op.name.endswith("backward") else 1))
