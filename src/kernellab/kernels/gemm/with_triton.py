"""The matrix product in Triton, on the tensor cores.

A program owns one tile of the result and walks along k, so each element that it loads is used
for a whole row or column of the tile. Triton pipelines that loop `num_stages` deep. Beyond that:

- Tiles are visited in bands of a few rows, so that programs which run at the same time share
  their operands in L2.
- From Hopper on, TMA fetches the tiles. It needs no registers for addresses and fills with zeros
  beyond the edges, but wants every row aligned to 16 bytes.
- There the kernel is persistent: one program for each multiprocessor loops over tiles, and
  the loads of the next tile overlap the store of the last.
- A deep product with few tiles would leave most of the GPU idle. So k is split: each part is
  summed by a program of its own, in f32, and a second kernel adds the parts in a fixed order.
- From shared memory, the tensor cores take TF32 only with k contiguous. A b that is stored by
  rows is not, so the transposed product is computed, whose left operand may come from registers.

Every other shape and GPU takes the kernel with pointers and masks.
"""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from kernellab.kernels.gemm.cost_model import Product, Tile, in_layers
from kernellab.kernels.gemm.shapes import batched, is_tf32, suits_tma
from kernellab.kernels.triton_gpu import current_gpu

# Rows, columns, depth in bytes, warps, stages.
_LARGE: Tile = (128, 256, 128, 8, 3)
_TALL: Tile = (256, 128, 128, 8, 3)
_MEDIUM: Tile = (128, 128, 128, 4, 5)
_SMALL: Tile = (64, 128, 128, 4, 6)
_THIN: Tile = (16, 128, 256, 4, 4)
_ANY_GPU: Tile = (128, 128, 64, 4, 4)
_WITHOUT_TENSOR_CORES: Tile = (64, 64, 64, 4, 3)

SPACE = {"tile": [_LARGE, _TALL, _MEDIUM, _SMALL, _THIN, _ANY_GPU, (128, 64, 256, 4, 4)]}


@triton.jit
def tile_at(index, m, n, BM: tl.constexpr, BN: tl.constexpr):
    """The first row and column of a tile, counting down each column of a band of 8 rows."""
    per_band = 8 * tl.cdiv(n, BN)
    first = index // per_band * 8
    height = tl.minimum(tl.cdiv(m, BM) - first, 8)
    return (first + index % per_band % height) * BM, index % per_band // height * BN


@triton.jit
def as_tf32(x):
    """The bits that the tensor cores would read. Computing them keeps `x` in registers."""
    return (x.to(tl.int32, bitcast=True) & -(1 << 13)).to(tl.float32, bitcast=True)


