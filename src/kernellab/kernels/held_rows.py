"""Launches a kernel that builds on held_rows.cuh, in the variant that suits the GPU and rows."""

import functools
import math
from pathlib import Path

import torch

import kernellab as kl
from kernellab.kernels.cuda_types import CUDA_TYPES

SPACE = {"threads": [64, 128, 256, 512, 1024]}

# Five blocks of this size fit a multiprocessor of Hopper.
_BLOCK_BYTES, _THREAD_BYTES = 44 << 10, 192
# Every GPU from Ampere on gives a block this much.
_MOST_BLOCK_BYTES = 96 << 10


@functools.cache
def _kernel(
    source: Path, dtype: torch.dtype, flags: tuple[bool, ...], blocks: int, more: tuple[str, ...]
) -> kl.Kernel:
    name, variant = source.stem, ", ".join([CUDA_TYPES[dtype], *(str(int(f)) for f in flags)])
    return kl.Kernel(
        source,
        f"{name}_in_clusters<{variant}, {blocks}>" if blocks > 1 else f"{name}<{variant}>",
        grid=f"x.size(0) * {blocks}",
        block="threads",
        shared_bytes=f"room * {dtype.itemsize} + 8 * 16",
        args=", ".join(["x, y, x.size(1), room, x.stride(0), x.stride(1)", *more]),
    )


def _blocks(row_bytes: int, device: torch.device) -> int:
    """For one row. Any GPU with clusters takes 8, and a whole Hopper 16. Twelve are slower."""
    info, wanted = torch.cuda.get_device_properties(device), math.ceil(row_bytes / _BLOCK_BYTES)
    if wanted > 8 and info.major == 9 and info.multi_processor_count >= 128:
        return 16
    return max(1, min(wanted, 8)) if info.major >= 9 else 1


def rewrite_rows(
    source: Path, x: torch.Tensor, threads: int | None, *flags: bool, **more: torch.Tensor | float
) -> torch.Tensor:
    """The kernel has its file's name. `flags` and `more` are its own parameters, in their order."""
    (m, n), size = x.shape, x.itemsize
    y, blocks = x.new_empty(m, n), _blocks(n * size, x.device)
    room_bytes = min(16 * math.ceil(n * size / (16 * blocks)), _MOST_BLOCK_BYTES)
    threads = threads or 32 * max(1, room_bytes // (32 * _THREAD_BYTES))
    is_wide = x.stride(1) == 1 and x.data_ptr() % 16 == (x.stride(0) - n) * size % 16 == 0
    kernel = _kernel(source, x.dtype, (is_wide, *flags), blocks, tuple(more))
    kernel(x=x, y=y, room=room_bytes // size, threads=threads, **more)
    return y
