"""Tensors as bits, and in pieces small enough for temporaries not to matter."""

from collections.abc import Iterator

import torch

from kernellab._model.dtypes import DType, Encoding

Tensors = dict[str, torch.Tensor]

CHUNK = 1 << 26
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def torch_dtype(dtype: DType | Encoding) -> torch.dtype:
    found: torch.dtype = getattr(torch, dtype.torch_name)
    return found


def bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(_INTEGERS[tensor.itemsize])


def pattern(byte: int, itemsize: int) -> int:
    """What `bits` reads where every byte has this value."""
    return int.from_bytes(bytes([byte]) * itemsize, "little", signed=itemsize > 1)


def same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    a, b = bits(a), bits(b)
    if a.numel() <= 4 * CHUNK:
        return torch.equal(a, b)
    axis = max(range(a.ndim), key=a.size)
    count = a.numel() // CHUNK
    return all(map(torch.equal, a.chunk(count, axis), b.chunk(count, axis)))


def pieces(numel: int) -> Iterator[slice]:
    """Even pieces, so that none is too short to have a typical value."""
    size = -(-numel // max(1, -(-numel // CHUNK)))
    return (slice(start, start + size) for start in range(0, numel, max(size, 1)))
