"""Flash decoding in Triton. The aim is to read the cache once, with every multiprocessor busy.

- The query heads that share a KV head are the rows of one dot, so their keys are read only once.
  Most of the dot's 16 rows are padding, but the tensor cores have time to spare.
- A few long sequences would leave most of the GPU idle. So the keys are split: a program attends
  to one part, and a second kernel weighs the parts against one another.
- The grid covers the whole table, and a program beyond its sequence's end returns at once. So the
  GPU balances ragged lengths itself, the host never reads them, and a CUDA graph can hold the call.
- A part's length does not depend on the batch, and so neither do a sequence's bits.
- Pages are too small for TMA to pay. Each token's address comes from the table, and Triton
  pipelines both loads: the table's, and then the keys' and values' by `cp.async`.
- Neighbouring programs take the KV heads of the same tokens, which lie together in memory.
"""

import math

import torch
import triton
import triton.language as tl

from kernellab.kernels.triton_gpu import current_gpu

# Bytes of keys in a step, keys in a part, warps, stages. Triton shares the stages between the
# table's load and the cache's, so it takes 5 to keep two steps of keys in shared memory.
Tile = tuple[int, int, int, int]

_HOPPER: Tile = (16384, 512, 4, 5)
_ANY_GPU: Tile = (8192, 512, 4, 5)
_MOST_KEYS = 128
_MOST_PARTS = 256
_MERGED_ELEMENTS = 2048

SPACE = {
    "tile": [
        (step_bytes, part_length, warps, stages)
        for step_bytes, warps, stages in ((16384, 4, 5), (16384, 4, 3), (8192, 4, 5), (8192, 2, 7))
        for part_length in (256, 512, 1024)
    ]
}

# Unlike minus infinity, it can be subtracted from itself.
LOWEST = tl.constexpr(-3e38)


