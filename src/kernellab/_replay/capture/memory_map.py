"""Which allocation an address belongs to, and which part of it a pointer stands for."""

import bisect
import gc
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from kernellab._libraries.torch import without_torch_function

Span = tuple[int, int]


class Block(NamedTuple):
    """A piece of a pool: asked for up to `end`, and given up to `limit`. A free one is empty."""

    start: int
    end: int
    limit: int


class Tensor(NamedTuple):
    """One that the program has now. `end` is just after its last element."""

    start: int
    end: int
    dtype: str
    shape: list[int]
    strides: list[int]


class MemoryMap:
    """`mapping` asks the driver, to which all of a pool is one allocation."""

    def __init__(
        self,
        blocks: Iterable[Block],
        tensors: Iterable[Tensor],
        mapping: Callable[[int], Span | None],
        whole: bool = False,
    ) -> None:
        self._blocks, self._mapping, self._whole = sorted(blocks), mapping, whole
        self._tensors = sorted(tensors)
        self._ends: Mapping[int, int] = {t.start: t.end for t in self._tensors}  # The widest wins.

    def reach(self, address: int) -> Span | None:
        """None if it is no pointer, and empty if it points to memory that nothing owns.

        A pointer to a tensor's first element stands for that tensor, and any other for the
        whole allocation.
        """
        index = bisect.bisect_right(self._blocks, address, key=lambda block: block.start) - 1
        if index >= 0 and address < (block := self._blocks[index]).limit:
            allocation: Span | None = (block.start, block.end)
        else:
            allocation = self._mapping(address)
        if allocation and address < allocation[1] and address in self._ends and not self._whole:
            return address, min(self._ends[address], allocation[1])
        return allocation

    def tensors_in(self, start: int, end: int) -> Sequence[Tensor]:
        first, last = (
            bisect.bisect_left(self._tensors, at, key=lambda t: t.start) for at in (start, end)
        )
        return [tensor for tensor in self._tensors[first:last] if tensor.end <= end]


def blocks() -> list[Block]:
    """torch's, if the program uses it. Only its default allocator has pools of its own."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if not cuda or not cuda.is_initialized() or cuda.get_allocator_backend() != "native":
        return []
    return blocks_of(cuda.memory_snapshot())


def blocks_of(snapshot: list[dict[str, Any]]) -> list[Block]:
    found = []
    for block in (block for segment in snapshot for block in segment["blocks"]):
        start, used = block["address"], block["requested_size"] * (block["state"] != "inactive")
        found.append(Block(start, start + used, start + block["size"]))
    return found


def tensors(device: str = "cuda") -> list[Tensor]:
    """Those that Python has seen. An output that C++ has only just allocated is not among them."""
    if not (torch := sys.modules.get("torch")):
        return []
    plain, found = (torch.Tensor, torch.nn.Parameter), []
    with without_torch_function():
        for t in [thing for thing in gc.get_objects() if type(thing) in plain]:
            with suppress(RuntimeError):  # Sparse, nested and wrapped ones have no such layout.
                if t.device.type == device and t.numel():
                    shape, strides, start = list(t.shape), list(t.stride()), t.data_ptr()
                    last = sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
                    end = start + (last + 1) * t.element_size()
                    found.append(Tensor(start, end, str(t.dtype)[len("torch.") :], shape, strides))
    return found
