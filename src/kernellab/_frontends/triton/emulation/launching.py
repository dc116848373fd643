"""A launch: its grid, and its scalar arguments in the types that the compiler gives them."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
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
_kernels: dict[Callable[..., Any], Any] = {}


def entry_point(kernel: Any) -> Callable[..., Any]:
    """The function that a launch runs for each program."""
    function = rewritten(kernel.fn)
    _kernels.setdefault(function, kernel)
    return function


def kernel_of(function: Callable[..., Any]) -> Any:
    return _kernels[function]


@functools.cache
def jit_function_of(kernel: Any) -> Any:
    """What `triton.jit` makes of the same source where there is a GPU."""
    options = internals.rewriter_options.of(internals.interpreted_rewriter.of(kernel))
    return internals.jit_function(kernel.fn, **options)


def arguments_of(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """By name, as a grid function takes them. Options such as `num_warps` are left out."""
    signature = inspect.signature(function)
    bound = signature.bind(*args, **{k: v for k, v in kwargs.items() if k in signature.parameters})
    bound.apply_defaults()
    return dict(bound.arguments)


def typed(function: Callable[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    result = dict(arguments)
    for parameter in internals.jit_parameters.of(jit_function_of(kernel_of(function))):
        if not parameter.is_constexpr:
            dtype = _ANNOTATIONS.get(parameter.annotation_type)
            is_specialized = not (dtype or parameter.do_not_specialize)
            result[parameter.name] = _typed(arguments[parameter.name], dtype, is_specialized)
    return result


def passed_as(first: Any) -> Callable[[Any], Any]:
    """How a binary takes an argument, if it was compiled for the typed argument `first`."""
    if isinstance(first, tl.tensor):
        return lambda value: _typed(value, first.dtype, is_specialized=False)
    if isinstance(first, tuple):
        parts = list(map(passed_as, first))
        return lambda value: _like(value, [f(v) for f, v in zip(parts, value, strict=True)])
    is_in_memory = hasattr(first, "data_ptr") or hasattr(first, "block_shape")
    return (
        (lambda value: value) if is_in_memory or isinstance(first, torch.dtype) else _fixed(first)
    )


def _fixed(constant: Any) -> Callable[[Any], Any]:
    return lambda _: constant


def _like(given: Any, parts: list[Any]) -> Any:
    return type(given)(*parts) if hasattr(given, "_fields") else tuple(parts)


def _typed(value: Any, dtype: Any, is_specialized: bool) -> Any:
    if isinstance(value, tuple):
        return _like(value, [_typed(part, None, is_specialized) for part in value])
    if hasattr(value, "data_ptr") and not hasattr(value, "new_empty"):
        return internals.to_pointer(value)  # The interpreter would take it for a torch tensor.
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
