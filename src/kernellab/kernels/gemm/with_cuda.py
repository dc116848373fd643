"""Launches the kernels for Hopper where the GPU and the tensors allow it, and else gemm.cu."""

import functools
import math
from pathlib import Path

import torch

import kernellab as kl
from kernellab.kernels.cuda_types import CUDA_TYPES
from kernellab.kernels.gemm import cost_model, pipeline
from kernellab.kernels.gemm.cost_model import Costs, Product, Schedule, Tile
from kernellab.kernels.gemm.shapes import batched, suits_tma

# Fitted to the times of 290 shapes on an H200.
_COSTS = Costs(
    element=0.0135,
    slowdown=lambda schedule: 1.045 if schedule.columns == 64 else 1,  # It has one group of warps.
    throttling=0.341,
    fetch=77,
    fetched_line=0.252,
    multicast=0.151,
    cold_line=1.84,
    l2_line=0.0261,
    neighbours=1.61,
    megabyte=90,
    tile_steps=1.59,
    stored_element=0.031,
    sent_element=0.183,
    start=113,
    splits_in_clusters=True,
)
# For a tile's columns, the most rows whose sums fit the registers.
_MOST_ROWS = {64: 256, 128: 256, 192: 192, 256: 192}
# Blocks above one another, side by side, and along k.
_CLUSTERS = [
    *((1, 1, 1), (1, 2, 1), (2, 1, 1), (1, 4, 1), (1, 2, 2), (2, 1, 2)),
    *((1, 1, parts) for parts in (2, 3, 4, 6, 8)),
]
# Rows, columns and stages. TF32 is computed transposed, so these rows are the result's columns.
_TF32 = ((128, 256, 4), (128, 192, 5), (128, 128, 6), (128, 64, 8), (64, 64, 8))

SPACE = {
    "tile": [
        *((256, 128, 1, 2, 1), (128, 256, 2, 1, 1), (160, 192, 1, 1, 1), (112, 128, 2, 1, 2)),
        *((160, 256, 2, 1, 1), (64, 128, 1, 1, 3), (112, 64, 1, 4, 1), (16, 64, 1, 1, 4)),
    ]
}

_FOLDER = Path(__file__).parent


@functools.cache
def _any_gpu(dtype: torch.dtype, is_wide: bool) -> kl.Kernel:
    strides = [f"{name}.stride({axis})" for name in "ab" for axis in range(3)]
    return kl.Kernel(
        _FOLDER / "gemm.cu",
        f"gemm<{CUDA_TYPES[dtype]}, {int(is_wide)}>",
        grid="cdiv(m, 128) * cdiv(n, 128), batches",
        block=128,
        shared_bytes="3 * (128 * 64 + 64 * 128) * 2",
        args=["a", "b", "c", "m", "n", "k", *strides],
    )


@functools.cache
def _hopper(dtype: torch.dtype, tile: Tile, b_by_rows: bool) -> kl.Kernel:
    name = "gemm_in_clusters" if Schedule(*tile).cluster > 1 else "gemm"
    return kl.Kernel(
        _FOLDER / "hopper.cu",
        f"{name}<{CUDA_TYPES[dtype]}, {', '.join(map(str, tile))}, {int(b_by_rows)}>",
        grid="blocks",
        block=pipeline.threads(tile[1]),
        shared_bytes="shared_bytes",
        args="a, a_edge, b, c, batches, m, n, k, stages",
        launch_pdl=True,
    )


@functools.cache
def _hopper_tf32(tile: Tile, b_by_rows: bool) -> kl.Kernel:
    columns, rows, stages = tile
    return kl.Kernel(
        _FOLDER / "hopper_tf32.cu",
        f"gemm<{rows}, {columns}, {stages}, {int(b_by_rows)}>",
        grid="blocks",
        block=2 * columns + 128,
        shared_bytes=stages * (128 * (rows + columns) + 16),
        args="a, b, c, batches, m, n, parts, steps",
    )


@functools.cache
def _sum() -> kl.Kernel:
    return kl.Kernel(_FOLDER / "hopper_tf32.cu", "sum", grid="cdiv(count, 128)", block=128)


