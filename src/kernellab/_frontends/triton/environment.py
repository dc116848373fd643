"""Keeps apart the binaries that one kernel gives under different environment variables."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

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
    from triton.runtime.autotuner import Autotuner
    from triton.runtime.jit import JITFunction

    key, run = digest(sorted(variables.items())), JITFunction.run
    binaries = _apart("device_caches", key, lambda kernel: defaultdict(kernel.create_binder))
    winners = _apart("cache", key, lambda tuner: {})
    folder = os.path.join(knobs.cache.dir, f"env-{key}")

    def run_with_options(*args: Any, **kwargs: Any) -> Any:
        return run(*args, **{"ptx_options": variables["PTXAS_OPTIONS"], **kwargs})

    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(vars(knobs.cache), dir=folder))
        stack.enter_context(mock.patch.object(JITFunction, "device_caches", binaries, create=True))
        stack.enter_context(mock.patch.object(Autotuner, "cache", winners, create=True))
        if "PTXAS_OPTIONS" in variables:  # Triton made it a default as it was imported.
            stack.enter_context(mock.patch.object(JITFunction, "run", run_with_options))
        # Triton 3.4 reads them anew each time.
        if hasattr(knobs, "refresh_knobs") and any(name in variables for name in _READ_AT_IMPORT):
            for group in (knobs.runtime, knobs.compilation):
                stack.enter_context(mock.patch.dict(vars(group)))
            knobs.refresh_knobs()
        yield


def _apart(name: str, key: str, new: Callable[[Any], object]) -> property:
    """On a class, it hides each instance's own attribute behind one for this environment."""
    hidden = f"{name} under {key}"

    def get(instance: Any) -> object:
        if hidden not in vars(instance):
            vars(instance)[hidden] = new(instance)
        return vars(instance)[hidden]

    return property(get, lambda instance, value: vars(instance).update({name: value}))
