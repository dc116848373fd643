"""The shapes and inputs of the rows of benchmarks/kernels.py that are drawn from a seed.

`shrink` divides the sizes, so that a CPU can run them.
"""

import dataclasses
import math
import random

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from kernellab.kernels import grouped_gemm, paged_attention

# Query and KV heads: Llama 3.1 8B and 70B, Qwen2.5 7B, Qwen3 235B-A22B.
HEADS = [(32, 8), (64, 8), (28, 4), (64, 4)]
# n and k: the attention and MLP of Llama 3.1 8B and 70B, and of DeepSeek-V3.
LAYERS = [
    *[(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336), (10240, 8192), (8192, 8192)],
    *[(24576, 1536), (32768, 512), (7168, 16384), (4096, 7168), (7168, 2048)],
]
# n and k of an expert: Mixtral 8x7B, DeepSeek-V3, Qwen3 30B-A3B and 235B-A22B.
EXPERTS = [
    *[(14336, 4096), (4096, 14336), (4096, 7168), (7168, 2048)],
    *[(1536, 2048), (2048, 768), (3072, 4096), (4096, 1536)],
]
PAGE, HEAD = 16, 128
LEAST_CACHE_BYTES, MOST_CACHE_BYTES = 2**28, 2**30
# With more, the check in float64 would not fit in 80 GB.
MOST_WEIGHTS, MOST_RESULTS = 2**29, 2**28


def between(draws: random.Random, low: int, high: int, step: int = 1) -> int:
    """Each octave is as likely as any other."""
    return round(math.exp(draws.uniform(math.log(low), math.log(high))) / step) * step


def shrunk(size: int, shrink: int, step: int = 1) -> int:
    return -(-size // (shrink * step)) * step


def gemm(draws: random.Random, shrink: int) -> dict[str, int]:
    m, n, k = between(draws, 16, 8192, 16), *(between(draws, 512, 16384, 128) for _ in range(2))
    return {"m": shrunk(m, shrink), "n": shrunk(n, shrink, 8), "k": shrunk(k, shrink, 8)}


def scaled(draws: random.Random, shrink: int) -> dict[str, int]:
    m, (n, k) = between(draws, 128, 8192, 16), draws.choice(LAYERS)
    return {"m": shrunk(m, shrink, 4), "n": shrunk(n, shrink, 128), "k": shrunk(k, shrink, 128)}


def grouped(draws: random.Random, shrink: int) -> dict[str, int]:
    e = 2 ** draws.randint(3, 7)
    while True:
        t, (n, k) = e * between(draws, 16, 2048), draws.choice(EXPERTS)
        if e * n * k <= MOST_WEIGHTS and t * max(n, k) <= MOST_RESULTS:
            sizes = {"t": shrunk(t, shrink), "n": shrunk(n, shrink, 8), "k": shrunk(k, shrink, 8)}
            return {**sizes, "e": shrunk(e, math.isqrt(shrink))}


def paged(draws: random.Random, shrink: int) -> dict[str, int]:
    b = between(draws, 1, 256)
    while True:
        length, (h, hk) = between(draws, 1024, 65536, 1024), draws.choice(HEADS)
        if LEAST_CACHE_BYTES <= 4 * b * length * hk * HEAD <= MOST_CACHE_BYTES:
            b, m = shrunk(b, shrink), shrunk(length // PAGE, shrink)
            return {"b": b, "h": h, "hk": hk, "d": HEAD, "s": PAGE, "m": m, "p": b * m}


def with_room(case: dict[str, int]) -> dict[str, int]:
    """For ragged lengths with the same sum: a table twice as wide, and a page more for each."""
    return {**case, "m": 2 * case["m"], "p": case["p"] + case["b"]}


def ragged_inputs(b, m, s, p, device):
    """Pairs of lengths lie anywhere from 1 to twice the mean. Unused entries of the table are 0."""
    mean = m * s // 2
    offsets = torch.randint(mean, (b // 2,))
    lens = (mean + torch.cat([offsets, -offsets, torch.zeros(b % 2)]).int())[torch.randperm(b)]
    is_used = torch.arange(m) * s < lens[:, None]
    table = torch.zeros(b, m, dtype=torch.int32)
    table[is_used] = torch.randperm(p, dtype=torch.int32)[: is_used.sum()]
    return {"table": table.to(device), "lens": lens.to(device)}


def equal_inputs(b, m, s, hk, d, dtype, device):
    """The same cache twice: in shuffled pages, and dense, as cuDNN reads it fastest."""
    k, v = (torch.randn(b * m, s, hk, d, dtype=dtype, device=device) for _ in range(2))
    table = torch.randperm(b * m, dtype=torch.int32, device=device).view(b, m)
    dense_k, dense_v = (pool[table].flatten(1, 2).transpose(1, 2).contiguous() for pool in (k, v))
    lens = torch.full((b,), m * s, dtype=torch.int32, device=device)
    return {"k": k, "v": v, "table": table, "lens": lens, "dense_k": dense_k, "dense_v": dense_v}


def on_pages(attend):
    def call(q, k, v, table, lens, dense_k, dense_v, scale):
        return attend(q, k, v, table, lens, scale)

    return call


def on_the_dense_cache(q, k, v, table, lens, dense_k, dense_v, scale):
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION if q.is_cuda else SDPBackend.MATH):
        query = q[:, :, None]
        out = scaled_dot_product_attention(query, dense_k, dense_v, scale=scale, enable_gqa=True)
    return out[:, :, 0]


def even_loads(t, e):
    return {"starts": (torch.arange(e + 1) * t // e).int()}


def skewed_loads(t, e):
    """By Zipf's law, and an eighth of the experts get nothing."""
    shares = 1 / torch.arange(1, e + 1, dtype=torch.float64)
    shares[e - e // 8 :] = 0
    sums = torch.nn.functional.pad(shares[torch.randperm(e)].cumsum(0), (1, 0))
    return {"starts": (sums / sums[-1] * t).round().int()}


_PAGED = paged_attention.PROBLEM
RAGGED = dataclasses.replace(
    _PAGED, signature=_PAGED.signature.replace(" unique overall", ""), inputs=ragged_inputs
)
EQUAL = dataclasses.replace(
    _PAGED,
    reference=on_pages(_PAGED.reference),
    signature=_PAGED.signature.replace(
        "scale:", "dense_k:T[b,hk,m*s,d] dense_v:T[b,hk,m*s,d] scale:"
    ),
    inputs=equal_inputs,
    impls={
        **{name: on_pages(_PAGED.impls[name]) for name in ("triton", "cuda")},
        "cudnn": on_the_dense_cache,
    },
    baseline="cudnn",
    name="paged_attention",
)
EVEN = dataclasses.replace(grouped_gemm.PROBLEM, inputs=even_loads)
SKEWED = dataclasses.replace(grouped_gemm.PROBLEM, inputs=skewed_loads)
