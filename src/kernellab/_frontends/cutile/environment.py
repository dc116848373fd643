"""Keeps apart the binaries that one kernel gives under different environment variables."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from kernellab._frontends.cutile.launch_names import StandIn, take_over
from kernellab._libraries import cutile as internals
from kernellab._libraries import wrapped
from kernellab._model.errors import Unsupported

_copies: dict[tuple[int, str], tuple[Any, Any]] = {}
"""Each with its original, whose id must not be used again."""


@contextmanager
def kernels_of_its_own(variables: Mapping[str, str]) -> Iterator[None]:
    """Neither the cache in a kernel object nor the one on disk heeds the environment."""
    if place := take_over():
        raise Unsupported(
            f"{place} holds cuTile's `launch` where the lab cannot reach it, so `env` would have "
            "no effect on its kernels. Call `ct.launch` there."
        )
    environment = repr(sorted(variables.items()))

    def launch(
        real: Callable[..., Any], stream: Any, grid: Any, kernel: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        if (key := (id(kernel), environment)) not in _copies:
            _copies[key] = kernel, internals.copy_of(kernel)
        return real(stream, grid, _copies[key][1], *args, **kwargs)

    with launches_wrapped(launch), internals.cache_dir.patched(None):
        yield


@contextmanager
def launches_wrapped(around: Callable[..., Any]) -> Iterator[None]:
    """By whichever name they are made. `ct.launch` may be something else, as on a fake GPU."""
    stand_in, public = internals.native_launch.get(), internals.launch.get()
    with ExitStack() as stack:
        if isinstance(stand_in, StandIn):
            stack.enter_context(wrapped(stand_in, "launch", around))
        if not isinstance(public, StandIn):
            stack.enter_context(internals.launch.wrapped(around))
        yield
