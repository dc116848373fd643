"""A saved launch, as every format's reader gives it."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from kernellab._model.dtypes import dtype_name, lab_dtype
from kernellab._replay.bundle.manifest import Manifest

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@dataclass(frozen=True)
class Captured:
    """What a bundle knows beyond a dump.

    Attributes:
        notes: On each of the kernels.
        untyped: The outputs that are only known as bytes.
    """

    manifest: Manifest
    cubin: bytes
    notes: dict[str, list[str]]
    untyped: list[str]


@dataclass(frozen=True)
class SavedLaunch:
    """
    Attributes:
        tensors: As they were before the launch, by names that are identifiers.
        written: Those that the saved kernel may write.
        outputs: Those that are judged.
        expected: What the outputs should be; empty where that is not known.
        kernels: The saved one first. Each takes by name the `memory_of` every tensor.
    """

    name: str
    tensors: dict[str, torch.Tensor]
    written: list[str]
    outputs: list[str]
    expected: dict[str, torch.Tensor]
    kernels: dict[str, Callable[..., None]]
    captured: Captured | None = None


def in_lab_type(tensor: torch.Tensor) -> torch.Tensor:
    """A type that signatures lack, such as uint32, travels as the integer of its size."""
    return tensor if lab_dtype(tensor.dtype) else tensor.view(_INTEGERS[tensor.itemsize])


def lab_type_name(tensor: torch.Tensor) -> str:
    return dtype_name(in_lab_type(tensor).dtype)


def memory_of(tensor: torch.Tensor) -> torch.Tensor:
    """All from its first element to its last, in the order in which a kernel finds it."""
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return in_lab_type(tensor).as_strided((last + 1 if tensor.numel() else 0,), (1,))


def seen_as(memory: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """Undoes `memory_of`, but for the type."""
    return memory.as_strided(like.shape, like.stride())
