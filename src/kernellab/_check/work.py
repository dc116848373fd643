"""The flops and bytes of a call, where they depend on the values of its inputs."""

import math
from contextlib import suppress
from statistics import fmean
from typing import Any

import torch

from kernellab._check.convention import values_of
from kernellab._check.reference import Reference
from kernellab._check.tensors import Tensors
from kernellab._check.vectors import InputSource, TestVector
from kernellab._files.tracebacks import describe_error
from kernellab._libraries.torch import cast, dispatch_mode, tree_leaves
from kernellab._model.errors import UsageError
from kernellab._model.problem import taken_by_name
from kernellab._model.task import Task, TensorType

GATHERS = {"index", "index_select", "gather", "embedding"}
OVERWRITES = {"index_put_", "index_copy_", "index_fill_", "scatter_", "copy_", "fill_", "zero_"}
UPDATES = {"index_add_", "index_reduce_", "scatter_add_", "scatter_reduce_"}


def work_on(source: InputSource, device: torch.device) -> dict[str, Any]:
    """Fields of a run: the mean over the vectors that are timed. They describe a forward pass."""
    task, fields = source.task, dict[str, Any]()
    is_indexed = task.problem.bytes is None and any(map(_may_index, task.inputs))
    if task.backward or not (
        is_indexed or any(map(callable, (task.problem.flops, task.problem.bytes)))
    ):
        return fields
    vectors = source.first(2 if source.room >= 2 else 1)
    if callable(task.problem.flops):
        fields["flops"] = fmean(_stated("flops", vector) for vector in vectors)
    if callable(task.problem.bytes):
        fields["bytes"] = round(fmean(_stated("bytes", vector) for vector in vectors))
    elif is_indexed:
        with suppress(Exception):  # There is no room, or its operations cannot be watched.
            fields["bytes"] = round(fmean(_touched_bytes(vector, device) for vector in vectors))
    return fields


def _stated(role: str, vector: TestVector) -> float:
    task = vector.task
    count = getattr(task.problem, role)
    arguments = taken_by_name(count, role, values_of(task, vector.inputs))
    try:
        work = float(count(**arguments))
    except Exception as error:
        raise UsageError(
            f"`{role}` failed at {task.case}. It must return a number. {describe_error(error)}"
        ) from None
    if not 0 <= work < math.inf:
        raise UsageError(f"`{role}` gave {work} at {task.case}. Return a number, 0 or more.")
    return work


def _may_index(type_: TensorType) -> bool:
    is_whole = not type_.dtype.is_float and type_.kind in (None, "unsigned")
    return is_whole and type_.dtype.itemsize >= 4


def _touched_bytes(vector: TestVector, device: torch.device) -> int:
    """Never less than the reference touches, and never more than the signature says."""
    reference = _WatchedReference(task := vector.task, device)
    reference(vector.inputs, vector.seed)
    return task.nbytes - sum(pool.spared_bytes(task) for pool in {*reference.watch.pools.values()})


class _Pool:
    """An input, and a mark for each of its elements that is read or written."""

    def __init__(self, type_: TensorType, tensor: torch.Tensor) -> None:
        self.type, size = type_, tensor.untyped_storage().nbytes() // tensor.itemsize
        self.copies = [tensor]
        """Casts of the whole, which stand for it. They are kept, so no other gets their address."""
        self.read, self.written = torch.zeros(2, size, dtype=torch.bool, device=tensor.device)

    def spared_bytes(self, task: Task) -> int:
        read, written = (int(marks.count_nonzero()) for marks in (self.read, self.written))
        if not read and not written:  # Then it may have been used behind torch's back.
            return 0
        spared = max(self.type.numel - read, 0)
        spared += max(self.type.numel - written, 0) if self.type in task.mutated else 0
        return spared * self.type.dtype.itemsize

    def mark(self, marks: torch.Tensor, view: torch.Tensor, name: str = "", *args: Any) -> None:
        """The elements of `view`, or those that the operation of this name picks from it."""
        if view.untyped_storage().nbytes() != len(marks) * view.itemsize:  # Bits of it are viewed.
            marks.fill_(True)
            return
        offset = marks.storage_offset() + view.storage_offset()
        places = marks.as_strided(view.shape, view.stride(), offset)
        name = name if all(view.stride()) else ""
        if name in ("index", "index_put_"):
            torch.ops.aten.index_put_(places, args[0], places.new_ones(()))
        elif name == "embedding":
            places.index_fill_(0, args[0].reshape(-1).long(), True)
        elif name.startswith("index_"):
            places.index_fill_(args[0], args[1].long(), True)
        elif name.startswith(("gather", "scatter")):
            places.scatter_(args[0], args[1].long(), True)
        else:
            places.fill_(True)


class _Watch(dispatch_mode()):  # type: ignore[misc]
    def __init__(self, task: Task, tensors: Tensors) -> None:
        super().__init__()
        self.pools = {
            _address(tensors[t.name]): _Pool(t, tensors[t.name])
            for t in task.inputs
            if t.numel and not _may_index(t)
        }

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        made, name = func(*args, **(kwargs or {})), func.overloadpacket.__name__
        if func.is_view or name.endswith("_like") or name.startswith("new_"):
            return made
        if func.overloadpacket is cast.get() and (pool := self.pools.get(_address(args[0]))):
            is_whole = made.numel() == len(pool.read) and made.stride() == args[0].stride()
            if is_whole and made.device == args[0].device:
                pool.copies.append(made)
                self.pools[_address(made)] = pool
                return made
        accumulates = (name == "index_put_" and len(args) > 3 and args[3]) or "reduce" in (
            kwargs or ()
        )
        for place, value in enumerate(tree_leaves((args, kwargs))):
            if not torch.is_tensor(value) or not (pool := self.pools.get(_address(value))):
                continue
            picks = (
                (name, *args[1:]) if not place and name in GATHERS | OVERWRITES | UPDATES else ()
            )
            if place or name not in OVERWRITES or accumulates:
                pool.mark(pool.read, value, *picks)
            if any(value is each for each in tree_leaves(made)):
                pool.mark(pool.written, value, *picks)
        return made


def _address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


class _WatchedReference(Reference):
    def _forward(self, tensors: Tensors, *args: Any) -> Any:
        self.watch = _Watch(self._task, tensors)
        with self.watch:
            outputs, returned = super()._forward(tensors, *args)
        for output in outputs:
            if pool := self.watch.pools.get(_address(output)):
                pool.mark(pool.read, output)
        return outputs, returned