@triton.jit
def tma_kernel(
    a, b, c, batches, m, n, parts, steps,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
    B_BY_ROWS: tl.constexpr, SWAP: tl.constexpr,
):  # fmt: skip
    """`c` has a layer for each part of each batch."""
    per_layer = tl.cdiv(m, BM) * tl.cdiv(n, BN)
    count = batches * parts * per_layer
    for index in tl.range(tl.program_id(0), count, tl.num_programs(0), flatten=True):
        layer = index // per_layer
        row, column = tile_at(index % per_layer, m, n, BM, BN)
        batch, start = layer % batches, layer // batches * steps * BK
        total = tl.zeros((BN, BM) if SWAP else (BM, BN), tl.float32)
        for step in range(steps):
            left = a.load([batch, row, start + step * BK]).reshape(BM, BK)
            if B_BY_ROWS:
                right = b.load([batch, start + step * BK, column]).reshape(BK, BN)
            else:
                right = b.load([batch, column, start + step * BK]).reshape(BN, BK).T
            if SWAP:
                left, right = as_tf32(right.T), left.T
            total = tl.dot(left, right, total)
        if SWAP:
            total = total.T
        # Half a tile at a time, which leaves more shared memory to the pipeline.
        first, second = total.reshape(BM, 2, BN // 2).permute(0, 2, 1).split()
        c.store([layer, row, column], first.to(c.dtype).reshape(1, BM, BN // 2))
        c.store([layer, row, column + BN // 2], second.to(c.dtype).reshape(1, BM, BN // 2))


@triton.jit
def pointer_kernel(
    a, b, c, batches, m, n, k, steps, a_batch, a_row, a_column, b_batch, b_row, b_column,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    per_layer = tl.cdiv(m, BM) * tl.cdiv(n, BN)
    layer = (tl.program_id(0) // per_layer).to(tl.int64)
    row, column = tile_at(tl.program_id(0) % per_layer, m, n, BM, BN)
    rows = (row + tl.arange(0, BM)).to(tl.int64)[:, None]
    columns = (column + tl.arange(0, BN)).to(tl.int64)[None, :]
    a += layer % batches * a_batch + rows * a_row
    b += layer % batches * b_batch + columns * b_column
    total = tl.zeros((BM, BN), tl.float32)
    for step in range(steps):
        depth = (layer // batches * steps + step) * BK + tl.arange(0, BK)
        across, down = depth[None, :], depth[:, None]
        left = tl.load(a + across * a_column, (rows < m) & (across < k), 0.0)
        right = tl.load(b + down * b_row, (down < k) & (columns < n), 0.0)
        total = tl.dot(left, right, total, input_precision=PRECISION)
    inside = (rows < m) & (columns < n)
    tl.store(c + (layer * m + rows) * n + columns, total.to(c.dtype.element_ty), inside)


@triton.jit
def sum_kernel(layers, c, count, PARTS: tl.constexpr, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), tl.float32)
    for part in tl.static_range(PARTS):
        total += tl.load(layers + part * count + offsets, offsets < count)
    tl.store(c + offsets, total.to(c.dtype.element_ty), offsets < count)


def matmul(
    a: torch.Tensor, b: torch.Tensor, *, tile: Tile | None = None, parts: int | None = None
) -> torch.Tensor:
    out = a.new_empty(*a.shape[:-1], b.shape[-1])
    if not a.numel() or not b.numel():
        return out.zero_()
    a, b, c = batched(a, b, out)
    (batches, m, k), n = a.shape, b.shape[2]
    sm, multiprocessors = current_gpu()
    is_exact = a.itemsize == 4 and not is_tf32(a)
    stored = b if b.stride(2) == 1 else b.mT
    use_tma = sm >= 90 and not is_exact
    use_tma &= all(map(suits_tma, (a, stored, c)))

    choices: tuple[Tile, ...] = (tile or (_WITHOUT_TENSOR_CORES if is_exact else _ANY_GPU),)
    swap = use_tma and a.itemsize == 4 and stored is b
    if tile is None and use_tma and sm < 120:  # Consumer GPUs lack the shared memory.
        choices = (_TALL if swap else _LARGE, _MEDIUM, _SMALL) if m > 32 else (_THIN,)
    product = Product(batches, m, n, k * a.itemsize)
    tile, best = in_layers(choices, product, multiprocessors)
    bm, bn, depth_bytes, warps, stages = tile
    bk, count, parts = depth_bytes // a.itemsize, product.tiles(bm, bn), parts or best
    steps = triton.cdiv(k, parts * bk)
    layers = c if parts == 1 else c.new_empty(parts * batches, m, n, dtype=torch.float32)
    options = {"BM": bm, "BN": bn, "BK": bk, "num_warps": warps, "num_stages": stages}

    if use_tma:
        boxes = [[1, bm, bk], [1, bk, bn] if stored is b else [1, bn, bk], [1, bm, bn // 2]]
        descriptors = map(TensorDescriptor.from_tensor, (a, stored, layers), boxes)
        tma_kernel[(min(parts * count, multiprocessors),)](
            *descriptors, batches, m, n, parts, steps, B_BY_ROWS=stored is b, SWAP=swap, **options
        )
    else:
        pointer_kernel[(parts * count,)](
            *(a, b, layers, batches, m, n, k, steps, *a.stride(), *b.stride()),
            PRECISION="ieee" if is_exact else None,  # TF32, on the GPUs that have it.
            **options,
        )
    if parts > 1:
        sum_kernel[(triton.cdiv(c.numel(), 512),)](layers, c, c.numel(), PARTS=parts, BLOCK=512)
    return out
