"""The kernels of today's models, each stated by its signature alone, right and with a bug."""

from functools import partial
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import kernellab as kl


def paged_attention(q, k, v, table, lens, scale):
    rows = []
    for query, blocks, length in zip(q, table.long(), lens.tolist(), strict=True):
        blocks = blocks[: -(-length // k.size(1))]
        keys, values = (
            pool.float()[blocks].flatten(0, 1)[:length].repeat_interleave(q.size(1) // k.size(2), 1)
            for pool in (k, v)
        )
        weights = (torch.einsum("hd,nhd->hn", query.float(), keys) * scale).softmax(-1)
        rows.append(torch.einsum("hn,nhd->hd", weights, values))
    return torch.stack(rows).to(q.dtype)


def masked_paged_attention(q, k, v, table, lens, scale, bug=False):
    keys, values = (pool[table.long()].flatten(1, 2).float() for pool in (k, v))
    scores = torch.einsum("bkgd,bnkd->bkgn", q.float().unflatten(1, (k.size(2), -1)), keys) * scale
    ends = -(-lens // k.size(1)) * k.size(1) if bug else lens  # It reads its last block whole.
    is_past = torch.arange(keys.size(1), device=q.device) >= ends[:, None, None, None]
    weights = scores.masked_fill(is_past, -torch.inf).softmax(-1)
    return torch.einsum("bkgn,bnkd->bkgd", weights, values).flatten(1, 2).to(q.dtype)


def varlen_attention(q, k, v, starts):
    parts = (t.float().split(starts.diff().tolist()) for t in (q, k, v))
    each = [
        torch.einsum("hqk,khd->qhd", (torch.einsum("qhd,khd->hqk", a, b) / 4).softmax(-1), c)
        for a, b, c in zip(*parts, strict=True)
    ]
    return torch.cat(each).to(q.dtype)


def block_diagonal_attention(q, k, v, starts, bug=False):
    if bug:  # It stops at the first empty sequence.
        starts = starts.where(F.pad((starts.diff() == 0).cumsum(0), (1, 0)) == 0, len(q))
    places = torch.arange(len(q), device=q.device)
    parts = (places[:, None] >= starts).sum(-1)
    scores = torch.einsum("qhd,khd->hqk", q.float(), k.float()) / 4
    weights = scores.masked_fill(parts[:, None] != parts, -torch.inf).softmax(-1)
    return torch.einsum("hqk,khd->qhd", weights, v.float()).to(q.dtype)


def moe(x, up, down, experts, gates):
    hidden = F.silu(torch.einsum("td,tkfd->tkf", x.float(), up[experts].float()))
    return torch.einsum("tkf,tkdf,tk->td", hidden, down[experts].float(), gates).to(x.dtype)


def grouped_moe(x, up, down, experts, gates, bug=False):
    out = torch.zeros_like(x, dtype=torch.float32)
    for expert in range(len(up)):
        tokens, turns = (experts == expert).nonzero()[: 30 if bug else None].unbind(1)  # Capacity.
        hidden = F.silu(x[tokens].float() @ up[expert].float().T)
        out[tokens] += hidden @ down[expert].float().T * gates[tokens, turns, None]
    return out.to(x.dtype)


def write_cache(new, cache, slots):
    cache.flatten(0, 1)[slots[slots >= 0]] = new[slots >= 0]


def write_cache_backwards(new, cache, slots, bug=False):
    for row, slot in reversed([*zip(new, slots.tolist(), strict=True)]):
        if slot >= 0 or bug:
            cache[divmod(slot, cache.size(1))] = row


def cross_entropy(x, y):
    return F.cross_entropy(x.float(), y, reduction="sum") / (y != -100).sum().clamp_min(1)


def fused_cross_entropy(x, y, bug=False):
    losses = -x.float().log_softmax(-1).gather(1, y.clamp_min(0)[:, None])[:, 0]
    return losses.where(y >= 0, 0).sum() / (len(y) if bug else (y >= 0).sum().clamp_min(1))


def fp8_gemm(a, b, sa, sb):
    a = a.float() * sa.repeat_interleave(128, 1)
    b = b.float() * sb.repeat_interleave(128, 0)[: len(b)].repeat_interleave(128, 1)
    return (a @ b.T).bfloat16()


def blockwise_fp8_gemm(a, b, sa, sb, bug=False):
    columns = torch.arange(len(b), device=a.device) // 128 * (not bug)
    parts = zip(a.float().split(128, 1), b.float().split(128, 1), sa.T, sb.T, strict=True)
    return sum(x @ y.T * sx[:, None] * sy[columns] for x, y, sx, sy in parts).bfloat16()


def fp4(packed):
    codes = packed.view(torch.uint8).long()
    codes = torch.stack([codes & 15, codes >> 4], -1).flatten(-2)
    sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device=packed.device)
    return torch.cat([sizes, -sizes])[codes]


def e8m0(scales):
    return (scales.view(torch.uint8).float() - 127).exp2()


def mxfp4_gemm(a, b, sa, sb):
    a, b = (fp4(x) * e8m0(s).repeat_interleave(32, 1) for x, s in ((a, sa), (b, sb)))
    return (a @ b.T).bfloat16()


def blockwise_mxfp4_gemm(a, b, sa, sb, bug=False):
    a, b = (fp4(x).unflatten(1, (-1, 32)) for x in (a, b))
    a = a.where(a.abs() > 0.5, 0) if bug else a  # It flushes the subnormal to zero.
    return (torch.einsum("mgk,ngk->mng", a, b) * e8m0(sa)[:, None] * e8m0(sb)).sum(-1).bfloat16()


PAGED = kl.Problem(
    paged_attention,
    """q:T[b,h,d] k:T[p,s,hk,d] v:T[p,s,hk,d] table:i32[b,m] in 0..p unique overall
       lens:i32[b] in 1..m*s+1 scale:float=1/sqrt(d) -> T[b,h,d]""",
    requires="h % hk == 0",
    cases="b=4 h=4 d=16 p=40 s=4 hk=2 m=3 T=f16",
)
KERNELS = {
    "paged decode attention": (PAGED, masked_paged_attention, "normal"),
    "varlen attention": (
        kl.Problem(
            varlen_attention,
            "q:T[t,h,d] k:T[t,h,d] v:T[t,h,d] starts:i32[b+1] splits t -> T[t,h,d]",
            cases="t=37 h=2 d=16 b=5 T=bf16",
        ),
        block_diagonal_attention,
        "empty parts",
    ),
    "moe": (
        kl.Problem(
            moe,
            """x:T[t,d] up:T[e,f,d] down:T[e,d,f] experts:i64[t,k] in 0..e unique
               gates:f32[t,k] in 0..1 -> T[t,d]""",
            cases="t=40 d=16 e=8 f=8 k=2 T=bf16",
        ),
        grouped_moe,
        "consecutive indices",
    ),
    "kv-cache scatter": (
        kl.Problem(
            write_cache,
            "new:T[t,h,d] cache:T[p,s,h,d] slots:i64[t] in 0..p*s unique or -1 -> ()",
            mutates="cache",
            cases="t=20 h=2 d=8 p=7 s=4 T=bf16",
        ),
        write_cache_backwards,
        "normal",
    ),
    "cross entropy": (
        kl.Problem(
            cross_entropy, "x:T[m,v] y:i64[m] in 0..v or -100 -> f32[]", cases="m=33 v=50 T=f32"
        ),
        fused_cross_entropy,
        "normal",
    ),
    "block-scaled fp8": (
        kl.Problem(
            fp8_gemm,
            """a:f8e4m3[m,k] b:f8e4m3[n,k] sa:f32[m,k//128] in 0.25..4
               sb:f32[cdiv(n,128),k//128] in 0.25..4 -> bf16[m,n]""",
            cases="m=5 n=130 k=256",
        ),
        blockwise_fp8_gemm,
        "columns 128 to 129",
    ),
    "mxfp4": (
        kl.Problem(
            mxfp4_gemm,
            "a:f4x2[m,k//2] b:f4x2[n,k//2] sa:e8m0[m,k//32] sb:e8m0[n,k//32] -> bf16[m,n]",
            cases="m=9 n=17 k=96",
        ),
        blockwise_mxfp4_gemm,
        "normal",
    ),
}


@pytest.mark.parametrize("name", KERNELS)
def test_a_right_kernel_passes_and_a_planted_bug_fails(name, verdicts):
    problem, kernel, words = KERNELS[name]
    right, wrong = verdicts(problem, problem.cases, kernel, partial(kernel, bug=True))
    assert right == "right"
    assert wrong.startswith("wrong")
    assert words in wrong
    assert "; if they" not in wrong


def test_the_docs_show_these_signatures():
    page = (Path(__file__).parents[2] / "docs/problems.md").read_text()
    signatures = [" ".join(problem.signature.split()) for problem, *_ in KERNELS.values()]
    assert [signature for signature in signatures if f"`{signature}`" not in page] == []


def test_a_paged_gather_counts_the_blocks_that_it_touches(device):
    runs = kl.check(PAGED, masked_paged_attention, cases="p=400", device=device).runs
    others, block = 2 * 512 + 48 + 16, 2 * 4 * 2 * 16 * 2
    assert [run.verdict for run in runs] == ["right"]
    assert others + 4 * block <= runs[0].bytes < others + 12 * block
