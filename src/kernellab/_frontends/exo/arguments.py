"""What a proc is passed, checked against its signature and its asserts before the call."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from kernellab._frontends.exo.procs import Parameter, Proc
from kernellab._model.dtypes import dtype_name
from kernellab._model.errors import Unsupported, UsageError
from kernellab._model.formula import Formula

_formula = functools.cache(Formula)
_dtype = functools.cache(dtype_name)


def stored_shapes(tensor: torch.Tensor) -> list[tuple[int, ...]]:
    """Its shape in the order of its memory. With an axis of 1 there may be two."""
    forms = [tensor, tensor.mT] if tensor.dim() > 1 else [tensor]
    return list(dict.fromkeys(tuple(form.shape) for form in forms if form.is_contiguous()))


def inferred(proc: Proc, values: Mapping[str, Any]) -> list[Any]:
    """Tensors go in order. Sizes follow from their shapes; other numbers go by name."""
    numbers = {n: v for n, v in values.items() if not isinstance(v, torch.Tensor)}
    numbers = {n.lower(): v for n, v in numbers.items()} | numbers
    named = {
        p.name: numbers.get(p.name, numbers.get(p.name.lower()))
        for p in proc.parameters
        if not p.shape and (p.name in numbers or p.name.lower() in numbers)
    }
    slots = [p for p in proc.parameters if p.is_data and p.name not in named]
    tensors = [value for value in values.values() if isinstance(value, torch.Tensor)]
    if len(slots) != len(tensors):
        raise UsageError(f"the problem has {len(tensors)} tensors.")
    for tensor in tensors:
        _require_dense(tensor)
    sizes = max(
        _readings(slots, tensors),
        key=lambda reading: sum(named.get(axis) == length for axis, length in reading.items()),
        default={},
    )
    chosen = named | sizes | {p.name: tensor for p, tensor in zip(slots, tensors, strict=True)}
    for p in proc.parameters:
        if p.name not in chosen:
            raise UsageError(f"neither the case nor the tensors' shapes give '{p.name}'.")
    return [chosen[p.name] for p in proc.parameters]


def _readings(slots: list[Parameter], tensors: list[torch.Tensor]) -> Iterator[dict[str, int]]:
    """Each way to give the declared axes lengths that all the tensors agree on."""
    for shapes in itertools.product(*map(stored_shapes, tensors)):
        pairs = {
            pair
            for p, shape in zip(slots, shapes, strict=True)
            if len(p.shape or ()) == len(shape)
            for pair in zip(p.shape or (), shape, strict=True)
        }
        if len(dict(pairs)) == len(pairs):
            yield dict(pairs)


def require_fit(proc: Proc, arguments: Sequence[Any]) -> None:
    """A UsageError completes "..., but". What only this case breaks is Unsupported."""
    if len(arguments) != len(proc.parameters):
        raise UsageError(f"it is given {len(arguments)} arguments.")
    pairs = list(zip(proc.parameters, arguments, strict=True))
    for parameter, value in pairs:
        _require_kind(parameter, value)
    sizes = {p.name: value for p, value in pairs if not p.is_data}
    if any(length == 0 for _, v in pairs if isinstance(v, torch.Tensor) for length in v.shape):
        raise Unsupported("Exo's sizes are above 0.")
    for text in proc.asserts:
        if not _formula(text)(sizes):
            raise Unsupported(f"The proc asserts {text}.")
    for parameter, value in pairs:
        if isinstance(value, torch.Tensor):
            _require_dense(value)
            shape = declared_shape(parameter, sizes)
            if shape is not None and math.prod(shape) > value.numel():
                raise UsageError(
                    f"'{parameter.name}' would be {list(shape)}, and is given {list(value.shape)}."
                )


def declared_shape(parameter: Parameter, sizes: Mapping[str, Any]) -> tuple[int, ...] | None:
    if parameter.shape is None:
        return None
    try:
        return tuple(_formula(axis)(sizes) for axis in parameter.shape)
    except UsageError:
        return None


def _require_dense(tensor: torch.Tensor) -> None:
    if not stored_shapes(tensor):
        raise Unsupported("An Exo proc needs tensors that are dense, by rows or by columns.")


def _require_kind(parameter: Parameter, value: Any) -> None:
    name = parameter.name
    if parameter.kind == "unknown":
        raise UsageError(f"the lab cannot pass a '{parameter.declaration}'.")
    if not parameter.is_data:
        if not isinstance(value, int):
            raise UsageError(f"'{name}' is given a {type(value).__name__}.")
    elif not isinstance(value, torch.Tensor):
        if parameter.shape or parameter.dtype not in ("f32", "f64", "i32"):
            raise UsageError(f"'{name}' is given a number.")
    elif (given := _dtype(value.dtype)) != parameter.dtype:
        raise Unsupported(f"Its '{name}' is {parameter.dtype}, and this case has {given}.")
