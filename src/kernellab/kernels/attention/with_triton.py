"""Attention in Triton, without ever storing the scores.

A program owns a block of queries and walks along the keys. It keeps each row's highest score so
far, and rescales its sums whenever that rises, so one pass is enough. Beyond that:

- The softmax competes with the tensor cores for time. Scores are scaled to base 2 within the
  subtraction, so that a weight costs one multiply-add and one exp2.
- Blocks are small enough for two to share a multiprocessor, so that one multiplies while the
  other is at its softmax.
- Only the last blocks of keys need a mask, so they have a loop of their own.
- A masked value that is NaN would stay so under a weight of zero. So that loop takes NaNs out of
  the values, and gives them only to the queries that see them.
- Causal blocks differ in length. The longest start first, so that the short ones fill the end.
- TMA fetches the blocks from Hopper on, and pads a head that is no power of two with zeros.
"""

import math

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

# Queries, keys, warps, stages.
Tile = tuple[int, int, int, int]

_HOPPER: Tile = (64, 64, 4, 3)
_ANY_GPU: Tile = (64, 64, 4, 2)
_AMPERE: Tile = (128, 32, 8, 2)  # With no TMA, each load's addresses take registers.
_BY_ARCH = {90: _HOPPER, 80: _AMPERE, 86: _AMPERE, 87: _AMPERE, 89: _AMPERE}

SPACE = {"tile": [_HOPPER, _ANY_GPU, _AMPERE, (128, 128, 8, 3), (128, 128, 8, 2), (128, 64, 8, 3)]}

NEVER = tl.constexpr(2**31 - 1)


@triton.jit
def attend(
    total, weight, top, queries, k, v, head, start, stop, last, scale,
    BN: tl.constexpr, D: tl.constexpr, MASKED: tl.constexpr, CAUSAL: tl.constexpr,
):  # fmt: skip
    """Takes in the keys from `start` to `stop`. If MASKED, each row sees none past its `last`."""
    for first in range(start, stop, BN):
        scores = tl.dot(queries, k.load([head, first, 0]).reshape(BN, D).T)
        if MASKED:
            seen = (first + tl.arange(0, BN))[None, :] <= last[:, None]
            scores = tl.where(seen, scores, float("-inf"))
        higher = tl.maximum(top, tl.max(scores, 1) * scale)
        weights, fade = tl.exp2(scores * scale - higher[:, None]), tl.exp2(top - higher)
        values = v.load([head, first, 0]).reshape(BN, D)
        total *= fade[:, None]
        if MASKED and CAUSAL:
            is_nan = values != values
            keys = first + tl.arange(0, BN)[:, None]
            first_nan = tl.min(tl.where(is_nan, keys, NEVER), 0)
            total = tl.where(first_nan[None, :] <= last[:, None], float("nan"), total)
            values = tl.where(is_nan, tl.zeros_like(values), values)
        total = tl.dot(weights.to(values.dtype), values, total)
        weight, top = weight * fade + tl.sum(weights, 1), higher
    return total, weight, top


@triton.jit
def attention_kernel(
    q, k, v, out, s, scale,
    BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr, CAUSAL: tl.constexpr,
):  # fmt: skip
    # Neighbouring programs take the same head, and so share its keys in L2.
    blocks = tl.cdiv(s, BM)
    head, row = tl.program_id(0) // blocks, (blocks - 1 - tl.program_id(0) % blocks) * BM
    queries = q.load([head, row, 0]).reshape(BM, D)
    total, weight = tl.zeros((BM, D), tl.float32), tl.zeros((BM,), tl.float32)
    top = tl.full((BM,), float("-inf"), tl.float32)
    if CAUSAL:
        whole, stop, last = row // BN * BN, tl.minimum(row + BM, s), row + tl.arange(0, BM)
    else:
        whole, stop, last = s // BN * BN, s, tl.zeros((BM,), tl.int32) + s - 1
    total, weight, top = attend(
        total, weight, top, queries, k, v, head, 0, whole, last, scale, BN, D, False, CAUSAL
    )
    total, weight, top = attend(
        total, weight, top, queries, k, v, head, whole, stop, last, scale, BN, D, True, CAUSAL
    )
    out.store([head, row, 0], (total * (1 / weight)[:, None]).to(out.dtype).reshape(1, BM, D))


def attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool, *, tile: Tile | None = None
) -> torch.Tensor:
    (b, h, s, d), out = q.shape, q.new_empty(q.shape)
    target = triton.runtime.driver.active.get_current_target()
    bm, bn, warps, stages = tile or _BY_ARCH.get(target.arch, _ANY_GPU)
    width = max(16, triton.next_power_of_2(d))
    descriptors = [
        TensorDescriptor.from_tensor(x.view(b * h, s, d), [1, rows, width])
        for x, rows in ((q, bm), (k, bn), (v, bn), (out, bm))
    ]
    scale = math.log2(math.e) / math.sqrt(d)
    attention_kernel[(b * h * triton.cdiv(s, bm),)](
        *descriptors, s, scale, bm, bn, width, causal, num_warps=warps, num_stages=stages
    )
    return out
