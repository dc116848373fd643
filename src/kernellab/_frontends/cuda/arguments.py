"""Fitting tensors and numbers to a kernel's parameters. What does not fit is never launched."""

import struct
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from kernellab._frontends.cuda.abi import Parameter
from kernellab._model.dtypes import dtype_name
from kernellab._model.errors import Unsupported, UsageError

Argument = tuple[str, Any]
"""How it is written, and its value."""

_FLOATS = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}


def inferred(parameters: Sequence[Parameter], values: Mapping[str, Any]) -> list[Argument]:
    """Goes by names, in any letter case. Without those, pointers go by their order.

    Numbers never do, unless there is only one: (m, n, k) and (m, k, n) look alike.
    """
    tensors = [name for name, value in values.items() if isinstance(value, torch.Tensor)]
    pointers = [p for p in parameters if p.is_pointer]
    if len(pointers) > len(tensors):  # An optional tensor that is not given is a null pointer.
        tensors = [name for name, value in values.items() if name in tensors or value is None]
    numbers = [name for name in values if name not in tensors]
    if len(pointers) != len(tensors):
        raise UsageError(f"there are {len(tensors)} tensors ({', '.join(tensors)}).")
    named = [_match(p, tensors) for p in pointers]
    others = iter(name for name in tensors if name not in named)
    for_pointers = iter([name or next(others) for name in named])

    scalars = [p for p in parameters if not p.is_pointer]
    by_order = [name for name in numbers if name.startswith("arg") and name[3:].isdigit()]
    if by_order and len(by_order) == len(scalars):
        chosen: list[str | None] = list(by_order)
    elif len(scalars) == len(numbers) == 1:
        chosen = list(numbers)
    else:
        chosen = [_match(p, numbers) for p in scalars]
    if None in chosen:
        lost = scalars[chosen.index(None)]
        raise UsageError(f"'{lost}' is none of the case's values ({', '.join(numbers) or 'none'}).")
    for_scalars = map(str, chosen)
    names = [next(for_pointers if p.is_pointer else for_scalars) for p in parameters]
    return [(name, values[name]) for name in names]


def _match(parameter: Parameter, names: list[str]) -> str | None:
    if parameter.name in names:
        return parameter.name
    alike = [name for name in names if name.lower() == parameter.name.lower()]
    return alike[0] if len(alike) == 1 else None


def packed(parameters: Sequence[Parameter], arguments: Sequence[Argument]) -> list[bytes]:
    if len(arguments) != len(parameters):
        given = ", ".join(text for text, _ in arguments)
        raise UsageError(f"it is given {len(arguments)} arguments ({given}).")
    return [
        (_pointer if parameter.is_pointer else _value)(parameter, text, value)
        for parameter, (text, value) in zip(parameters, arguments, strict=True)
    ]


def _pointer(parameter: Parameter, text: str, value: Any) -> bytes:
    if value is None or (text == "0" and value == 0):
        return bytes(8)
    if not isinstance(value, torch.Tensor):
        raise UsageError(f"'{parameter}' is given '{text}', which is no tensor.")
    # Kernels move any type as bytes, or as unsigned words of its size.
    size, is_float = parameter.element_bytes, parameter.kind in ("float", "bfloat")
    if is_float or (value.is_floating_point() and parameter.kind == "signed" and size > 1):
        fits = value.is_floating_point() and parameter.dtype == dtype_name(value.dtype)
    else:
        fits = size <= 1 or size == value.itemsize
    if not fits:
        raise Unsupported(
            f"Its parameter '{parameter}' is given '{text}', which is {dtype_name(value.dtype)}. "
            "Choose the kernel's type with --dtype."
        )
    return value.data_ptr().to_bytes(8, "little")


def _value(parameter: Parameter, text: str, value: Any) -> bytes:
    if isinstance(value, bytes) and len(value) == parameter.nbytes:
        return value
    if not isinstance(value, int | float) or parameter.dtype is None:
        what = "a tensor" if isinstance(value, torch.Tensor) else repr(value)
        raise UsageError(f"'{parameter}' is given '{text}', which is {what}.")
    if parameter.dtype == "f64":
        return struct.pack("<d", value)
    if parameter.dtype == "f32" and abs(value) < 1e38:
        return struct.pack("<f", value)
    if parameter.dtype in _FLOATS:
        rounded = torch.tensor([value], dtype=torch.float64).to(_FLOATS[parameter.dtype])
        return bytes(rounded.view(torch.uint8).tolist())
    if value % 1:
        raise UsageError(f"'{parameter}' is given '{text}', which is {value}.")
    try:
        whole = bool(value) if parameter.kind == "bool" else int(value)
        return whole.to_bytes(parameter.nbytes, "little", signed=parameter.kind == "signed")
    except OverflowError:
        raise Unsupported(f"{text} = {value} does not fit its parameter '{parameter}'.") from None
