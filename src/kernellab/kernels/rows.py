"""How the kernels that reduce along rows deal their work out."""

import torch
import triton

LONGEST_ROW = 16_384
"""In a block's registers. A longer one is read twice, a piece at a time."""

_PIECE = 4096
_FEWEST_ELEMENTS = 2048


def tiling(x: torch.Tensor) -> tuple[int, int, int]:
    """The rows and the columns of a block's tile, and its warps."""
    n = x.shape[1]
    columns = triton.next_power_of_2(max(n, 1)) if n <= LONGEST_ROW else _PIECE
    rows = max(1, _FEWEST_ELEMENTS // columns)
    return rows, columns, max(4, rows * columns // 1024)
