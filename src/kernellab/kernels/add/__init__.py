"""Adding two vectors: the simplest kernel that is bound by memory."""

import torch

import kernellab as kl
from kernellab.kernels.add import with_cublas, with_cuda
from kernellab.kernels.optional import triton_impl

_FLOATS = "dtype in ('f16', 'bf16', 'tf32', 'f32', 'f64')"


def _with_cutile(a: torch.Tensor, b: torch.Tensor, *, tile: int = 1024) -> torch.Tensor:
    from kernellab.kernels.add import with_cutile  # cuTile is an extra.

    return with_cutile.add(a, b, tile=tile)


_WIDE_LOADS = kl.has(
    r"LDG\.E.*\.128", stage="sass", when="sm > 0 and layout == 'contiguous' and n % 16 == 0"
)

PROBLEM = kl.Problem(
    torch.add,
    "a:T[n] b:T[n] -> T[n]",
    name="add",
    flops="n",
    cases={"n": [2**10, 2**20, 2**26]},
    impls={
        "torch": kl.Impl(torch.add),
        "cublas": kl.Impl(with_cublas.add, requires="device == 'cuda' and dtype in ('f32', 'f64')"),
        "triton": triton_impl("add", "add", expect=_WIDE_LOADS),
        "cutile": kl.Impl(
            _with_cutile, requires="sm >= 80", tune={"tile": [512, 1024, 2048, 4096]}
        ),
        "cuda": kl.Impl(with_cuda.add, requires=f"sm > 0 and {_FLOATS}", expect=_WIDE_LOADS),
    },
    baseline="torch",
)
