"""Between a tensor as users' code sees it and as the lab holds it. Both share their memory.

torch lacks most operations on unsigned, e8m0 and packed types, above all on a GPU. So the lab only
ever views those.
"""

from collections.abc import Callable

import torch

from kernellab._check.tensors import bits, torch_dtype
from kernellab._model.dtypes import Encoding, encoding_of
from kernellab._model.task import TensorType

_NEGATIVE_ZERO = 0x8
"""Of fp4."""


def stated_dtype(type_: TensorType) -> torch.dtype:
    return torch_dtype(type_.encoding or type_.dtype)


def as_stated(tensor: torch.Tensor, encoding: Encoding | None) -> torch.Tensor:
    if not encoding:
        return tensor
    if encoding.kind == "complex":
        return torch.view_as_complex(tensor)
    return tensor.view(torch_dtype(encoding))


def as_held(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_complex():
        return torch.view_as_real(tensor.resolve_conj())
    return bits(tensor) if encoding_of(tensor.dtype) else tensor


def through_held(
    tensor: torch.Tensor, change: Callable[[torch.Tensor], torch.Tensor]
) -> torch.Tensor:
    """For a copy or a move, which torch may lack for the tensor's own type."""
    if tensor.is_complex() or not encoding_of(tensor.dtype):
        return change(tensor)
    return change(bits(tensor)).view(tensor.dtype)


def is_real(dtype: torch.dtype) -> bool:
    """torch calls e8m0 and packed fp4 floating-point types too, but those cannot be widened."""
    return dtype.is_floating_point and not encoding_of(dtype)


def as_integers(held: torch.Tensor, type_: TensorType | None) -> torch.Tensor:
    """In int64, where equal values have equal numbers. The upper half of u64 is negative."""
    values = (bits(held) if held.dtype == torch.bool else held).long()
    if type_ and type_.kind == "unsigned" and held.itemsize < 8:
        return values & (1 << 8 * held.itemsize) - 1
    if type_ and type_.type_name == "f4x2":
        low, high = (half.where(half != _NEGATIVE_ZERO, 0) for half in (values & 15, values >> 4))
        return high << 4 | low
    return values


def integer_limits(type_: TensorType) -> tuple[int, int]:
    """The least and the greatest value."""
    if type_.dtype.name == "bool":
        return 0, 1
    info = torch.iinfo(
        stated_dtype(type_) if type_.kind == "unsigned" else torch_dtype(type_.dtype)
    )
    return info.min, info.max


def mismatch_of(value: object, type_: TensorType, is_held: bool = True) -> str | None:
    """Says how a value is not a tensor of the type, as the lab holds it or else as it is stated."""
    if not isinstance(value, torch.Tensor):
        return f"'{type_.name}' is {type(value).__name__}, not a tensor."
    held, stated = (
        (torch_dtype(type_.dtype), type_.shape),
        (stated_dtype(type_), type_.stated_shape),
    )
    if (value.dtype, value.shape) == (held if is_held else stated):
        return None
    if is_held and type_.kind == "complex" and value.dtype in (torch.float32, torch.float64):
        value = torch.view_as_complex(value.contiguous()) if value.shape[-1:] == (2,) else value
    found = f"{str(value.dtype).removeprefix('torch.')}[{','.join(map(str, value.shape))}]"
    return f"'{type_.name}' is {found}, and the signature says {type_}."
