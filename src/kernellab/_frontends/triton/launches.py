"""Notes which binaries Triton launches on a real GPU, and lets them run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from kernellab._binaries.launch_log import LaunchLog
from kernellab._frontends.triton.fake_driver import binary_of


@contextmanager
def noting_launches(into: LaunchLog) -> Iterator[None]:
    from triton.compiler import CompiledKernel

    # Triton asks for this before each launch, however the kernel was reached.
    describe = CompiledKernel.launch_metadata
    launched: dict[int, tuple[Any, Any]] = {}

    def note(kernel: Any, grid: Any, *rest: Any) -> Any:
        launched.setdefault(id(kernel), (kernel, grid))
        return describe(kernel, grid, *rest)

    with mock.patch.object(CompiledKernel, "launch_metadata", note):
        yield
    for kernel, grid in launched.values():
        x, y, z = map(int, [*grid, 1, 1][:3])
        into.add(binary_of(kernel, (x, y, z), into))
