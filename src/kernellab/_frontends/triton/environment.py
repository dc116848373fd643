"""Keeps apart the binaries that one kernel gives under different environment variables."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from kernellab._toolchains.cache import digest


@contextmanager
def builds_of_its_own(variables: Mapping[str, str]) -> Iterator[None]:
    """For use while `variables` are set.

    A kernel's cache in memory ignores the environment, and the one on disk heeds only the
    variables that Triton knows. So each set of variables gets its own of both.
    """
    jit = sys.modules.get("triton.runtime.jit")
    if jit is None:
        yield
        return
    from triton import knobs

    key, run = digest(sorted(variables.items())), jit.JITFunction.run

    def run_apart(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        apart = vars(kernel).setdefault("_kernellab_caches", {})
        shared = kernel.device_caches
        kernel.device_caches = apart.setdefault(key, defaultdict(kernel.create_binder))
        if "PTXAS_OPTIONS" in variables:  # Triton read it once, as it was imported.
            kwargs.setdefault("ptx_options", variables["PTXAS_OPTIONS"])
        try:
            return run(kernel, *args, **kwargs)
        finally:
            kernel.device_caches = shared

    # So it did with these.
    debug, folder = knobs.runtime.debug, Path(knobs.cache.dir) / f"env-{key}"
    if "TRITON_DEBUG" in variables:
        debug = variables["TRITON_DEBUG"].lower() in ("1", "true", "on", "yes", "y")
    with (
        knobs.cache.scope(),
        mock.patch.object(knobs.runtime, "debug", debug),
        mock.patch.object(jit.JITFunction, "run", run_apart),
    ):
        knobs.cache.dir = str(folder)
        yield
