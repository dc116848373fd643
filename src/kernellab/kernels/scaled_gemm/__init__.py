"""The matrix product of fp8 operands, with f32 scales.

With `blocks`, a has a scale for each 1×128 elements and b for each 128×128, as in DeepSeek-V3.
Without, a has one for each row and b for each column. All lie in memory as cuBLAS wants them.
"""

import torch
import torch.nn.functional as F

import kernellab as kl
from kernellab.kernels.optional import triton_impl
from kernellab.kernels.scaled_gemm import with_cuda

_BLOCK = 128
_ALIGNED = "m * n * k > 0 and k % 16 == 0"
# Rows and columns of the weights.
_LAYERS = [
    (4096, 14336),  # Llama 3.1 8B: down
    (24576, 1536),  # DeepSeek-V3: the queries' up-projection
    (7168, 16384),  # DeepSeek-V3: attention's output
]


def scaled_gemm(
    a: torch.Tensor, b: torch.Tensor, sa: torch.Tensor, sb: torch.Tensor, blocks: bool
) -> torch.Tensor:
    if blocks:
        k, n = b.shape
        sa = sa.repeat_interleave(_BLOCK, 1)[:, :k]
        sb = sb.repeat_interleave(_BLOCK, 1)[:, :n].repeat_interleave(_BLOCK, 0)[:k]
    return ((a.float() * sa) @ (b.float() * sb)).bfloat16()


def _by_torch(
    a: torch.Tensor, b: torch.Tensor, sa: torch.Tensor, sb: torch.Tensor, blocks: bool
) -> torch.Tensor:
    if not hasattr(F, "scaled_mm"):
        raise kl.Unsupported("It needs torch 2.10 or later, for torch.nn.functional.scaled_mm.")
    kinds = F.ScalingType
    if not blocks:  # torch checks even the stride of an axis of length 1.
        sa, sb = sa.flatten()[:, None], sb.flatten()[None]
        return F.scaled_mm(a, b, sa, kinds.RowWise, sb, kinds.RowWise)
    if spare := -len(sb) % 4:  # cuBLAS wants each column of sb aligned to 16 bytes.
        sb = F.pad(sb.T, (0, spare)).T
    return F.scaled_mm(a, b, sa, kinds.BlockWise1x128, sb, kinds.BlockWise128x128)


PROBLEM = kl.Problem(
    scaled_gemm,
    "a:f8e4m3[m,k] b:f8e4m3[n,k].T "
    "sa:f32[cdiv(k,128) if blocks else 1,m].T in 0.25..4 "
    "sb:f32[cdiv(n,128) if blocks else n,cdiv(k,128) if blocks else 1].T in 0.25..4 "
    "blocks:bool=True -> bf16[m,n]",
    flops="2*m*n*k",
    cases=[f"m=128,4096 n={n} k={k} blocks=False,True" for n, k in _LAYERS],
    impls={
        "torch": kl.Impl(scaled_gemm),
        "scaled_mm": kl.Impl(
            _by_torch,
            requires=f"{_ALIGNED} and n % 16 == 0 and layout == 'contiguous' and "
            "(sm == 90 and m % 4 + n % 128 + k % 128 == 0 if blocks else sm >= 89)",
        ),
        "triton": triton_impl(
            "scaled_gemm",
            "scaled_gemm",
            requires=f"{_ALIGNED} and n % 8 == 0 and (device == 'cpu' or sm >= 89)",
            expect=[
                kl.has("tensor_cores"),
                kl.has("QGMMA", stage="sass", when="sm == 90"),
                kl.has("block_loads", when="sm >= 90"),
                # Elsewhere, a tile of two halves may be a few registers short.
                kl.lacks("spills", when="sm == 90 and not blocks and m % 16 + n % 16 == 0"),
            ],
        ),
        "cuda": kl.Impl(
            with_cuda.scaled_gemm,
            requires=f"{_ALIGNED} and n % 8 == 0 and sm == 90",
            tune=with_cuda.SPACE,
            expect=[kl.has("QGMMA", stage="sass"), kl.has("block_loads"), kl.lacks("spills")],
        ),
    },
    baseline="scaled_mm",
)
