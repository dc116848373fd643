"""Running a suite's own generator, also with other distributions.

Only its random draws are changed, so a triangular matrix or a row of probabilities stays one.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

from kernellab._check.buffers import POISONS
from kernellab._check.inputs import LARGE, SMALL, Distribution
from kernellab._runtimes.fake_cuda import cpu_as_cuda

OWN = Distribution("the suite's own", "own")
OUTSIDE = [
    Distribution("normal"),
    Distribution("negative", "negative"),
    Distribution("large", scale=LARGE),
    Distribution("small", scale=SMALL),
]
UNWRITTEN = POISONS[0]

_EMPTY = {torch.empty, torch.empty_like, torch.empty_strided, torch.Tensor.new_empty}
_RANDOM = {torch.rand, torch.rand_like, torch.randn, torch.randn_like}
_IN_PLACE = {torch.Tensor.normal_, torch.Tensor.uniform_}


class Drawing(TorchFunctionMode):
    def __init__(self, distribution: Distribution) -> None:
        super().__init__()
        self._distribution = distribution

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        made = func(*args, **(kwargs or {}))
        # Any other range than the default was chosen for a reason.
        is_unit = (
            func in _IN_PLACE and args[1:] in ((), (0, 1)) and {*(kwargs or ())} <= {"generator"}
        )
        if func in _EMPTY:
            made.untyped_storage().fill_(UNWRITTEN)
        elif (func in _RANDOM or is_unit) and self._distribution is not OWN and made.numel() > 1:
            if self._distribution.kind == "negative":
                return made.uniform_(-1, 0)
            return made.normal_(0, self._distribution.scale)
        return made


@contextmanager
def with_cuda_as(device: torch.device) -> Iterator[None]:
    """Lets a generator that names CUDA run on the CPU."""
    if device.type == "cuda":
        yield
        return
    generator = torch.Generator

    class OnCpu(type):
        def __call__(cls, device: object = None) -> torch.Generator:
            return generator()

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, generator)

    with cpu_as_cuda(), mock.patch.object(torch, "Generator", OnCpu("Generator", (), {})):
        yield
