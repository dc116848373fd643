"""A layer of a mixture of experts: t tokens, sorted by expert, each times its expert's weights.

Expert i has the rows from `starts[i]` to `starts[i + 1]`, which may be none.
"""

import torch
import torch.nn.functional as F

import kernellab as kl
from kernellab.kernels.grouped_gemm import with_cuda
from kernellab.kernels.optional import triton_impl

_ALIGNED = "t * n * k > 0 and k % 8 == 0"
# Experts, and the rows and columns of their weights.
_LAYERS = [
    (128, 1536, 2048),  # Qwen3 30B-A3B: gate and up
    (32, 7168, 2048),  # DeepSeek-V3, over 8 GPUs: down
    (8, 14336, 4096),  # Mixtral 8x7B: up
]


def grouped_gemm(x: torch.Tensor, w: torch.Tensor, starts: torch.Tensor) -> torch.Tensor:
    groups = x.split(starts.diff().tolist())
    return torch.cat([tokens @ weights for tokens, weights in zip(groups, w, strict=True)])


def _by_torch(x: torch.Tensor, w: torch.Tensor, starts: torch.Tensor) -> torch.Tensor:
    if not hasattr(F, "grouped_mm"):
        raise kl.Unsupported("It needs torch 2.10 or later, for torch.nn.functional.grouped_mm.")
    return F.grouped_mm(x, w, offs=starts[1:])


def _bytes(x: torch.Tensor, starts: torch.Tensor, t: int, n: int, k: int) -> int:
    """An expert without tokens has no need of its weights."""
    used = int(starts.diff().count_nonzero())
    return (t * k + used * n * k + t * n) * x.itemsize + starts.nbytes


PROBLEM = kl.Problem(
    grouped_gemm,
    "x:T[t,k] w:T[e,n,k].T starts:i32[e+1] splits t -> T[t,n]",
    flops="2*t*n*k",
    bytes=_bytes,
    cases=[f"t=512,16384 e={e} n={n} k={k} dtype=bf16" for e, n, k in _LAYERS],
    impls={
        "torch": kl.Impl(grouped_gemm),
        "grouped_mm": kl.Impl(
            _by_torch,
            requires=f"{_ALIGNED} and n % 8 == 0 and e < 1024 and layout == 'contiguous' "
            "and dtype in ('f16', 'bf16', 'f32') and (sm == 0 or sm >= 80)",
        ),
        "triton": triton_impl(
            "grouped_gemm",
            "grouped_gemm",
            requires=f"{_ALIGNED} and e <= 1024 and dtype in ('f16', 'bf16') "
            "and (sm == 0 or sm >= 80)",
            expect=[
                kl.has("tensor_cores", when="sm >= 80"),
                kl.has("block_loads", when="sm >= 90"),
                kl.lacks("spills", when="sm == 90"),
            ],
        ),
        "cuda": kl.Impl(
            with_cuda.grouped_gemm,
            requires=f"{_ALIGNED} and n % 8 == 0 and dtype in ('f16', 'bf16') and sm == 90",
            tune=with_cuda.SPACE,
            expect=[kl.has("tensor_cores"), kl.has("block_loads"), kl.lacks("spills")],
        ),
    },
    baseline="grouped_mm",
)
