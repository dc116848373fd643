"""Where a language's own autotuner asks which configuration to launch, while the lab chooses."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from kernellab._model.problem import Config

SOURCE = "config"
"""The only key of a configuration that is given as the Python which makes it."""


@dataclass(frozen=True)
class Chooser:
    """
    Attributes:
        choose: From a kernel's name and its configurations to the index of one.
        launches: If not, a kernel with several configurations launches none.
        may_search: Whether a kernel that states no configuration may search for one.
    """

    choose: Callable[[str, list[Config]], int]
    launches: bool = True
    may_search: bool = True


_open: list[Chooser] = []


def current() -> Chooser | None:
    return _open[-1] if _open else None


@contextmanager
def choosing(chooser: Chooser) -> Iterator[None]:
    _open.append(chooser)
    try:
        yield
    finally:
        _open.pop()
