"""Launches softmax.cu, in the variant that suits the card and the tensor."""

import functools
import math
from pathlib import Path

import torch

import kernellab as kl
from kernellab.kernels.cuda_types import CUDA_TYPES

SPACE = {"threads": [64, 128, 256, 512, 1024]}

_SOURCE = Path(__file__).with_name("softmax.cu")
# Five blocks of this size fit a multiprocessor of Hopper.
_BLOCK_BYTES, _THREAD_BYTES = 44 << 10, 192
# Every card from Ampere on gives a block this much.
_MOST_BLOCK_BYTES = 96 << 10


@functools.cache
def _kernel(dtype: torch.dtype, is_wide: bool, blocks: int) -> kl.Kernel:
    variant = f"{CUDA_TYPES[dtype]}, {int(is_wide)}"
    return kl.Kernel(
        _SOURCE,
        f"softmax_in_clusters<{variant}, {blocks}>" if blocks > 1 else f"softmax<{variant}>",
        grid=f"x.size(0) * {blocks}",
        block="threads",
        shared_bytes=f"room * {dtype.itemsize} + 8 * 16",
        args="x, y, x.size(1), room, x.stride(0), x.stride(1)",
    )


def _blocks(row_bytes: int, device: torch.device) -> int:
    """For one row. Any card with clusters takes 8, and a whole Hopper 16. Twelve are slower."""
    card, wanted = torch.cuda.get_device_properties(device), math.ceil(row_bytes / _BLOCK_BYTES)
    if wanted > 8 and card.major == 9 and card.multi_processor_count >= 128:
        return 16
    return max(1, min(wanted, 8)) if card.major >= 9 else 1


def softmax(x: torch.Tensor, *, threads: int | None = None) -> torch.Tensor:
    (m, n), size = x.shape, x.itemsize
    y, blocks = x.new_empty(m, n), _blocks(n * size, x.device)
    room_bytes = min(16 * math.ceil(n * size / (16 * blocks)), _MOST_BLOCK_BYTES)
    threads = threads or 32 * max(1, room_bytes // (32 * _THREAD_BYTES))
    is_wide = x.stride(1) == 1 and x.data_ptr() % 16 == (x.stride(0) - n) * size % 16 == 0
    _kernel(x.dtype, is_wide, blocks)(x=x, y=y, room=room_bytes // size, threads=threads)
    return y
