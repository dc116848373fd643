"""RMS normalisation in Triton.

A row that fits a block's registers is read once and written once, which is all that a copy does.
Squares are summed in f32, where f16 would overflow. A longer row is read twice, the second time
from its end, where it is still in L2. A row that is read once still loads faster with `evict_last`,
unless it was prefetched.
"""

import torch
import triton
import triton.language as tl

from kernellab.kernels.rows import prefetch_row, rows_ahead, tiling


@triton.jit
def rms_norm_kernel(
    x, weight, y, m, n, x_row, x_column, weight_step, eps,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, AHEAD: tl.constexpr,
):  # fmt: skip
    rows = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    columns = tl.arange(0, COLUMNS).to(tl.int64)[None, :]
    inside = (rows < m) & (columns < n)
    places = x + rows * x_row + columns * x_column
    policy: tl.constexpr = "" if AHEAD else "evict_last"
    tile = tl.load(places, inside, 0.0, eviction_policy=policy).to(tl.float32)
    weights = tl.load(weight + columns * weight_step, columns < n)
    prefetch_row(x, m, n, x_row, COLUMNS, AHEAD)
    scale = tl.rsqrt(tl.sum(tile * tile, 1, keep_dims=True) / n + eps)
    tl.store(y + rows * n + columns, (tile * scale * weights).to(y.dtype.element_ty), inside)


@triton.jit
def long_rms_norm_kernel(x, weight, y, n, x_row, x_column, weight_step, eps, COLUMNS: tl.constexpr):
    row, pieces = tl.program_id(0).to(tl.int64), tl.cdiv(n, COLUMNS)
    x, y = x + row * x_row, y + row * n
    squares = tl.zeros((COLUMNS,), tl.float32)
    for piece in range(pieces):
        columns = (piece * COLUMNS + tl.arange(0, COLUMNS)).to(tl.int64)
        tile = tl.load(x + columns * x_column, columns < n, 0.0).to(tl.float32)
        squares += tile * tile
    scale = tl.rsqrt(tl.sum(squares) / n + eps)
    for piece in range(pieces):
        columns = ((pieces - 1 - piece) * COLUMNS + tl.arange(0, COLUMNS)).to(tl.int64)
        tile = tl.load(x + columns * x_column, columns < n).to(tl.float32)
        weights = tl.load(weight + columns * weight_step, columns < n)
        tl.store(y + columns, (tile * scale * weights).to(y.dtype.element_ty), columns < n)


def rms_norm(x: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
    (m, n), (rows, columns, warps) = x.shape, tiling(x)
    y, rest = x.new_empty(m, n), (n, *x.stride(), weight.stride(0), eps)
    if n <= columns:
        grid, shape = (triton.cdiv(m, rows),), (rows, columns, rows_ahead(x, columns))
        rms_norm_kernel[grid](x, weight, y, m, *rest, *shape, num_warps=warps)
    else:
        long_rms_norm_kernel[(m,)](x, weight, y, *rest, columns, num_warps=16)
    return y
