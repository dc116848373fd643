"""The matrix product: the kernel that is bound by the tensor cores."""

import torch

import kernellab as kl
from kernellab.kernels.gemm import with_cublas, with_cuda
from kernellab.kernels.optional import triton_impl

_FLOATS = "dtype in ('f16', 'bf16', 'tf32', 'f32', 'f64')"
_NARROW = "dtype in ('f16', 'bf16', 'tf32')"
_NOT_EMPTY = "m * n * k > 0"
_SUITS_TMA = "sm == 90 and layout == 'contiguous' and n % 4 + k % 4 == 0"
_TILES = [(128, 128, 64), (128, 128, 32), (64, 128, 64), (128, 64, 64), (64, 64, 64)]


def _with_cutile(
    a: torch.Tensor, b: torch.Tensor, *, tile: tuple[int, int, int] | None = None
) -> torch.Tensor:
    from kernellab.kernels.gemm import with_cutile  # cuTile is an extra.

    return with_cutile.matmul(a, b, tile=tile)


_ON_TENSOR_CORES = kl.has("tensor_cores", when="dtype != 'f32' and sm >= 80")
_BY_TMA = kl.has(
    "block_loads",
    when="sm == 90 and dtype in ('f16', 'bf16') and layout == 'contiguous' and n % 8 + k % 8 == 0",
)

IMPLS = {
    "torch": kl.Impl(torch.matmul),
    "cublas": kl.Impl(
        with_cublas.matmul, requires=f"device == 'cuda' and {_FLOATS} and {_NOT_EMPTY}"
    ),
    "triton": triton_impl(
        "gemm",
        "matmul",
        # Triton does not use the tensor cores of sm_75, and these tiles spill 11 KB there.
        requires=f"{_NOT_EMPTY} and (dtype == 'f32' or {_NARROW} and (sm == 0 or sm >= 80))",
        expect=[_ON_TENSOR_CORES, _BY_TMA],
    ),
    "cutile": kl.Impl(
        _with_cutile,
        requires=f"min(m, n) > 1 and k > 0 and sm >= 80 and (dtype == 'f32' or {_NARROW})",
        tune={"tile": _TILES},
        expect=_ON_TENSOR_CORES,
    ),
    "cuda": kl.Impl(
        with_cuda.matmul,
        requires=f"{_NOT_EMPTY} and sm >= 80 and {_NARROW} and (dtype != 'tf32' or {_SUITS_TMA})",
        tune=with_cuda.SPACE,
        expect=[_ON_TENSOR_CORES, _BY_TMA],
    ),
}

PROBLEM = kl.Problem(
    torch.matmul,
    "a:T[m,k] b:T[k,n] -> T[m,n]",
    name="gemm",
    flops="2*m*n*k",
    cases={"m=n=k": [1024, 2048, 4096, 8192], "dtype": "f16"},
    impls=IMPLS,
    baseline="cublas",
)
