"""Launches decode.cu."""

import functools
import math
from pathlib import Path

import torch

import kernellab as kl
from kernellab.kernels.cuda_types import CUDA_TYPES
from kernellab.kernels.gemm.shapes import suits_tma

# Warps on a multiprocessor, and the stages of each.
Ring = tuple[int, ...]

_HOPPER: Ring = (8, 2)
_ANY_GPU: Ring = (6, 2)
SPACE = {"ring": [_HOPPER, _ANY_GPU, (4, 3), (8, 3)]}

_SOURCE = Path(__file__).with_name("decode.cu")
_STEP = _ROWS = 16
_PARTS_OF_A_LANE, _MOST_WAYS = 4, 16


@functools.cache
def _attend(dtype: torch.dtype, width: int, ring: Ring) -> kl.Kernel:
    warps, stages = ring
    return kl.Kernel(
        _SOURCE,
        f"attend<{CUDA_TYPES[dtype]}, {width}, {warps}, {stages}>",
        grid=f"cdiv(teams * members, {warps})",
        block=32 * warps,
        shared_bytes=warps * stages * 2 * _STEP * width * dtype.itemsize,
        args="q, k, v, table, lens, out, totals, scales, spans, b, h, k.size(2), d, k.size(1), "
        "table.size(1), k.stride(0), k.stride(1), k.stride(2), teams, scale",
        launch_pdl=True,
    )


@functools.cache
def _merge(dtype: torch.dtype) -> kl.Kernel:
    return kl.Kernel(
        _SOURCE,
        f"merge<{CUDA_TYPES[dtype]}>",
        grid="cdiv(out.numel() // 4 * ways, 256)",
        block=256,
        args="totals, scales, spans, out, b, h, d, ways",
        launch_pdl=True,
    )


def paged_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    table: torch.Tensor,
    lens: torch.Tensor,
    scale: float,
    *,
    ring: Ring | None = None,
) -> torch.Tensor:
    (b, h, d), hk, out = q.shape, k.shape[2], q.new_empty(q.shape)
    if not out.numel():
        return out
    if not (suits_tma(k) and suits_tma(v) and k.stride() == v.stride()):
        raise kl.Unsupported("k and v need the same strides, and rows aligned to 16 bytes.")
    if not q.is_contiguous() or q.data_ptr() % 4:
        q = q.clone(memory_format=torch.contiguous_format)
    info = torch.cuda.get_device_properties(q.device)
    ring = ring or (_HOPPER if info.major == 9 else _ANY_GPU)
    members = hk * math.ceil(h // hk / _ROWS)
    teams = max(1, info.multi_processor_count * ring[0] // members)
    both = {
        "totals": q.new_empty(teams + b, h, d, dtype=torch.float32),
        "scales": q.new_empty(teams + b, h, 2, dtype=torch.float32),
        "spans": q.new_empty(b, 2, dtype=torch.int32),
        "out": out,
        "b": b,
        "h": h,
        "d": d,
    }
    _attend(q.dtype, 64 if d <= 64 else 128, ring)(
        q=q,
        k=k,
        v=v,
        table=table.contiguous(),
        lens=lens.contiguous(),
        teams=teams,
        members=members,
        scale=scale * math.log2(math.e),
        **both,
    )
    ways = 1 << (teams // (b * _PARTS_OF_A_LANE)).bit_length()
    _merge(q.dtype)(ways=min(ways, _MOST_WAYS), **both)
    return out
