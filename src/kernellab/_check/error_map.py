"""A coarse picture of where an output is off, small enough to keep with its run."""

import torch

from kernellab._model.run import MAP_LEVELS, ErrorMap

_SIDE = 32
_STRIP = 128


def error_map(output: str, off: torch.Tensor) -> ErrorMap | None:
    """Cells have sides that are powers of two, so that they line up with a kernel's tiles."""
    if off.numel() < 2:
        return None
    plane = off if off.ndim > 1 else off[None]
    rows, columns = plane.shape[-2:]
    height, width = _cell(rows, _SIDE), _cell(columns, _SIDE if rows > 1 else _STRIP)
    try:
        cells = [_band(band.split(width, -1)) for band in plane.split(height, -2)]
    except torch.OutOfMemoryError:  # The verdict needs no picture.
        return None
    return ErrorMap(output, list(off.shape), (height, width), cells)


def _cell(length: int, most: int) -> int:
    return 1 << ((length - 1) // most).bit_length()


def _band(cells: tuple[torch.Tensor, ...]) -> str:
    counts = torch.stack([cell.count_nonzero() for cell in cells]).tolist()
    return "".join(_level(count, cell.numel()) for count, cell in zip(counts, cells, strict=True))


def _level(count: int, size: int) -> str:
    """Only none and all reach the two ends."""
    return str(count and 1 + (MAP_LEVELS - 1) * count // size)
