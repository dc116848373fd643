"""Launches the kernels for Hopper where the GPU and the tensors allow it, and else gemm.cu."""

import functools
from pathlib import Path

import torch

import kernellab as kl
from kernellab.kernels.cuda_types import CUDA_TYPES
from kernellab.kernels.gemm.shapes import Tile, batched, plan, suits_tma, tiles

# Rows, columns, stages, and the blocks of a cluster.
# Each has the time that it takes for the same work, over that of the first.
_TILES: dict[Tile, float] = {
    (128, 256, 4, 2): 1.0,
    (128, 256, 4, 1): 1.02,
    (128, 192, 4, 1): 1.04,
    (128, 128, 6, 2): 1.04,
    (128, 128, 6, 1): 1.05,
    (64, 128, 8, 1): 1.25,
}
# Storing a block's last tile takes as long as multiplying it to this depth.
_STORE_DEPTH = 200
# TF32 is computed transposed, so these rows are the result's columns. It has no clusters.
_TF32 = ((128, 256, 4, 1), (128, 192, 5, 1), (128, 128, 6, 1), (128, 64, 8, 1), (64, 64, 8, 1))

SPACE = {"tile": list(_TILES)}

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
    rows, columns, stages, cluster = tile
    name = "gemm_in_clusters" if cluster > 1 else "gemm"
    return kl.Kernel(
        _FOLDER / "hopper.cu",
        f"{name}<{CUDA_TYPES[dtype]}, {rows}, {columns}, {stages}, {cluster}, {int(b_by_rows)}>",
        grid="blocks",
        block=2 * rows + 128,
        # The stages with their two barriers each, and two places for each warp to store from.
        shared_bytes=stages * (128 * (rows + columns) + 16) + 256 * rows,
        args="a, b, c, batches, m, n, k",
    )


@functools.cache
def _hopper_tf32(tile: Tile, b_by_rows: bool) -> kl.Kernel:
    columns, rows, stages, _ = tile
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
    stored, transposed = b if b.stride(2) == 1 else b.mT, (batches, n, m)
    tile, parts = plan((tile,) if tile else _TF32, transposed, 4 * k, multiprocessors)
    layers = c if parts == 1 else c.new_empty(parts * batches, m, n)
    _hopper_tf32(tile, stored is b)(
        a=kl.TensorMap(a, (1, tile[1], 32), 128),
        b=kl.TensorMap(stored, (1, 32, 32), 128),
        c=layers,
        blocks=min(parts * tiles(transposed, *tile[:2]), multiprocessors),
        batches=batches,
        m=m,
        n=n,
        parts=parts,
        steps=-(-k // (32 * parts)),
    )
    if parts > 1:
        _sum()(layers=layers, c=c, count=c.numel() // 4, parts=parts)


@functools.cache
def _plan(
    choices: tuple[Tile, ...], shape: tuple[int, ...], k: int, multiprocessors: int
) -> tuple[Tile, int]:
    """The tile that ends soonest, and the fewest blocks that need no more waves for it.

    Power sets the GPU's speed, and what idle multiprocessors save goes to the others.
    """

    def clusters(tile: Tile) -> int:
        return tiles(shape, tile[3] * tile[0], tile[1])

    def waves(tile: Tile) -> int:
        return -(-clusters(tile) // (multiprocessors // tile[3]))

    def cost(tile: Tile) -> float:
        return tile[0] * tile[1] * (waves(tile) * k * _TILES.get(tile, 1.0) + _STORE_DEPTH)

    best = min(choices, key=cost)
    return best, best[3] * -(-clusters(best) // waves(best))


def matmul(a: torch.Tensor, b: torch.Tensor, *, tile: Tile | None = None) -> torch.Tensor:
    out = a.new_empty(*a.shape[:-1], b.shape[-1])
    a, b, c = batched(a, b, out)
    (batches, m, k), n = a.shape, b.shape[2]
    sizes = {"batches": batches, "m": m, "n": n, "k": k}
    info = torch.cuda.get_device_properties(a.device)
    stored = b if b.stride(2) == 1 else b.mT
    use_tma = info.major == 9 and all(map(suits_tma, (a, stored, c)))

    if a.dtype == torch.float32:
        if not use_tma:
            raise kl.Unsupported("In TF32 it needs Hopper, and rows aligned to 16 bytes.")
        _in_tf32(a, b, c, tile, info.multi_processor_count)
    elif use_tma:
        tile, blocks = _plan(
            (tile,) if tile else (*_TILES,), c.shape, k, info.multi_processor_count
        )
        _hopper(a.dtype, tile, stored is b)(
            a=kl.TensorMap(a, (1, 64, 64), 128),
            b=kl.TensorMap(stored, (1, 64, 64), 128),
            c=kl.TensorMap(c, (1, 16, 64), 128),
            blocks=blocks,
            **sizes,
        )
    else:
        is_wide = all(suits_tma(x) and x.shape[2] % 8 == 0 for x in (a, b))
        _any_gpu(a.dtype, is_wide)(a=a, b=b, c=c, **sizes)
    return out
