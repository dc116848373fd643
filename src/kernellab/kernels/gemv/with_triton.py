"""A matrix times a vector in Triton.

A program takes a few rows, which share each load of x. Every thread keeps sums of its own until
the rows end, so that threads exchange values only once.
"""

import torch
import triton
import triton.language as tl

SPACE = {"rows": [1, 2, 4], "block": [1024, 2048, 4096]}


@triton.jit
def gemv_kernel(a, x, y, m, k, a_row, a_column, x_step, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    total = tl.zeros((ROWS, BLOCK), tl.float32)
    for step in range(tl.cdiv(k, BLOCK)):
        columns = (step * BLOCK + tl.arange(0, BLOCK)).to(tl.int64)[None, :]
        inside = (rows[:, None] < m) & (columns < k)
        places = a + rows[:, None] * a_row + columns * a_column
        # The matrix is read once. It must not push x out of the cache.
        tile = tl.load(places, inside, 0.0, eviction_policy="evict_first")
        total += tile.to(tl.float32) * tl.load(x + columns * x_step, columns < k, 0.0)
    tl.store(y + rows, tl.sum(total, 1).to(y.dtype.element_ty), rows < m)


def gemv(a: torch.Tensor, x: torch.Tensor, *, rows: int = 2, block: int = 2048) -> torch.Tensor:
    m, k = a.shape
    y = a.new_empty(m)
    fitted = min(block, triton.next_power_of_2(max(k, 1)))
    rows = max(rows, 512 // fitted)  # Short rows would leave threads idle.
    grid = (triton.cdiv(m, rows),)
    gemv_kernel[grid](a, x, y, m, k, *a.stride(), x.stride(0), ROWS=rows, BLOCK=fitted)
    return y
