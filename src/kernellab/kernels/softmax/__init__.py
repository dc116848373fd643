"""Softmax along rows: a reduction that is bound by memory, if each row is read only once."""

import torch

import kernellab as kl
from kernellab.kernels.optional import triton_impl
from kernellab.kernels.softmax import with_cuda

_SUPPORTED = "dtype in ('f16', 'bf16', 'tf32', 'f32') and m > 0"
_ALIGNED = "sm > 0 and layout == 'contiguous' and n % 16 == 0"


def softmax(x: torch.Tensor) -> torch.Tensor:
    return torch.softmax(x, -1)


def _with_cutile(x: torch.Tensor) -> torch.Tensor:
    from kernellab.kernels.softmax import with_cutile  # cuTile is an extra.

    return with_cutile.softmax(x)


PROBLEM = kl.Problem(
    softmax,
    "x:T[m,n] -> T[m,n]",
    cases={"m": 8192, "n": [1024, 4096, 8192, 32768], "dtype": "f16"},
    impls={
        "torch": kl.Impl(softmax),
        "triton": triton_impl(
            "softmax",
            "softmax",
            requires=_SUPPORTED,
            expect=[
                kl.has(r"LDG\.E.*\.128", stage="sass", when=_ALIGNED),
                kl.lacks("spills", when=_ALIGNED),
            ],
        ),
        "cutile": kl.Impl(_with_cutile, requires=f"sm >= 80 and {_SUPPORTED}"),
        "cuda": kl.Impl(
            with_cuda.softmax,
            requires=f"sm >= 80 and {_SUPPORTED}",
            tune=with_cuda.SPACE,
            expect=[
                kl.in_order(r"LDGSTS.*\.128", r"STG.*\.128", stage="sass", when=_ALIGNED),
                kl.lacks("spills"),
            ],
        ),
    },
    baseline="torch",
)
