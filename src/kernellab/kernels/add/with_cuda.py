"""Launches add.cu, in the variant that suits the tensors."""

import functools
from pathlib import Path

import torch

import kernellab as kl
from kernellab.kernels.cuda_types import CUDA_TYPES

_SOURCE = Path(__file__).with_name("add.cu")


@functools.cache
def _kernel(dtype: torch.dtype, is_wide: bool) -> kl.Kernel:
    return kl.Kernel(
        _SOURCE,
        f"add<{CUDA_TYPES[dtype]}, {int(is_wide)}>",
        grid=f"cdiv(n, 256 * {16 // dtype.itemsize})",
        block=256,
    )


def add(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    out = a.new_empty(len(a))
    is_wide = all(x.stride(0) == 1 and x.data_ptr() % 16 == 0 for x in (a, b, out))
    kernel = _kernel(a.dtype, is_wide)
    kernel(a=a, b=b, out=out, n=len(a), stride_a=a.stride(0), stride_b=b.stride(0))
    return out
