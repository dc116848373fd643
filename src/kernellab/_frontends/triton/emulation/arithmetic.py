"""Conversions, arithmetic, dots and atomics, as the GPU rounds them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl

from kernellab._frontends.triton.emulation import floats
from kernellab._frontends.triton.emulation.floats import Array
from kernellab._frontends.triton.emulation.values import (
    Handle,
    handle_of,
    new_handle,
    numbers_of,
    tensor_of,
)
from kernellab._frontends.triton.gaps import refuse

Inner = Callable[..., Any]

_TF32_BITS = np.uint32(0xFFFFE000)


def bf16_constant(builder: Any, value: float) -> Handle:
    return handle_of(np.array([value], np.float32), tl.bfloat16)


def cast(builder: Any, source: Handle, dtype: Any) -> Handle:
    return handle_of(numbers_of(source), dtype)


def convert(builder: Any, source: Handle, dtype: Any, rounding: Any) -> Handle:
    numbers = numbers_of(source)
    if rounding is not None and rounding.name == "RTZ":
        numbers = floats.toward_zero(numbers, dtype.scalar.name)
    return handle_of(numbers, dtype)


def unary(builder: Any, x: Handle, operation: Callable[[Array], Array]) -> Handle:
    return handle_of(operation(numbers_of(x)), x.dtype)


def binary(builder: Any, a: Handle, b: Handle, operation: Callable[..., Array]) -> Handle:
    """f32 has over twice the digits of bf16, so rounding to both in turn does no harm."""
    if a.dtype.scalar.name.startswith("fp8"):
        refuse("arithmetic on fp8 values")
    if a.data.dtype == b.data.dtype == np.bool_:  # A sum of int1 wraps, and numpy's would not.
        return handle_of(operation(a.data.astype(np.int8), b.data.astype(np.int8)) & 1, tl.int1)
    result = operation(numbers_of(a), numbers_of(b))
    return handle_of(result, tl.int1 if result.dtype == np.bool_ else a.dtype)


def minimum(builder: Any, a: Handle, b: Handle) -> Handle:
    """A NaN loses to a number, unless the kernel asks to propagate it."""
    return binary(builder, a, b, np.fmin)


def maximum(builder: Any, a: Handle, b: Handle) -> Handle:
    return binary(builder, a, b, np.fmax)


def clamp(builder: Any, x: Handle, low: Handle, high: Handle, nans: Any) -> Handle:
    least, most = (np.minimum, np.maximum) if nans == tl.PropagateNan.ALL else (np.fmin, np.fmax)
    return binary(builder, binary(builder, x, low, most), high, least)


def fma(builder: Any, x: Handle, y: Handle, z: Handle) -> Handle:
    return handle_of(numbers_of(x).astype(np.float64) * numbers_of(y) + numbers_of(z), z.dtype)


def dot(builder: Any, a: Handle, b: Handle, sums: Handle, precision: Any, *_: object) -> Handle:
    left, right = numbers_of(a), numbers_of(b)
    if a.data.dtype == np.float32 and precision.name == "TF32":
        left, right = ((x.view(np.uint32) & _TF32_BITS).view(np.float32) for x in (left, right))
    if a.data.dtype == np.float32 and precision.name == "BF16x3":
        (left_high, left_low), (right_high, right_low) = _bf16_parts(left), _bf16_parts(right)
        lesser = np.nan_to_num(left_low @ right_high + left_high @ right_low, nan=0)
        return handle_of(left_high @ right_high + lesser + sums.data, sums.dtype)
    wide = np.float32 if sums.dtype.is_fp16() else sums.data.dtype
    return handle_of(left.astype(wide) @ right.astype(wide) + sums.data, sums.dtype)


def _bf16_parts(values: Array) -> tuple[Array, Array]:
    high = floats.decode(floats.encode(values, "bf16"), "bf16")
    return high, floats.decode(floats.encode(values - high, "bf16"), "bf16")


def atomic(
    inner: Inner, builder: Any, kind: Any, pointers: Handle, value: Handle, mask: Handle, *rest: Any
) -> Handle:
    """Triton adds only the types that C++ has. Each sum is rounded, also on a shared address."""
    if not value.dtype.scalar.is_bf16():
        return inner(builder, kind, pointers, value, mask, *rest)
    before = np.zeros(pointers.data.shape, np.uint16)
    at, waiting = tensor_of(pointers.data, pointers.dtype.scalar), np.flatnonzero(mask.data)
    while waiting.size:
        first = np.unique(pointers.data.flat[waiting], return_index=True)[1]
        is_next = np.zeros(before.shape, np.bool_)
        is_next.flat[waiting[first]] = True
        old = tl.load(at, turn := tensor_of(is_next, tl.int1)).handle
        tl.store(at, tensor_of(binary(builder, old, value, np.add).data, tl.bfloat16), turn)
        before[is_next], waiting = old.data[is_next], np.delete(waiting, first)
    return new_handle(before, tl.bfloat16)


def load_block(inner: Inner, builder: Any, block: Any, axes: Any, padding: Any, *rest: Any) -> Any:
    return _padded(inner(builder, block, axes, padding, *rest), padding, block, axes)


def load_by_descriptor(
    inner: Inner, builder: Any, descriptor: Any, offsets: Any, *rest: Any
) -> Any:
    padding = getattr(descriptor, "padding", None)  # Triton 3.4 pads only with zeros.
    return _padded(inner(builder, descriptor, offsets, *rest), padding, descriptor, offsets)


def _padded(loaded: Handle, padding: Any, source: Any, where: Any) -> Handle:
    """Triton casts its NaN to the integer type that holds the bits."""
    if getattr(padding, "name", None) == "PAD_NAN" and floats.is_bits(loaded.dtype.name):
        _, inside = source.materialize_pointers(where)
        loaded.data[~inside] = handle_of(np.array([np.nan]), loaded.dtype).data[0]
    return loaded
