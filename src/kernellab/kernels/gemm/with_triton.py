"""The matrix product in Triton, on the tensor cores.

A program owns one tile of the result and walks along k, so each element that it loads is used
for a whole row or column of the tile. Triton pipelines that loop `num_stages` deep. Beyond that:

- Tiles are visited in bands of a few rows, so that programs which run at the same time share
  their operands in L2.
- From Hopper on, the copy engine (TMA) fetches the tiles. It needs no registers for addresses
  and fills with zeros beyond the edges, but wants every row aligned to 16 bytes.
- There the kernel is persistent: one program for each multiprocessor loops over tiles, and
  the loads of the next tile overlap the store of the last.

Every other shape and card takes the kernel with pointers and masks.
"""

import functools

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

# Rows, columns, depth in bytes, warps, stages.
Tile = tuple[int, int, int, int, int]

_LARGE: Tile = (128, 256, 128, 8, 3)
_MEDIUM: Tile = (128, 128, 128, 4, 5)
_SMALL: Tile = (64, 128, 128, 4, 6)
_ANY_CARD: Tile = (128, 128, 64, 4, 4)
_WITHOUT_TENSOR_CORES: Tile = (64, 64, 64, 4, 3)

SPACE = {"tile": [_LARGE, _MEDIUM, _SMALL, _ANY_CARD, (256, 128, 128, 8, 3), (64, 64, 256, 4, 4)]}


@triton.jit
def tile_at(index, m, n, BM: tl.constexpr, BN: tl.constexpr):
    """The first row and column of a tile, counting down each column of a band of 8 rows."""
    per_band = 8 * tl.cdiv(n, BN)
    first = index // per_band * 8
    height = tl.minimum(tl.cdiv(m, BM) - first, 8)
    return (first + index % per_band % height) * BM, index % per_band // height * BN


@triton.jit
def tma_kernel(
    a, b, c, m, n, k,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    tiles = tl.cdiv(m, BM) * tl.cdiv(n, BN)
    for index in tl.range(tl.program_id(0), tiles, tl.num_programs(0), flatten=True):
        row, column = tile_at(index, m, n, BM, BN)
        total = tl.zeros((BM, BN), tl.float32)
        for step in range(tl.cdiv(k, BK)):
            left, right = a.load([row, step * BK]), b.load([step * BK, column])
            total = tl.dot(left, right, total, input_precision=PRECISION)
        c.store([row, column], total.to(c.dtype))


@triton.jit
def pointer_kernel(
    a, b, c, m, n, k, a_row, a_column, b_row, b_column,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    row, column = tile_at(tl.program_id(0), m, n, BM, BN)
    rows = (row + tl.arange(0, BM)).to(tl.int64)[:, None]
    columns = (column + tl.arange(0, BN)).to(tl.int64)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for step in range(tl.cdiv(k, BK)):
        depth = (step * BK + tl.arange(0, BK)).to(tl.int64)
        across, down = depth[None, :], depth[:, None]
        left = tl.load(a + rows * a_row + across * a_column, (rows < m) & (across < k), 0.0)
        right = tl.load(b + down * b_row + columns * b_column, (down < k) & (columns < n), 0.0)
        total = tl.dot(left, right, total, input_precision=PRECISION)
    tl.store(c + rows * n + columns, total.to(c.dtype.element_ty), (rows < m) & (columns < n))


@functools.cache
def _multiprocessors(device: int) -> int:
    properties = triton.runtime.driver.active.utils.get_device_properties(device)
    return int(properties["multiprocessor_count"])


def _suits_tma(x: torch.Tensor) -> bool:
    return x.stride(1) == 1 and x.stride(0) * x.itemsize % 16 == 0 and x.data_ptr() % 16 == 0


def _largest_tile_that_fills(m: int, n: int, multiprocessors: int) -> Tile:
    for tile in (_LARGE, _MEDIUM):
        if triton.cdiv(m, tile[0]) * triton.cdiv(n, tile[1]) >= 0.9 * multiprocessors:
            return tile
    return _SMALL


def matmul(a: torch.Tensor, b: torch.Tensor, *, tile: Tile | None = None) -> torch.Tensor:
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    driver = triton.runtime.driver.active
    target = driver.get_current_target()
    multiprocessors = _multiprocessors(driver.get_current_device())
    is_exact = a.itemsize == 4 and torch.backends.cuda.matmul.fp32_precision != "tf32"
    has_tma = target.backend == "cuda" and target.arch >= 90
    use_tma = has_tma and a.itemsize == 2 and all(map(_suits_tma, (a, b, c)))

    if tile is None and use_tma and target.arch < 120:  # Consumer cards lack the shared memory.
        tile = _largest_tile_that_fills(m, n, multiprocessors)
    bm, bn, depth_bytes, warps, stages = tile or (_WITHOUT_TENSOR_CORES if is_exact else _ANY_CARD)
    bk = depth_bytes // a.itemsize
    tiles = triton.cdiv(m, bm) * triton.cdiv(n, bn)
    constants = {"BM": bm, "BN": bn, "BK": bk, "PRECISION": "ieee" if is_exact else "tf32"}
    options = {"num_warps": warps, "num_stages": stages}
    if use_tma:
        blocks = ((a, [bm, bk]), (b, [bk, bn]), (c, [bm, bn]))
        descriptors = [TensorDescriptor.from_tensor(x, block) for x, block in blocks]
        tma_kernel[(min(tiles, multiprocessors),)](*descriptors, m, n, k, **constants, **options)
    else:
        pointer_kernel[(tiles,)](a, b, c, m, n, k, *a.stride(), *b.stride(), **constants, **options)
    return c
