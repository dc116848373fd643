"""Launches gemm.cu, in the variant that suits the tensors."""

import functools
from pathlib import Path

import torch

import kernellab as kl

_SOURCE = Path(__file__).with_name("gemm.cu")
_TYPES = {torch.float16: "__half", torch.bfloat16: "__nv_bfloat16"}


@functools.cache
def _kernel(dtype: torch.dtype, is_wide: bool) -> kl.Kernel:
    return kl.Kernel(
        _SOURCE,
        f"gemm<{_TYPES[dtype]}, {int(is_wide)}>",
        grid="cdiv(m, 128) * cdiv(n, 128)",
        block=128,
        shared_bytes="3 * (128 * 64 + 64 * 128) * 2",
        args="a, b, c, m, n, k, a.stride(0), a.stride(1), b.stride(0), b.stride(1)",
    )


def _has_wide_rows(x: torch.Tensor) -> bool:
    return x.stride(1) == 1 and x.stride(0) % 8 == x.shape[1] % 8 == x.data_ptr() % 16 == 0


def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    _kernel(a.dtype, _has_wide_rows(a) and _has_wide_rows(b))(a=a, b=b, c=c, m=m, n=n, k=k)
    return c
