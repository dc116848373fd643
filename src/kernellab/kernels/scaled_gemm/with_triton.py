"""The fp8 matrix product in Triton. It is the persistent TMA kernel of `gemm`, but for its sums.

- Hopper's tensor cores keep only about 14 bits of an fp8 sum. So each 128 of k are summed from
  zero, and then added to an f32 total. A block's scales ride on that addition, which becomes a
  multiply-add. Scales by row and column wait until the tile is stored.
- A tile lies within one block of b, so b's scale is a single number. It is multiplied into the
  rows' scales, not into the tile. Both are loaded a step ahead, so that no addition waits.
- The total and the fresh sum both need registers, and two of 256×128 would take them all. Yet a
  larger tile asks less of L2. So it is multiplied as two halves that share their block of b, and
  one half's addition overlaps the other's product.
- With few tiles, k is split as in `gemm`.
"""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import kernellab as kl
from kernellab.kernels.gemm.cost_model import Product, Tile, in_layers
from kernellab.kernels.gemm.shapes import suits_tma
from kernellab.kernels.gemm.with_triton import sum_kernel, tile_at
from kernellab.kernels.triton_gpu import current_gpu

BLOCK = tl.constexpr(128)

# Rows, columns, dots in a step, warps, stages. Two programs of 4 warps share a multiprocessor.
_LARGE: Tile = (256, 128, 2, 8, 4)
_MEDIUM: Tile = (128, 128, 1, 8, 6)
_SMALL: Tile = (64, 128, 1, 4, 4)
_ANY_GPU: Tile = (64, 128, 1, 8, 3)

SPACE = {"tile": [_LARGE, _MEDIUM, _SMALL, _ANY_GPU, (128, 128, 2, 4, 3), (64, 64, 1, 4, 6)]}


@triton.jit
def scales_from(scales, first, count, SIZE: tl.constexpr):
    places = first + tl.arange(0, SIZE)
    return tl.load(scales + places, places < count, 0.0)


@triton.jit
def block_scales(sa, sb, block, row, column, m, blocks, BM: tl.constexpr):
    """Of the tile's upper rows, its lower rows and its columns. Past k, they multiply zeros."""
    block = tl.minimum(block, blocks - 1)
    sa += block * m
    of_columns = tl.load(sb + column // BLOCK * blocks + block)
    return scales_from(sa, row, m, BM), scales_from(sa, row + BM, m, BM), of_columns


@triton.jit
def add_product(total, left, right, scales, BY_BLOCKS: tl.constexpr):
    if BY_BLOCKS:
        total += tl.dot(left, right.T) * scales[:, None]
    else:
        total = tl.dot(left, right.T, total, max_num_imprecise_acc=BLOCK)
    return total


@triton.jit
def store(
    c, total, sa, sb, part, row, column, m, n,
    BM: tl.constexpr, BN: tl.constexpr, BY_BLOCKS: tl.constexpr,
):  # fmt: skip
    if not BY_BLOCKS:
        total *= scales_from(sa, row, m, BM)[:, None] * scales_from(sb, column, n, BN)[None, :]
    # Half the columns at a time, which leaves more shared memory to the pipeline.
    first, second = total.reshape(BM, 2, BN // 2).permute(0, 2, 1).split()
    c.store([part, row, column], first.to(c.dtype).reshape(1, BM, BN // 2))
    c.store([part, row, column + BN // 2], second.to(c.dtype).reshape(1, BM, BN // 2))


@triton.jit
def scaled_kernel(
    a, b, c, sa, sb, m, n, blocks, parts, steps,
    BM: tl.constexpr, BN: tl.constexpr, DOTS: tl.constexpr, BY_BLOCKS: tl.constexpr,
):  # fmt: skip
    """A tile has BM rows for each dot. `c` has a layer for each part of k."""
    tl.assume(steps > 0)
    per_part = tl.cdiv(m, DOTS * BM) * tl.cdiv(n, BN)
    # Loading the next tile early takes registers, which two halves and their scales leave none of.
    EARLY: tl.constexpr = DOTS == 1 or not BY_BLOCKS
    for index in tl.range(tl.program_id(0), parts * per_part, tl.num_programs(0), flatten=EARLY):
        part = index // per_part
        row, column = tile_at(index % per_part, m, n, DOTS * BM, BN)
        upper, lower = tl.zeros((BM, BN), tl.float32), tl.zeros((BM, BN), tl.float32)
        ahead = block_scales(sa, sb, part * steps, row, column, m, blocks, BM)
        for step in range(steps):
            block = part * steps + step
            of_upper, of_lower, of_columns = ahead
            ahead = block_scales(sa, sb, block + 1, row, column, m, blocks, BM)
            # Loads that come before the first dot share one barrier.
            right, a_upper = b.load([column, block * BLOCK]), a.load([row, block * BLOCK])
            if DOTS == 2:
                a_lower = a.load([row + BM, block * BLOCK])
                lower = add_product(lower, a_lower, right, of_lower * of_columns, BY_BLOCKS)
            upper = add_product(upper, a_upper, right, of_upper * of_columns, BY_BLOCKS)
        store(c, upper, sa, sb, part, row, column, m, n, BM, BN, BY_BLOCKS)
        if DOTS == 2:
            store(c, lower, sa, sb, part, row + BM, column, m, n, BM, BN, BY_BLOCKS)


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
    choices: tuple[Tile, ...] = (tile or _ANY_GPU,)
    if tile is None and gpu.sm == 90:
        choices = (_MEDIUM, _SMALL) if blocks else (_LARGE, _MEDIUM, _SMALL)  # Else it spills.
    product = Product(1, m, n, k)
    (rows, bn, dots, warps, stages), best = in_layers(choices, product, gpu.multiprocessors)
    bm, bk, parts = rows // dots, BLOCK.value, parts or best
    layers = out[None] if parts == 1 else out.new_empty(parts, m, n, dtype=torch.float32)
    boxes = [[bm, bk], [bn, bk], [1, bm, bn // 2]]
    scaled_kernel[(min(parts * product.tiles(rows, bn), gpu.multiprocessors * 8 // warps),)](
        *map(TensorDescriptor.from_tensor, (a, b.T, layers), boxes),
        *(sa.T.contiguous(), sb.T.contiguous(), m, n, sa.shape[1], parts),
        *(triton.cdiv(k, parts * bk), bm, bn, dots, blocks),
        num_warps=warps,
        num_stages=stages,
    )
    if parts > 1:
        sum_kernel[(triton.cdiv(m * n, 512),)](layers, out, m * n, PARTS=parts, BLOCK=512)
    return out
