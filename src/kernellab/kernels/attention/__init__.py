"""The forward pass of attention, full or causal."""

import functools

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import kernellab as kl
from kernellab.kernels.attention import with_cuda
from kernellab.kernels.optional import triton_impl

_MOST_SCORES = 2**27
_FUSED = "dtype in ('f16', 'bf16') and layout == 'contiguous' and d % 8 == 0 and b > 0"
_ON_TENSOR_CORES = kl.has("tensor_cores", when="sm >= 80")


def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    """A NaN reaches only the queries that see it. In torch, that depends on a backend's tiles."""
    if not causal:
        return _in_groups(q, k, v, causal)
    in_keys, in_values = k.isnan().any(-1, keepdim=True), v.isnan()
    out = _in_groups(q, k.masked_fill(in_keys, 0), v.masked_fill(in_values, 0), causal)
    return out.masked_fill((in_keys | in_values).cumsum(2, dtype=torch.int32) > 0, torch.nan)


def _in_groups(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    """A few heads at a time, since in float64 torch holds all their scores."""
    heads = max(1, _MOST_SCORES // max(q.shape[2], 1) ** 2)
    groups = zip(*(x.flatten(0, 1)[None].split(heads, 1) for x in (q, k, v)), strict=True)
    parts = [scaled_dot_product_attention(q, k, v, is_causal=causal) for q, k, v in groups]
    return torch.cat(parts, 1).view(q.shape)


def _by(
    backend: SDPBackend | None, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool
) -> torch.Tensor:
    if backend is None:
        return scaled_dot_product_attention(q, k, v, is_causal=causal)
    with sdpa_kernel(backend):
        return scaled_dot_product_attention(q, k, v, is_causal=causal)


PROBLEM = kl.Problem(
    attention,
    "q:T[b,h,s,d] k:T[b,h,s,d] v:T[b,h,s,d] causal:bool=False -> T[b,h,s,d]",
    flops="(2 if causal else 4) * b*h*s*s*d",
    cases={"b": 2, "h": 16, "s": [1024, 4096], "d": 128, "causal": [False, True], "dtype": "f16"},
    impls={
        "torch": kl.Impl(functools.partial(_by, None)),
        "flash": kl.Impl(
            functools.partial(_by, SDPBackend.FLASH_ATTENTION),
            requires=f"sm >= 80 and {_FUSED} and d <= 256",
        ),
        "cudnn": kl.Impl(
            functools.partial(_by, SDPBackend.CUDNN_ATTENTION),
            requires=f"sm >= 80 and {_FUSED} and d <= 128 and s > 1",
        ),
        "triton": triton_impl(
            "attention",
            "attention",
            requires=f"(sm == 0 or sm >= 80) and {_FUSED} and d <= 128",  # It spills on sm_75.
            expect=[_ON_TENSOR_CORES, kl.has("block_loads", when="sm >= 90")],
        ),
        "cuda": kl.Impl(
            with_cuda.attention,
            requires=f"sm >= 80 and {_FUSED} and d <= 128",
            expect=[_ON_TENSOR_CORES, kl.has("block_loads", when="sm == 90"), kl.lacks("spills")],
        ),
    },
    baseline="flash",
)
