"""A module's Python integers and flags, which start each call from the values that were drawn."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from kernellab._check.module_attributes import Place


class Counter:
    """One in one call. If it is judged, `tensor` holds its value, and gets its new one.

    `counted` has what earlier calls made of each value. That is written now, so that a timed call
    which does the same launches nothing of the lab's.
    """

    def __init__(
        self,
        name: str,
        place: Place,
        tensor: torch.Tensor | None,
        counted: dict[tuple[str, object], Any],
    ) -> None:
        self.place, self._tensor, self._counted = place, tensor, counted
        self.start = self._written = place.get() if tensor is None else tensor.item()
        self._key = name, self.start
        self._write(counted.get(self._key, self.start))

    def record(self) -> None:
        """A function that was given the tensor has updated that instead."""
        self._counted[self._key] = now = self.place.get()
        self._write(now)

    def _write(self, value: Any) -> None:
        if self._tensor is not None and value != self._written:
            self._tensor.fill_(value)
            self._written = value


@contextmanager
def counting(counters: list[Counter]) -> Iterator[None]:
    own = [counter.place.get() for counter in counters]
    try:
        for counter in counters:
            counter.place.put(counter.start)
        yield
        for counter in counters:
            counter.record()
    finally:
        for counter, value in zip(counters, own, strict=True):
            counter.place.put(value)
