"""Keeps apart the binaries that one kernel gives under different environment variables."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from unittest import mock

from kernellab._libraries import Name
from kernellab._libraries import triton as internals
from kernellab._toolchains.cache import digest
from kernellab._toolchains.packages import is_installed

_READ_AT_IMPORT = ("TRITON_DEBUG", "TRITON_INSTRUMENTATION_MODE")


@contextmanager
def builds_of_its_own(variables: Mapping[str, str]) -> Iterator[None]:
    """For use while `variables` are set.

    A kernel's cache in memory ignores the environment, as does an autotuner's, and the one on
    disk heeds only the variables that Triton knows. So each set of variables gets its own.
    """
    if not is_installed("triton"):
        yield
        return
    from triton import knobs

    key = digest(sorted(variables.items()))
    folder = os.path.join(knobs.cache.dir, f"env-{key}")

    def with_options(run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return run(*args, **{"ptx_options": variables["PTXAS_OPTIONS"], **kwargs})

    with (
        mock.patch.dict(vars(knobs.cache), dir=folder),
        _apart(internals.jit_binaries, key, lambda kernel: defaultdict(kernel.create_binder)),
        _apart(internals.autotuner_winners, key, lambda tuner: {}),
        ExitStack() as stack,
    ):
        if "PTXAS_OPTIONS" in variables:  # Triton made it a default as it was imported.
            stack.enter_context(internals.jit_run.wrapped(with_options))
        # Triton 3.4 reads them anew each time.
        if any(name in variables for name in _READ_AT_IMPORT) and internals.refresh_knobs.exists():
            for group in (knobs.runtime, knobs.compilation):
                stack.enter_context(mock.patch.dict(vars(group)))
            internals.refresh_knobs()
        yield


def _apart(cache: Name, key: str, new: Callable[[Any], object]) -> AbstractContextManager[object]:
    """Inside, each instance's own cache is hidden behind one for this environment."""
    name, hidden = cache.name, f"{cache.name} under {key}"

    def get(instance: Any) -> object:
        if hidden not in vars(instance):
            vars(instance)[hidden] = new(instance)
        return vars(instance)[hidden]

    return cache.patched(property(get, lambda instance, own: vars(instance).update({name: own})))
