"""Launches gemv.cu, in the variant that suits the tensors."""

import functools
from pathlib import Path

import torch

import kernellab as kl
from kernellab.kernels.cuda_types import CUDA_TYPES

_SOURCE = Path(__file__).with_name("gemv.cu")


@functools.cache
def _kernel(dtype: torch.dtype, is_wide: bool) -> kl.Kernel:
    return kl.Kernel(
        _SOURCE,
        f"gemv<{CUDA_TYPES[dtype]}, {int(is_wide)}>",
        grid="a.size(0)",
        block=128,
        args="a, x, y, a.size(1), a.stride(0), a.stride(1), x.stride(0)",
    )


def gemv(a: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    y = a.new_empty(len(a))
    steps = (a.data_ptr(), x.data_ptr(), a.stride(0) * a.itemsize, len(x) * x.itemsize)
    is_wide = a.stride(1) == x.stride(0) == 1 and not any(step % 16 for step in steps)
    _kernel(a.dtype, is_wide)(a=a, x=x, y=y)
    return y