def _in_tf32(
    a: torch.Tensor, b: torch.Tensor, c: torch.Tensor, tile: Tile | None, multiprocessors: int
) -> None:
    (batches, m, k), n = a.shape, b.shape[2]
    stored, transposed = b if b.stride(2) == 1 else b.mT, Product(batches, n, m, 4 * k)
    choices = tuple(each for each in _TF32 if tile and each[:2] == tile[:2]) or _TF32
    tile, parts = cost_model.in_layers(choices, transposed, multiprocessors)
    layers = c if parts == 1 else c.new_empty(parts * batches, m, n)
    _hopper_tf32(tile, stored is b)(
        a=kl.TensorMap(a, (1, tile[1], 32), 128),
        b=kl.TensorMap(stored, (1, 32, 32), 128),
        c=layers,
        blocks=min(parts * transposed.tiles(*tile[:2]), multiprocessors),
        batches=batches,
        m=m,
        n=n,
        parts=parts,
        steps=-(-k // (32 * parts)),
    )
    if parts > 1:
        _sum()(layers=layers, c=c, count=c.numel() // 4, parts=parts)


def _can_run(schedule: Schedule, m: int) -> bool:
    """Every block of a cluster must have rows."""
    return math.ceil(m / schedule.rows) % schedule.down == 0


@functools.lru_cache(4096)
def _plan(product: Product, multiprocessors: int) -> Schedule:
    every = (
        Schedule(rows, columns, *cluster)
        for columns, most in _MOST_ROWS.items()
        for rows in range(16, min(most + 1, product.m + 16), 16)
        for cluster in _CLUSTERS
        if cluster[1] <= 2 or columns == 64  # Only the narrowest tiles gain from a longer row.
    )
    choices = (schedule for schedule in every if _can_run(schedule, product.m))
    return cost_model.fastest(choices, product, _COSTS, multiprocessors)


def _in_16_bits(
    a: torch.Tensor, b: torch.Tensor, c: torch.Tensor, tile: Tile | None, multiprocessors: int
) -> None:
    (batches, m, k), n = a.shape, b.shape[2]
    stored, product = b if b.stride(2) == 1 else b.mT, Product(batches, m, n, 2 * k)
    schedule = Schedule(*tile) if tile else _plan(product, multiprocessors)
    if not _can_run(schedule, m):
        schedule = schedule._replace(down=1)
    rows = schedule.rows
    _hopper(a.dtype, schedule, stored is b)(
        a=kl.TensorMap(a, (1, rows, 64), 128),
        a_edge=kl.TensorMap(a, (1, m % rows or rows, 64), 128),
        b=kl.TensorMap(stored, (1, 64, 64), 128),
        c=kl.TensorMap(c, (1, 16, 64), 128),
        blocks=cost_model.blocks(schedule, product, multiprocessors),
        batches=batches,
        m=m,
        n=n,
        k=k,
        **pipeline.ring(schedule),
    )


def matmul(a: torch.Tensor, b: torch.Tensor, *, tile: Tile | None = None) -> torch.Tensor:
    out = a.new_empty(*a.shape[:-1], b.shape[-1])
    if not a.numel() or not b.numel():
        return out.zero_()
    a, b, c = batched(a, b, out)
    (batches, m, k), n = a.shape, b.shape[2]
    info = torch.cuda.get_device_properties(a.device)
    stored = b if b.stride(2) == 1 else b.mT
    use_tma = info.major == 9 and all(map(suits_tma, (a, stored, c)))

    if a.dtype == torch.float32:
        if not use_tma:
            raise kl.Unsupported("In TF32 it needs Hopper, and rows aligned to 16 bytes.")
        _in_tf32(a, b, c, tile, info.multi_processor_count)
    elif use_tma:
        _in_16_bits(a, b, c, tile, info.multi_processor_count)
    else:
        is_wide = all(suits_tma(x) and x.shape[2] % 8 == 0 for x in (a, b))
        _any_gpu(a.dtype, is_wide)(a=a, b=b, c=c, batches=batches, m=m, n=n, k=k)
    return out
