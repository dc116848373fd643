"""Stands in for a card before torch and every language at once."""

from collections.abc import Iterator
from contextlib import contextmanager

from kernellab._frontends.cutile import standin as cutile
from kernellab._frontends.triton import standin as triton
from kernellab._model.binary import Target
from kernellab._runtimes.standin import hollow_card


@contextmanager
def standing_in(target: Target) -> Iterator[None]:
    """Inside, a launch compiles its kernel and goes to the current Recording."""
    with triton.standing_in(target), cutile.standing_in(target), hollow_card(target):
        yield
