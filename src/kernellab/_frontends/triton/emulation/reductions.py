"""Reductions and scans. As on a GPU, they combine in a tree, and round at each step."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import triton.language as tl

from kernellab._frontends.triton.emulation.floats import Array
from kernellab._frontends.triton.emulation.operators import BlockAsCondition
from kernellab._frontends.triton.emulation.values import cast, plain, tensor_of, to_tensor
from kernellab._libraries import triton as internals

Combine = Callable[..., Any]

_UFUNCS: dict[Combine, np.ufunc] = {
    internals.combine_sum.get(): np.add,
    internals.combine_product.get(): np.multiply,
    internals.combine_max.get(): np.fmax,
    internals.combine_min.get(): np.fmin,
}


def reduce(input: Any, axis: Any, combine_fn: Combine, keep_dims: Any = False, **_: object) -> Any:
    """`tl.reduce`."""
    if isinstance(input, tl.tensor):
        return reduce((input,), axis, combine_fn, keep_dims)[0]
    axis, dtypes = plain(axis), [tensor.dtype for tensor in input]
    arrays = [_axis_first(tensor, axis) for tensor in input]
    if ufunc := _ufunc(combine_fn, dtypes):
        arrays = [ufunc.reduce(arrays[0], dtype=arrays[0].dtype, keepdims=True)]
    while len(arrays[0]) > 1:  # A block's length is a power of two.
        even, odd = ([array[start::2] for array in arrays] for start in (0, 1))
        arrays = _combined(combine_fn, even, odd, dtypes)
    if not plain(keep_dims):
        arrays = [array[0, ...] for array in arrays]
    elif axis is None:
        arrays = [array.reshape([1] * len(input[0].shape)) for array in arrays]
    else:
        arrays = [np.moveaxis(array, 0, axis) for array in arrays]
    return tuple(map(tensor_of, arrays, dtypes))


def scan(input: Any, axis: Any, combine_fn: Combine, reverse: Any = False, **_: object) -> Any:
    """`tl.associative_scan`."""
    if isinstance(input, tl.tensor):
        return scan((input,), axis, combine_fn, reverse)[0]
    axis, dtypes = plain(axis), [tensor.dtype for tensor in input]
    direction = -1 if plain(reverse) else 1
    arrays = [_axis_first(tensor, axis)[::direction].copy() for tensor in input]
    if ufunc := _ufunc(combine_fn, dtypes):
        arrays = [ufunc.accumulate(arrays[0], dtype=arrays[0].dtype)]
    else:
        for distance in (1 << step for step in range((len(arrays[0]) - 1).bit_length())):
            earlier, later = [a[:-distance] for a in arrays], [a[distance:] for a in arrays]
            results = _combined(combine_fn, earlier, later, dtypes)
            for array, result in zip(later, [result.copy() for result in results], strict=True):
                array[...] = result
    return tuple(map(tensor_of, (np.moveaxis(a[::direction], 0, axis) for a in arrays), dtypes))


def _axis_first(tensor: Any, axis: int | None) -> Array:
    if not isinstance(tensor, tl.tensor):
        raise TypeError(f"Only a tensor can be reduced or scanned, not {tensor!r}.")
    data: Array = tensor.handle.data
    if axis is None:
        return data.ravel()
    if not -len(tensor.shape) <= axis < len(tensor.shape):
        raise ValueError(f"A tensor of shape {[*map(plain, tensor.shape)]} has no axis {axis}.")
    return np.moveaxis(data, axis, 0)


def _ufunc(combine: Combine, dtypes: Sequence[Any]) -> np.ufunc | None:
    """A faster way, for the types whose error hardly depends on the order."""
    is_narrow = dtypes[0].is_floating() and dtypes[0].primitive_bitwidth < 32
    return None if is_narrow else _UFUNCS.get(plain(combine))


def _combined(
    combine: Combine, left: Sequence[Array], right: Sequence[Array], dtypes: Sequence[Any]
) -> list[Array]:
    """The function is written for scalars. Unless it branches on one, it takes all at once."""

    def call(*arrays: Array) -> list[Array]:
        results = plain(combine)(*map(tensor_of, arrays, [*dtypes, *dtypes]))
        results = results if isinstance(results, tuple | list | tl.tuple) else [results]
        if len(results) != len(dtypes):
            raise TypeError(f"The function returns {len(results)} values for {len(dtypes)}.")
        return [
            cast(to_tensor(result), dtype).handle.data
            for result, dtype in zip(results, dtypes, strict=True)
        ]

    shape, size = left[0].shape, left[0].size
    # Flat and padded, since the length of a block must be a power of two.
    flat = [np.resize(array, 1 << (size - 1).bit_length()) for array in (*left, *right)]
    try:
        results = [np.resize(result, size) for result in call(*flat)]
    except BlockAsCondition:
        rows = [call(*(array[index, ...] for array in flat)) for index in range(size)]
        results = [np.concatenate(column) for column in zip(*rows, strict=True)]
    return [result.reshape(shape) for result in results]
