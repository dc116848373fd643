"""What the kernels of the matrix product have to know of their operands and of the GPU."""

import functools
import itertools

import torch

Tile = tuple[int, ...]
"""Rows, columns, and whatever else a kernel chooses with them."""

_MOST_PARTS = 32
# What loading a row or a column of a tile costs, in elements of the tile.
_EDGE_COST = 48
# What a part's store and its share of the second kernel cost, in bytes of depth.
_PART_COST_BYTES = 1024


def batched(*matrices: torch.Tensor) -> list[torch.Tensor]:
    """One matrix is a batch of one."""
    return [x if x.dim() == 3 else x.unsqueeze(0) for x in matrices]


def suits_tma(x: torch.Tensor) -> bool:
    """TMA needs contiguous rows that are aligned to 16 bytes."""
    steps = (x.data_ptr(), *(stride * x.itemsize for stride in x.stride()[:-1]))
    return x.stride(-1) == 1 and x.numel() > 0 and not any(step % 16 for step in steps)


def is_tf32(x: torch.Tensor) -> bool:
    matmul = torch.backends.cuda.matmul
    is_new = hasattr(torch.backends, "fp32_precision")  # From torch 2.9 on.
    return x.dtype == torch.float32 and (
        matmul.fp32_precision == "tf32" if is_new else matmul.allow_tf32
    )


def tiles(shape: tuple[int, ...], rows: int, columns: int) -> int:
    batches, m, n = shape
    return batches * -(-m // rows) * -(-n // columns)


@functools.cache
def plan(
    choices: tuple[Tile, ...], shape: tuple[int, ...], depth_bytes: int, multiprocessors: int
) -> tuple[Tile, int]:
    """The tile and the split of k that end soonest. The GPU works in waves of tiles."""

    def cost(choice: tuple[Tile, int]) -> float:
        (rows, columns, *_), parts = choice
        waves = -(-tiles(shape, rows, columns) * parts // multiprocessors)
        step = rows * columns + _EDGE_COST * (rows + columns)
        return waves * step * (depth_bytes / parts + _PART_COST_BYTES * (parts > 1))

    is_few = tiles(shape, *choices[0][:2]) < 4 * multiprocessors
    return min(itertools.product(choices, range(1, _MOST_PARTS + 1) if is_few else [1]), key=cost)
