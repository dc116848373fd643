"""Launches hopper.cu where the card and the tensors allow it, and else gemm.cu."""

import functools
from pathlib import Path

import torch

import kernellab as kl
from kernellab.kernels.gemm.shapes import batched, suits_tma, tiles

# Rows, columns, stages, and the blocks of a cluster.
Tile = tuple[int, int, int, int]

_LARGE: Tile = (128, 256, 4, 2)
_MEDIUM: Tile = (128, 128, 6, 2)
_SMALL: Tile = (64, 128, 8, 1)

SPACE = {"tile": [_LARGE, _MEDIUM, _SMALL, (128, 256, 4, 1), (128, 128, 6, 1), (64, 128, 8, 2)]}

_FOLDER = Path(__file__).parent
_TYPES = {torch.float16: "__half", torch.bfloat16: "__nv_bfloat16"}


@functools.cache
def _any_card(dtype: torch.dtype, is_wide: bool) -> kl.Kernel:
    strides = [f"{name}.stride({axis})" for name in "ab" for axis in range(3)]
    return kl.Kernel(
        _FOLDER / "gemm.cu",
        f"gemm<{_TYPES[dtype]}, {int(is_wide)}>",
        grid="cdiv(m, 128) * cdiv(n, 128), batches",
        block=128,
        shared_bytes="3 * (128 * 64 + 64 * 128) * 2",
        args=["a", "b", "c", "m", "n", "k", *strides],
    )


@functools.cache
def _hopper(dtype: torch.dtype, tile: Tile, b_by_rows: bool) -> kl.Kernel:
    rows, columns, stages, cluster = tile
    return kl.Kernel(
        _FOLDER / "hopper.cu",
        f"gemm<{_TYPES[dtype]}, {rows}, {columns}, {stages}, {cluster}, {int(b_by_rows)}>",
        grid="blocks",
        block=2 * rows + 32,
        # The stages with their two barriers each, and two places for each warp to store from.
        shared_bytes=stages * (128 * (rows + columns) + 16) + 256 * rows,
        args="a, b, c, batches, m, n, k",
    )


def _largest_tile_that_fills(c: torch.Tensor, multiprocessors: int) -> Tile:
    for tile in (_LARGE, _MEDIUM):
        if tiles(c.shape, *tile[:2]) >= 0.8 * multiprocessors and c.shape[1] > 64:
            return tile if c.shape[1] > 128 else (*tile[:3], 1)
    return _SMALL


def matmul(a: torch.Tensor, b: torch.Tensor, *, tile: Tile | None = None) -> torch.Tensor:
    out = a.new_empty(*a.shape[:-1], b.shape[-1])
    a, b, c = batched(a, b, out)
    (batches, m, k), n = a.shape, b.shape[2]
    sizes = {"batches": batches, "m": m, "n": n, "k": k}
    card = torch.cuda.get_device_properties(a.device)
    stored = b if b.stride(2) == 1 else b.mT

    if card.major == 9 and all(map(suits_tma, (a, stored, c))):
        tile = tile or _largest_tile_that_fills(c, card.multi_processor_count)
        rows, columns, _, cluster = tile
        clusters = min(
            tiles(c.shape, cluster * rows, columns), card.multi_processor_count // cluster
        )
        _hopper(a.dtype, tile, stored is b)(
            a=kl.TensorMap(a, (1, 64, 64), 128),
            b=kl.TensorMap(stored, (1, 64, 64), 128),
            c=kl.TensorMap(c, (1, 16, 64), 128),
            blocks=cluster * clusters,
            **sizes,
        )
    else:
        is_wide = all(suits_tma(x) and x.shape[2] % 8 == 0 for x in (a, b))
        _any_card(a.dtype, is_wide)(a=a, b=b, c=c, **sizes)
    return out