@triton.jit
def part_kernel(
    q, k, v, table, lens, totals, weights, tops, scale, parts, part_length,
    q_strides, k_strides, v_strides, table_strides, lens_stride,
    HK: tl.constexpr, GROUP: tl.constexpr, PAGE: tl.constexpr, D: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, BD: tl.constexpr,
):  # fmt: skip
    """For each head: the highest score, and the sums of the weights and of the weighted values."""
    index = tl.program_id(0)
    kv_head, part = (index % HK).to(tl.int64), index // HK % parts
    sequence = (index // HK // parts).to(tl.int64)
    start = part * part_length
    stop = tl.minimum(start + part_length, tl.load(lens + sequence * lens_stride))
    if start >= stop:
        return
    heads, is_head = kv_head * GROUP + tl.arange(0, BM), tl.arange(0, BM) < GROUP
    columns = tl.arange(0, BD).to(tl.int64)[None, :]
    q += sequence * q_strides[0] + heads[:, None] * q_strides[1] + columns * q_strides[2]
    queries = tl.load(q, is_head[:, None] & (columns < D), 0.0)
    k += kv_head * k_strides[2] + columns * k_strides[3]
    v += kv_head * v_strides[2] + columns * v_strides[3]
    table += sequence * table_strides[0]

    total, weight = tl.zeros((BM, BD), tl.float32), tl.zeros((BM,), tl.float32)
    top = tl.full((BM,), LOWEST, tl.float32)
    for first in range(start, stop, BN):
        exists = first + tl.arange(0, BN) < stop
        tokens = (first + tl.arange(0, BN)).to(tl.uint32)  # Unsigned, it divides by a shift.
        pages = tl.load(table + (tokens // PAGE).to(tl.int64) * table_strides[1], exists, 0)
        pages, slots = pages.to(tl.int64)[:, None], (tokens % PAGE).to(tl.int64)[:, None]
        inside = exists[:, None] & (columns < D)
        keys = tl.load(k + (pages * k_strides[0] + slots * k_strides[1]), inside, 0.0)
        values = tl.load(v + (pages * v_strides[0] + slots * v_strides[1]), inside, 0.0)
        scores = tl.where(exists[None, :], tl.dot(queries, keys.T) * scale, float("-inf"))
        higher = tl.maximum(top, tl.max(scores, 1))
        shares, fade = tl.exp2(scores - higher[:, None]), tl.exp2(top - higher)
        total = tl.dot(shares.to(values.dtype), values, total * fade[:, None])
        weight, top = weight * fade + tl.sum(shares, 1), higher

    rows = (sequence * HK * GROUP + heads) * parts + part
    tl.store(totals + rows[:, None] * D + columns, total, is_head[:, None] & (columns < D))
    tl.store(weights + rows, weight, is_head)
    tl.store(tops + rows, top, is_head)


@triton.jit
def merge_kernel(
    totals, weights, tops, lens, out, count, parts, part_length, lens_stride,
    H: tl.constexpr, D: tl.constexpr, BH: tl.constexpr, BP: tl.constexpr, BD: tl.constexpr,
):  # fmt: skip
    """Some columns of some of the `count` heads, from the parts that were written."""
    heads = (tl.program_id(0) * BH + tl.arange(0, BH)).to(tl.int64)[:, None]
    part, columns = tl.arange(0, BP)[None, :], tl.program_id(1) * BD + tl.arange(0, BD)[None, :]
    lengths = tl.load(lens + heads // H * lens_stride, heads < count, 0)
    rows, is_written = heads * parts + part, part * part_length < lengths
    top = tl.load(tops + rows, is_written, LOWEST)
    weight = tl.load(weights + rows, is_written, 0.0)
    inside = is_written[:, :, None] & (columns < D)[:, None, :]
    total = tl.load(totals + rows[:, :, None] * D + columns[:, None, :], inside, 0.0)
    fade = tl.exp2(top - tl.max(top, 1)[:, None])
    merged = tl.sum(total * fade[:, :, None], 1) / tl.sum(weight * fade, 1)[:, None]
    out += heads * D + columns
    tl.store(out, merged.to(out.dtype.element_ty), (heads < count) & (columns < D))


def paged_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    table: torch.Tensor,
    lens: torch.Tensor,
    scale: float,
    *,
    tile: Tile | None = None,
) -> torch.Tensor:
    (b, h, d), (_, page, hk, _), out = q.shape, k.shape, q.new_empty(q.shape)
    if not out.numel():
        return out
    step_bytes, part_length, warps, stages = tile or (
        _HOPPER if current_gpu().sm == 90 else _ANY_GPU
    )
    bm, bd = (max(16, triton.next_power_of_2(size)) for size in (h // hk, d))
    bn, longest = min(step_bytes // (bd * k.itemsize), _MOST_KEYS), table.shape[1] * page
    part_length *= triton.cdiv(longest, part_length * _MOST_PARTS)
    parts = triton.cdiv(longest, part_length)
    totals = q.new_empty(b, h, parts, d, dtype=torch.float32)
    weights, tops = (totals.new_empty(b, h, parts) for _ in range(2))
    part_kernel[(b * parts * hk,)](
        *(q, k, v, table, lens, totals, weights, tops, scale * math.log2(math.e), parts),
        *(part_length, q.stride(), k.stride(), v.stride(), table.stride(), lens.stride(0)),
        *(hk, h // hk, page, d, bm, bn, bd),
        num_warps=warps,
        num_stages=stages,
    )
    bp = triton.next_power_of_2(parts)
    bd = min(bd, _MERGED_ELEMENTS // bp)
    bh = _MERGED_ELEMENTS // (bp * bd)
    merge_kernel[(triton.cdiv(b * h, bh), triton.cdiv(d, bd))](
        *(totals, weights, tops, lens, out, b * h, parts, part_length, lens.stride(0)),
        *(h, d, bh, bp, bd),
    )
    return out
