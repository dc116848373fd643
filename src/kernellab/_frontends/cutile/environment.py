"""Keeps apart the binaries that one kernel gives under different environment variables."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from kernellab._libraries import cutile as internals

_copies: dict[tuple[int, str], tuple[Any, Any]] = {}
"""Each with its original, whose id must not be used again."""


@contextmanager
def kernels_of_its_own(variables: Mapping[str, str]) -> Iterator[None]:
    """Neither the cache in a kernel object nor the one on disk heeds the environment."""
    environment = repr(sorted(variables.items()))

    def launch(
        real: Callable[..., Any], stream: Any, grid: Any, kernel: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        if (key := (id(kernel), environment)) not in _copies:
            _copies[key] = kernel, internals.copy_of(kernel)
        return real(stream, grid, _copies[key][1], *args, **kwargs)

    with internals.launch.wrapped(launch), internals.cache_dir.patched(None):
        yield
