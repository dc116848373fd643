"""A launch: its grid, and its scalar arguments in the types that the compiler gives them."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl

from kernellab._frontends.triton.emulation.rewriting import rewritten
from kernellab._frontends.triton.emulation.values import handle_of
from kernellab._libraries import triton as internals

_ANNOTATIONS = {
    "u1": tl.int1,
    **{f"i{bits}": tl.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": tl.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{name: tl.dtype(name) for name in ("fp16", "bf16", "fp32", "fp64")},
}
_parameters: dict[Callable[..., Any], list[Any]] = {}


def entry_point(kernel: Any) -> Callable[..., Any]:
    """The function that a launch runs for each program."""
    function = rewritten(kernel.fn)
    if function not in _parameters:
        options = internals.rewriter_options.of(internals.interpreted_rewriter.of(kernel))
        _parameters[function] = internals.jit_parameters.of(
            internals.jit_function(kernel.fn, **options)
        )
    return function


def arguments_of(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """By name, as a grid function takes them. Options such as `num_warps` are left out."""
    signature = inspect.signature(function)
    bound = signature.bind(*args, **{k: v for k, v in kwargs.items() if k in signature.parameters})
    bound.apply_defaults()
    return dict(bound.arguments)


def typed(function: Callable[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    result = dict(arguments)
    for parameter in _parameters[function]:
        if not parameter.is_constexpr:
            dtype = _ANNOTATIONS.get(parameter.annotation_type)
            is_specialized = not (dtype or parameter.do_not_specialize)
            result[parameter.name] = _typed(arguments[parameter.name], dtype, is_specialized)
    return result


def _typed(value: Any, dtype: Any, is_specialized: bool) -> Any:
    if isinstance(value, tuple):
        parts = [_typed(part, None, is_specialized) for part in value]
        return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
    if not isinstance(value, int | float):
        return value
    if is_specialized and type(value) is int and value == 1:
        return tl.constexpr(1)  # So it has no `.to`, on a GPU either.
    dtype = dtype or _type_of(value)
    return tl.tensor(handle_of(np.array([value]), dtype), dtype)


def _type_of(value: float) -> Any:
    if isinstance(value, bool | float):
        return tl.int1 if isinstance(value, bool) else tl.float32
    return tl.int32 if -(2**31) <= value < 2**31 else tl.int64 if value < 2**63 else tl.uint64
