"""The fake GPU's tensors for compiled host code, which takes them through DLPack."""

import copy
import ctypes
import dataclasses
from typing import Any

import torch

from kernellab._libraries.torch import storage_at, without_torch_function

_CUDA = 2  # kDLCUDA

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _TensorStart(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("device_type", ctypes.c_int))


class FakeTensor:
    """It has the tensor's type, layout and made-up address, which nothing may read."""

    def __init__(self, tensor: torch.Tensor) -> None:
        address = tensor.data_ptr()
        with without_torch_function():
            cpu, nbytes = torch.device("cpu"), tensor.untyped_storage().nbytes()
            self._tensor = torch.empty(0, dtype=tensor.dtype, device=cpu)
            self._tensor.set_(storage_at(address, cpu, nbytes), 0, tensor.shape, tensor.stride())

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, 0

    def __dlpack__(self, **_: object) -> object:
        capsule = torch.to_dlpack(self._tensor)  # type: ignore[attr-defined]
        _TensorStart.from_address(_capsule_pointer(capsule, b"dltensor")).device_type = _CUDA
        return capsule


def exportable(value: Any) -> Any:
    """The value, with a `FakeTensor` for each tensor of the fake GPU in it."""
    if isinstance(value, torch.Tensor):
        return FakeTensor(value) if value.is_cuda else value
    if isinstance(value, tuple | list):
        items = list(map(exportable, value))
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, dict):
        return {name: exportable(item) for name, item in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        twin = copy.copy(value)
        for field in dataclasses.fields(value):  # It may be frozen.
            object.__setattr__(twin, field.name, exportable(getattr(value, field.name)))
        return twin
    return value
