"""What the timed calls of one lap gave, which is judged and poisoned in a few launches."""

from collections.abc import Sequence

import torch

from kernellab._check.checker import Checker
from kernellab._check.guarded_buffers import Call
from kernellab._check.tensors import bits
from kernellab._check.vectors import Results, TestVector
from kernellab._libraries.torch import foreach_copy

_FEWEST_TURNS_TO_STACK = 2


class LapResults:
    """A graph gives the same tensors at each replay, so what depends on them is worked out once.

    A result whose memory a later call has used again, as a static buffer's, is gone. That does
    not hold for `tables`, which no call writes.
    """

    def __init__(
        self, checker: Checker, results: Sequence[Results], tables: frozenset[int]
    ) -> None:
        self._checker, self._latest_first = checker, results[::-1]
        self._kept: list[int] = []
        taken: set[int] = set()
        for before, own in enumerate(self._latest_first):
            addresses = {r.data_ptr() for at, r in enumerate(own) if r.numel() and at not in tables}
            if not addresses & taken:
                self._kept.append(before)
            taken |= addresses
        columns = list(zip(*self._latest_first, strict=True))
        self._rows = [[result[None] for result in column] for column in columns]
        self._earlier = [
            [result for result in earlier if result.data_ptr() != latest.data_ptr()]
            for latest, *earlier in (c[:1] if at in tables else c for at, c in enumerate(columns))
        ]

    def confirm(self, last: Call, vectors: Sequence[TestVector]) -> None:
        """`vectors` are those of the last call, the one before it and so on, and then repeat."""
        kept, step = self._kept, len(vectors)
        is_whole = len(kept) == len(self._latest_first)
        if is_whole and len(kept) > _FEWEST_TURNS_TO_STACK * step and self._repeat(step):
            kept = kept[:step]
        for before in kept:
            self._checker.confirm_results(
                last.bound, vectors[before % step], self._latest_first[before]
            )
        self.poison(last)

    def poison(self, last: Call) -> None:
        latest = self._latest_first[0]
        self._checker.buffers.poison(last, latest)
        if not last.bound.fills:
            with torch.inference_mode():
                for poisoned, earlier in zip(latest, self._earlier, strict=True):
                    if earlier:
                        foreach_copy(earlier, [poisoned] * len(earlier))

    def _repeat(self, step: int) -> bool:
        """Whether each has the bits of the one that came `step` calls before it."""
        for column in self._rows:
            rows = torch.cat(column).reshape(len(column), column[0].numel())
            has_words = column[0].nbytes > 0 and column[0].nbytes % torch.int64.itemsize == 0
            rows = rows.view(torch.int64) if has_words and rows.stride(1) == 1 else bits(rows)
            if not torch.equal(rows[step:], rows[:-step]):
                return False
        return True
