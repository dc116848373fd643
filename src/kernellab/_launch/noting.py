"""Notes the binaries of a call on a real card, in every language at once."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from kernellab._frontends.cutile import standin as cutile
from kernellab._frontends.triton.launches import noting_launches
from kernellab._model.binary import Target
from kernellab._model.recording import Recording, recording


@contextmanager
def noting_binaries(target: Target) -> Iterator[Recording]:
    """Only Triton's kernels still run, so the call's results mean nothing."""
    with_cutile = cutile.standing_in(target) if "cuda.tile" in sys.modules else nullcontext()
    with (
        recording(target) as recorded,
        with_cutile,
        noting_launches(recorded) if "triton" in sys.modules else nullcontext(),
    ):
        yield recorded
