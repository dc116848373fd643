"""The CUDA driver's calls, with their error codes turned into exceptions."""

from typing import Any

import torch
from cuda.bindings import driver as cu


def ok(result: tuple[Any, ...]) -> Any:
    """The value that a cuda-bindings call returned after its status."""
    status, *values = result
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise torch.OutOfMemoryError("CUDA out of memory")
    if status != cu.CUresult.CUDA_SUCCESS:
        text = cu.cuGetErrorString(status)[1] or b"unknown"
        raise RuntimeError(f"CUDA error: {text.decode()} ({status.name})")
    return values[0] if len(values) == 1 else tuple(values)


def synchronize() -> None:
    """Waits for every stream."""
    ok(cu.cuCtxSynchronize())


def private_stream() -> torch.cuda.Stream:
    """A stream that no user's code can be given: torch's own come from a pool that repeats."""
    handle = ok(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
    return torch.cuda.ExternalStream(int(handle))


def attribute(name: str, index: int) -> int:
    key = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(ok(cu.cuDeviceGetAttribute(key, index)))
