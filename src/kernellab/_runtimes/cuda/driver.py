"""The CUDA driver's calls, with their error codes turned into exceptions.

It imports torch late: a program that is being captured may not use it, or not yet.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from cuda.bindings import driver as cu

if TYPE_CHECKING:
    import torch


class CudaError(RuntimeError):
    def __init__(self, status: Any) -> None:
        text = cu.cuGetErrorString(status)[1] or b"unknown"
        super().__init__(f"CUDA error: {text.decode()} ({status.name})")
        self.error_code, self.name = int(status), status.name


def ok(result: tuple[Any, ...]) -> Any:
    """The value that a cuda-bindings call returned after its status."""
    status, *values = result
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        import torch

        raise torch.OutOfMemoryError("CUDA out of memory")
    if status != cu.CUresult.CUDA_SUCCESS:
        raise CudaError(status)
    return values[0] if len(values) == 1 else tuple(values)


def synchronize() -> None:
    """Waits for every stream."""
    ok(cu.cuCtxSynchronize())


def private_stream() -> torch.cuda.Stream:
    """A stream that no user's code can be given: torch's own come from a pool that repeats."""
    import torch

    handle = ok(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
    return torch.cuda.ExternalStream(int(handle))


@functools.cache
def attribute(name: str, index: int) -> int:
    """Asking for a clock's rate takes milliseconds."""
    key = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(ok(cu.cuDeviceGetAttribute(key, index)))
