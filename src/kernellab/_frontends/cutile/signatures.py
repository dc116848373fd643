"""The signature that a launch would specialise a kernel to. cuTile needs a driver to derive it."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from kernellab._libraries.cutile import annotated_function
from kernellab._model.errors import Unsupported

_ALIGNMENT = 16
_MOST_SPECIALISED_AXES = 5


def signature_of(kernel: Any, arguments: Sequence[object]) -> Any:
    from cuda.tile.compilation import CallingConvention, KernelSignature

    annotations = annotated_function.of(kernel).parameter_annotations
    if len(arguments) != len(annotations):
        raise TypeError(f"The kernel takes {len(annotations)} arguments, not {len(arguments)}.")
    constraints = list(map(_constraint, arguments, annotations))
    # A launch takes the earliest convention that can express the signature.
    try:
        return KernelSignature(constraints, CallingConvention.cutile_python_v1())
    except ValueError:
        return KernelSignature(constraints, CallingConvention.cutile_python_v2())


def _constraint(value: object, annotation: Any) -> Any:
    import cuda.tile as ct
    from cuda.tile import compilation

    if isinstance(value, tuple):
        items = getattr(annotation, "items", None) or itertools.repeat(
            getattr(annotation, "each", annotation)
        )
        return compilation.TupleConstraint(list(map(_constraint, value, items)))
    if not isinstance(value, torch.Tensor) and hasattr(value, "__cuda_array_interface__"):
        value = _as_meta_tensor(value.__cuda_array_interface__)
    if isinstance(value, torch.Tensor):
        return _array([value], annotation.array)
    if isinstance(value, list) and value and all(isinstance(v, torch.Tensor) for v in value):
        element = _array(value, annotation.list and annotation.list.element)
        return compilation.ListConstraint(element, alias_groups=(), elements_may_alias=True)
    if isinstance(value, bool | int | float) and not annotation.constant:
        integer = annotation.scalar.dtype if annotation.scalar else ct.int32
        dtype = ct.bool_ if isinstance(value, bool) else integer
        return compilation.ScalarConstraint(ct.float32 if isinstance(value, float) else dtype)
    if dataclasses.is_dataclass(value):
        raise Unsupported(f"It passes cuTile a {type(value).__name__}. Compile it on the GPU.")
    return compilation.ConstantConstraint(
        _dtype(value) if isinstance(value, torch.dtype) else value
    )


def _as_meta_tensor(array: dict[str, Any]) -> torch.Tensor:
    """It has the array's shape, strides and alignment."""
    dtype = getattr(torch, np.dtype(array["typestr"]).name)
    dense = torch.empty(array["shape"], dtype=dtype, device="meta")
    strides = [step // dense.itemsize for step in array.get("strides") or ()] or dense.stride()
    return dense.as_strided(dense.shape, strides, array["data"][0] % _ALIGNMENT // dense.itemsize)


def _dtype(dtype: torch.dtype) -> Any:
    import cuda.tile as ct

    name = str(dtype).removeprefix("torch.")
    if (found := getattr(ct, "bool_" if name == "bool" else name, None)) is None:
        raise Unsupported(f"cuTile has no type {name}.")
    return found


def _array(tensors: Sequence[torch.Tensor], annotation: Any) -> Any:
    """Assumes what holds of all the tensors. Naming static axes ends the guessing at ones."""
    import cuda.tile as ct
    from cuda.tile.compilation import ArrayConstraint

    first = tensors[0]
    specialised = first.ndim <= _MOST_SPECIALISED_AXES

    def divisors(rows: list[Sequence[int]], divisor: int) -> list[int]:
        columns = zip(*rows, strict=True)
        return [divisor if specialised and not any(v % divisor for v in c) else 1 for c in columns]

    def constants(rows: list[Sequence[int]], static: Sequence[int]) -> list[int | None]:
        axes = {axis % first.ndim for axis in static}
        return [
            column[0] if axis in axes or (specialised and not axes and {*column} == {1}) else None
            for axis, column in enumerate(zip(*rows, strict=True))
        ]

    shapes: list[Sequence[int]] = [tensor.shape for tensor in tensors]
    strides: list[Sequence[int]] = [tensor.stride() for tensor in tensors]
    is_aligned = not any(tensor.data_ptr() % _ALIGNMENT for tensor in tensors)
    return ArrayConstraint(
        _dtype(first.dtype),
        first.ndim,
        index_dtype=annotation.index_dtype if annotation else ct.int32,
        stride_lower_bound_incl=0,
        alias_groups=(),
        may_alias_internally=any(map(_may_overlap, tensors)),
        stride_constant=constants(strides, annotation.static_stride_dims if annotation else ()),
        shape_constant=constants(shapes, annotation.static_shape_dims if annotation else ()),
        stride_divisible_by=divisors(strides, _ALIGNMENT // first.itemsize),
        shape_divisible_by=divisors(shapes, _ALIGNMENT),
        base_addr_divisible_by=_ALIGNMENT if is_aligned else 1,
    )


def _may_overlap(tensor: torch.Tensor) -> bool:
    reach = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if stride < max(reach, 1):
            return True
        reach = stride * size
    return False
