"""Records the binaries of a call on a real GPU, in every language at once."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from kernellab._binaries.launch_log import LaunchLog, recording
from kernellab._frontends.cutile import fake_driver as cutile
from kernellab._frontends.triton.fake_driver import binary_of
from kernellab._libraries.triton import launch_metadata
from kernellab._model.binary import Target


@contextmanager
def tracing_binaries(target: Target) -> Iterator[LaunchLog]:
    """Only Triton's kernels still run, so the call's results mean nothing."""
    launched: dict[int, tuple[Any, Any]] = {}

    # Triton asks for this before each launch, however the kernel was reached.
    def trace(describe: Callable[..., Any], kernel: Any, grid: Any, *rest: Any) -> Any:
        launched.setdefault(id(kernel), (kernel, grid))
        return describe(kernel, grid, *rest)

    with (
        recording(target) as log,
        cutile.fake_gpu(target) if "cuda.tile" in sys.modules else nullcontext(),
        launch_metadata.wrapped(trace) if launch_metadata.is_loaded else nullcontext(),
    ):
        yield log
        for kernel, grid in launched.values():
            x, y, z = map(int, [*grid, 1, 1][:3])
            log.add(binary_of(kernel, (x, y, z), log))
