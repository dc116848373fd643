"""Tensor descriptors in the interpreter of Triton 3.4 and 3.5, which refuses some right ones."""

from collections.abc import Callable
from typing import Any

from kernellab._model.errors import Unsupported


def require_interpretable(validate: Callable[[Any], None], descriptor: Any) -> None:
    """They take strides for bytes, though they count elements. That is no fault of the kernel."""
    import triton

    if triton.__version__.startswith(("3.4.", "3.5.")):
        itemsize = descriptor.base.dtype.element_ty.primitive_bitwidth // 8
        strides = [stride.data.item() for stride in descriptor.strides[:-1]]
        if any(s % 16 for s in strides) and not any(s * itemsize % 16 for s in strides):
            raise Unsupported(
                "Interpreting a descriptor whose strides are no multiples of 16 elements needs "
                "Triton 3.6 or later. Check it on a GPU, or at another size."
            )
    validate(descriptor)
