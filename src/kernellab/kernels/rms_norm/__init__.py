"""RMS normalisation along rows, with a weight for each column."""

import torch

import kernellab as kl
from kernellab.kernels.optional import triton_impl
from kernellab.kernels.rms_norm import with_cuda

_SUPPORTED = "dtype in ('f16', 'bf16', 'tf32', 'f32') and m > 0"
_ALIGNED = "sm > 0 and layout == 'contiguous' and n % 16 == 0"


def rms_norm(x: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
    return torch.nn.functional.rms_norm(x, weight.shape, weight, eps)


PROBLEM = kl.Problem(
    rms_norm,
    "x:T[m,n] weight:T[n] eps:float=1e-5 -> T[m,n]",
    cases={"m": 8192, "n": [1024, 4096, 8192, 32768], "dtype": "f16"},
    impls={
        "torch": kl.Impl(rms_norm),
        "triton": triton_impl(
            "rms_norm",
            "rms_norm",
            requires=_SUPPORTED,
            expect=[
                kl.has(r"LDG\.E.*\.128", stage="sass", when=_ALIGNED),
                kl.lacks("spills", when=_ALIGNED),
            ],
        ),
        "cuda": kl.Impl(
            with_cuda.rms_norm,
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
