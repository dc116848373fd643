"""One step of decoding, on a paged KV cache: each key is read once, so memory bounds it.

Each of b sequences has one query for each of h heads. Its keys and values lie in pages of s
tokens, which its row of `table` lists in order. Neighbouring query heads share one of hk KV heads.
What lies beyond a sequence's length may be anything, NaN too.
"""

import torch
from torch.nn.functional import scaled_dot_product_attention

import kernellab as kl
from kernellab.kernels.optional import triton_impl
from kernellab.kernels.paged_attention import with_cuda

# Batch, longest sequence, query heads, KV heads.
_MODELS = [
    (64, 4096, 32, 8),  # Llama 3.1 8B
    (256, 1024, 28, 4),  # Qwen2.5 7B
    (16, 16384, 64, 4),  # Qwen3 235B-A22B
    (4, 65536, 64, 8),  # Llama 3.1 70B
]
_PAGE = 16


def paged_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    table: torch.Tensor,
    lens: torch.Tensor,
    scale: float,
) -> torch.Tensor:
    (_, s, hk, _), out = k.shape, q.new_empty(q.shape)
    for row, length in enumerate(lens.tolist()):
        pages = table[row, : -(-length // s)]
        keys, values = (pool[pages].flatten(0, 1)[:length].float() for pool in (k, v))
        scores = q[row].float().unflatten(0, (hk, -1)) @ keys.permute(1, 2, 0)
        out[row] = ((scores * scale).softmax(-1) @ values.transpose(0, 1)).flatten(0, 1)
    return out


def _gathered(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    table: torch.Tensor,
    lens: torch.Tensor,
    scale: float,
) -> torch.Tensor:
    """torch's fused attention needs a dense cache, so this copies one and masks its padding."""
    _, s, hk, _ = k.shape
    tokens = torch.arange(table.shape[1] * s, device=q.device)
    # The last token is the padding, since a mask does not hide a NaN in an unused slot.
    padded = tokens.minimum(lens[:, None] - 1)
    slots = table.gather(1, padded // s).long() * s + padded % s
    keys, values = (pool.flatten(0, 1)[slots].transpose(1, 2) for pool in (k, v))
    seen = (tokens < lens[:, None])[:, None, None]
    groups = q.unflatten(1, (hk, -1)).contiguous()
    out = scaled_dot_product_attention(groups, keys, values, seen, scale=scale)
    return out.flatten(1, 2).contiguous()


def _flops(lens: torch.Tensor, h: int, d: int) -> int:
    return 4 * int(lens.sum()) * h * d


def _bytes(q: torch.Tensor, table: torch.Tensor, lens: torch.Tensor, s: int, hk: int) -> int:
    """Only the tokens that exist count, and the entries of the table that lead to them."""
    tokens, pages = int(lens.sum()), int(((lens + s - 1) // s).sum())
    cache = 2 * tokens * hk * q.shape[2] * q.itemsize
    return cache + 2 * q.nbytes + pages * table.itemsize + lens.nbytes


PROBLEM = kl.Problem(
    paged_attention,
    "q:T[b,h,d] k:T[p,s,hk,d] v:T[p,s,hk,d] table:i32[b,m] in 0..p unique overall "
    "lens:i32[b] in 1..m*s+1 scale:float=1/sqrt(d) -> T[b,h,d]",
    requires="h % hk == 0 and hk <= 128",  # Else the lab would try a thousand heads.
    flops=_flops,
    bytes=_bytes,
    cases=[
        f"b={b} h={h} hk={hk} d=128 s={_PAGE} m={n // _PAGE} p={b * n // _PAGE} dtype=bf16"
        for b, n, h, hk in _MODELS
    ],
    impls={
        "torch": kl.Impl(_gathered),
        "triton": triton_impl(
            "paged_attention",
            "paged_attention",
            requires="(sm == 0 or sm >= 80) and dtype in ('f16', 'bf16') and d <= 256 "
            "and h <= 32 * hk",
            expect=[
                kl.has("tensor_cores", when="sm >= 80"),
                kl.has(
                    r"LDGSTS.*\.128",
                    stage="sass",
                    when="sm >= 80 and layout == 'contiguous' and d % 16 == 0",
                ),
                kl.lacks("spills", when="sm == 90 and layout == 'contiguous' and d % 16 == 0"),
            ],
        ),
        "cuda": kl.Impl(
            with_cuda.paged_attention,
            requires="sm >= 80 and dtype in ('f16', 'bf16') and b * h * d > 0 "
            "and d % 8 == 0 and d <= 128",
            tune=with_cuda.SPACE,
            expect=[
                kl.has("tensor_cores"),
                kl.has(r"LDGSTS.*\.128", stage="sass"),
                kl.lacks("spills"),
            ],
        ),
    },
    baseline="torch",
)
