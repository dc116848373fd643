"""A matrix times a vector: each element of the matrix is used once, so memory bounds it."""

import torch

import kernellab as kl
from kernellab.kernels.gemv import with_cublas, with_cuda
from kernellab.kernels.optional import triton_impl

_SUPPORTED = "dtype in ('f16', 'bf16', 'tf32', 'f32') and m > 0"
_WIDE_LOADS = kl.has(
    r"LDG\.E.*\.128",
    stage="sass",
    when="sm > 0 and layout == 'contiguous' and k % 16 == 0 and k >= 1024",
)

PROBLEM = kl.Problem(
    torch.mv,
    "a:T[m,k] x:T[k] -> T[m]",
    name="gemv",
    flops="2*m*k",
    cases={"m=k": [1024, 4096, 16384]},
    impls={
        "torch": kl.Impl(torch.mv),
        "cublas": kl.Impl(
            with_cublas.gemv, requires="device == 'cuda' and dtype == 'f32' and m > 0"
        ),
        "triton": triton_impl("gemv", "gemv", requires=_SUPPORTED, expect=_WIDE_LOADS),
        "cuda": kl.Impl(with_cuda.gemv, requires=f"sm > 0 and {_SUPPORTED}", expect=_WIDE_LOADS),
    },
    baseline="cublas",
)
