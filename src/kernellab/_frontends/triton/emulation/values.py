"""Between numpy's numbers and the interpreter's values: a handle is an array and a Triton type."""

import functools
from typing import Any

import numpy as np
import triton.language as tl

from kernellab._frontends.triton.emulation import floats
from kernellab._frontends.triton.emulation.floats import Array
from kernellab._libraries import triton as internals

Handle = Any

new_handle = internals.tensor_handle.get()
to_tensor, cast = internals.to_tensor.get(), internals.cast.get()
_numpy_type = functools.cache(internals.numpy_type.get())


def numbers_of(handle: Handle) -> Array:
    return floats.decode(handle.data, handle.dtype.scalar.name)


def handle_of(numbers: Array, dtype: Any) -> Handle:
    """Rounds the numbers to the type."""
    dtype = dtype.scalar
    if floats.is_bits(dtype.name):
        return new_handle(floats.encode(numbers, dtype.name), dtype)
    return new_handle(numbers.astype(_numpy_type(dtype)), dtype)


def tensor_of(data: Array, dtype: Any) -> Any:
    """`data` is as a handle holds it. With no axes, it gives a scalar."""
    type_ = tl.block_type(dtype, list(data.shape)) if data.shape else dtype
    return tl.tensor(new_handle(np.atleast_1d(data), dtype), type_)


def plain(value: Any) -> Any:
    return value.value if isinstance(value, tl.constexpr) else value
