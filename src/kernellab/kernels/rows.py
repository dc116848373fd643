"""How the kernels that reduce along rows deal their work out."""

import torch
import triton
import triton.language as tl

_LONGEST_ROW_BYTES = 65_536
"""In a block's registers. A longer one is read twice, a piece at a time."""

_PIECE = 4096
_MOST_THREADS = 1024
_FEWEST_ELEMENTS = 2048
_LONG_ROW = 16_384
_AHEAD_BYTES = 8 << 20


def tiling(x: torch.Tensor, longest: int | None = None) -> tuple[int, int, int]:
    """The rows and the columns of a block's tile, and its warps."""
    n, longest = x.shape[1], longest or _LONGEST_ROW_BYTES // x.itemsize
    columns = triton.next_power_of_2(max(n, 1)) if n <= longest else _PIECE
    rows = max(1, _FEWEST_ELEMENTS // columns)
    warp_size = triton.runtime.driver.active.get_current_target().warp_size  # 64 on most of AMD's.
    return rows, columns, min(max(4, rows * columns // 1024), _MOST_THREADS // warp_size)


def rows_ahead(x: torch.Tensor, columns: int) -> int:
    """How far ahead a block asks L2 for a row, or 0.

    A multiprocessor holds only one or two long rows. While it reduces them it has no load in
    flight, and memory would stand idle.
    """
    target = triton.runtime.driver.active.get_current_target()
    is_measured = target.backend == "cuda" and target.arch == 90
    is_long = columns >= _LONG_ROW and x.stride(1) == 1
    return _AHEAD_BYTES // (columns * x.itemsize) if is_measured and is_long else 0


@triton.jit
def prefetch_row(x, m, n, x_row, COLUMNS: tl.constexpr, AHEAD: tl.constexpr):
    if AHEAD:
        row = tl.minimum(tl.program_id(0).to(tl.int64) + AHEAD, m - 1)
        places = x + row * x_row + tl.minimum(tl.arange(0, COLUMNS // 32) * 32, n - 1)
        tl.inline_asm_elementwise("prefetch.global.L2 [$1];", "=r,l", [places], tl.int32, False, 1)
