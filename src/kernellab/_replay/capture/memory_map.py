"""Which allocation an address belongs to, and which part of it a pointer stands for."""

import bisect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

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
