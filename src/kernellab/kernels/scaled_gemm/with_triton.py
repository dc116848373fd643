"""The fp8 matrix product in Triton. It is the persistent TMA kernel of `gemm`, but for its sums.

- Hopper's tensor cores keep only about 14 bits of an fp8 sum. So each 128 of k are summed from
  zero and then added to an f32 total. A block's scales ride on that addition, which becomes a
  multiply-add. Scales by row and column wait until the tile is stored.
- The total and the fresh sum both need registers, and two of 128×256 would take them all. Yet a
  smaller tile is bound by L2. So a wide tile is multiplied as two halves of 128 columns, one after
  the other. While one warpgroup adds its half, the other can use the tensor cores.
- A half lies within one block of b, so its scale is a single number. It is multiplied into the
  rows' scales, not into the tile.
- The scales are loaded a step ahead, so that no addition waits for memory.
"""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import kernellab as kl
from kernellab.kernels.gemm.shapes import Tile, plan, suits_tma, tiles
from kernellab.kernels.gemm.with_triton import sum_kernel, tile_at
from kernellab.kernels.triton_gpu import current_gpu

BLOCK = tl.constexpr(128)

# Rows, columns, warps, stages.
_WIDE: Tile = (128, 256, 8, 4)
_MEDIUM: Tile = (128, 128, 8, 5)
_SMALL: Tile = (64, 128, 4, 6)
_ANY_GPU: Tile = (64, 128, 8, 3)

SPACE = {"tile": [_WIDE, _MEDIUM, _SMALL, _ANY_GPU, (128, 256, 8, 3)]}


@triton.jit
def scales_at(sa, sb, block, rows, column, m, n, blocks):
    """Those of a's rows, and of two neighbouring blocks of b. Beyond the edges, any will do."""
    block = tl.minimum(block, blocks - 1)
    first = sb + column // BLOCK * blocks + block
    second = tl.where(column + BLOCK < n, first + blocks, first)
    return tl.load(sa + block * m + rows), tl.load(first), tl.load(second)


@triton.jit
def add_product(total, left, right, scale, BY_BLOCKS: tl.constexpr):
    if BY_BLOCKS:
        total += tl.dot(left, right.T) * scale[:, None]
    else:
        total = tl.dot(left, right.T, total, max_num_imprecise_acc=BLOCK)
    return total


@triton.jit
def store(c, total, sa, sb, part, row, rows, column, n, BY_BLOCKS: tl.constexpr):
    if not BY_BLOCKS:
        columns = tl.minimum(column + tl.arange(0, BLOCK), n - 1)
        total *= tl.load(sa + rows)[:, None] * tl.load(sb + columns)[None, :]
    c.store([part, row, column], total.to(c.dtype)[None])


@triton.jit
def scaled_kernel(
    a, b, sa, sb, c, m, n, blocks, parts, steps,
    BM: tl.constexpr, BN: tl.constexpr, BY_BLOCKS: tl.constexpr,
):  # fmt: skip
    """`c` has a layer for each part of k."""
    per_part = tl.cdiv(m, BM) * tl.cdiv(n, BN)
    for index in tl.range(tl.program_id(0), parts * per_part, tl.num_programs(0), flatten=True):
        part = index // per_part
        row, column = tile_at(index % per_part, m, n, BM, BN)
        rows = tl.minimum(row + tl.arange(0, BM), m - 1)
        first, second = tl.zeros((BM, BLOCK), tl.float32), tl.zeros((BM, BLOCK), tl.float32)
        ahead = scales_at(sa, sb, part * steps, rows, column, m, n, blocks)
        for step in range(steps):
            block = part * steps + step
            of_rows, of_first, of_second = ahead
            ahead = scales_at(sa, sb, block + 1, rows, column, m, n, blocks)
            left = a.load([row, block * BLOCK])
            right = b.load([column, block * BLOCK])
            first = add_product(first, left, right, of_rows * of_first, BY_BLOCKS)
            if BN > BLOCK:
                right = b.load([column + BLOCK, block * BLOCK])
                second = add_product(second, left, right, of_rows * of_second, BY_BLOCKS)
        store(c, first, sa, sb, part, row, rows, column, n, BY_BLOCKS)
        if BN > BLOCK:
            store(c, second, sa, sb, part, row, rows, column + BLOCK, n, BY_BLOCKS)


def scaled_gemm(
    a: torch.Tensor,
    b: torch.Tensor,
    sa: torch.Tensor,
    sb: torch.Tensor,
    blocks: bool,
    *,
    tile: Tile | None = None,
    parts: int | None = None,
) -> torch.Tensor:
    (m, k), n, gpu = a.shape, b.shape[1], current_gpu()
    out = a.new_empty(m, n, dtype=torch.bfloat16)
    if not all(map(suits_tma, (a, b.T, out))):
        raise kl.Unsupported("TMA needs the rows of a and b.T contiguous, and aligned to 16 bytes.")
    sa, sb = sa.T.contiguous(), sb.T.contiguous()
    choices = (_WIDE, _MEDIUM, _SMALL) if gpu.sm == 90 else (_ANY_GPU,)
    tile, best = plan((tile,) if tile else choices, (1, m, n), k, gpu.multiprocessors)
    (bm, bn, warps, stages), parts = tile, parts or best
    depth = triton.cdiv(k, BLOCK.value)
    layers = out[None] if parts == 1 else out.new_empty(parts, m, n, dtype=torch.float32)
    boxes = [[bm, BLOCK.value], [BLOCK.value, BLOCK.value], [1, bm, BLOCK.value]]
    left, right, c = map(TensorDescriptor.from_tensor, (a, b.T, layers), boxes)
    scaled_kernel[(min(tiles(layers.shape, bm, bn), gpu.multiprocessors),)](
        *(left, right, sa, sb, c, m, n, depth, parts, triton.cdiv(depth, parts), bm, bn, blocks),
        num_warps=warps,
        num_stages=stages,
    )
    if parts > 1:
        sum_kernel[(triton.cdiv(m * n, 512),)](layers, out, m * n, PARTS=parts, BLOCK=512)
    return out
