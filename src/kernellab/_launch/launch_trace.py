"""Notes the binaries of a call on a real GPU, in every language at once."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from kernellab._binaries.launch_log import LaunchLog, recording
from kernellab._frontends.cutile import fake_driver as cutile
from kernellab._frontends.triton.launches import noting_launches
from kernellab._model.binary import Target


@contextmanager
def noting_binaries(target: Target) -> Iterator[LaunchLog]:
    """Only Triton's kernels still run, so the call's results mean nothing."""
    with_cutile = cutile.fake_gpu(target) if "cuda.tile" in sys.modules else nullcontext()
    with (
        recording(target) as recorded,
        with_cutile,
        noting_launches(recorded) if "triton" in sys.modules else nullcontext(),
    ):
        yield recorded
