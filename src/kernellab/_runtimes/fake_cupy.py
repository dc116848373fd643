"""CuPy for a GPU that is not there: arrays with shapes and strides, and no kernels of its own."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

import numpy as np
import torch

from kernellab._binaries.launch_log import NeedsGpu


def _needs_gpu(*_: object, **__: object) -> NoReturn:
    raise NeedsGpu("It calls CuPy, which builds its code only on a GPU. Compile it there.")


class _Array:
    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor, self.shape, self.ndim = tensor, tuple(tensor.shape), tensor.ndim
        self.dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
        self.size, self.itemsize, self.nbytes = tensor.numel(), tensor.itemsize, tensor.nbytes
        self.strides = tuple(stride * tensor.itemsize for stride in tensor.stride())

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        data = self._tensor.data_ptr(), False
        return {
            "shape": self.shape,
            "strides": self.strides,
            "typestr": self.dtype.str,
            "data": data,
        }

    def __len__(self) -> int:
        return len(self._tensor)

    def __getattr__(self, name: str) -> Any:
        return super().__getattribute__(name) if name.startswith("_") else _needs_gpu

    __add__ = __sub__ = __mul__ = __truediv__ = __matmul__ = __rmul__ = _needs_gpu
    __getitem__ = __setitem__ = _needs_gpu


def _new(shape: Any, dtype: Any = float, *_: object, **__: object) -> _Array:
    return _Array(torch.empty(shape, dtype=getattr(torch, np.dtype(dtype).name), device="meta"))


def _viewed(given: object) -> object:
    return _Array(given) if isinstance(given, torch.Tensor) else given


def _like(other: _Array, dtype: Any = None) -> _Array:
    return _new(other.shape, dtype or other.dtype)


def _drawn(*shape: int, dtype: Any = float) -> _Array:
    return _new(shape, dtype)


class _Stream(nullcontext[None]):
    ptr = 0

    def __init__(self, *_: object, **__: object) -> None:
        super().__init__()

    def synchronize(self) -> None:
        """Nothing runs."""


class _Module(ModuleType):
    """A kernel object can be made, as files do while they load. Running anything is refused."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if isinstance(found := getattr(np, name, None), type):
            return found
        return (lambda *_, **__: _needs_gpu) if name.endswith("Kernel") else _needs_gpu


def _module(name: str, **members: object) -> ModuleType:
    module = _Module(name)
    vars(module).update(members)
    return module


@contextmanager
def fake_cupy(*classes: type) -> Iterator[None]:
    """Inside, `import cupy` gives this with the `classes`, whether CuPy is installed or not."""
    stream = type("Stream", (_Stream,), {"null": _Stream()})
    streams = {"Stream": stream, "ExternalStream": stream, "get_current_stream": stream}
    members: dict[str, object] = {
        **dict.fromkeys(("empty", "zeros", "ones"), _new),
        **dict.fromkeys(("empty_like", "zeros_like", "ones_like"), _like),
        **{class_.__name__: class_ for class_ in classes},
        "ndarray": _Array,
        **dict.fromkeys(("asarray", "from_dlpack"), _viewed),
        "random": _module("cupy.random", rand=_drawn, randn=_drawn),
        "cuda": _module(
            "cupy.cuda", **streams, runtime=SimpleNamespace(deviceSynchronize=lambda: None)
        ),
    }
    before = sys.modules.pop("cupy", None)
    sys.modules["cupy"] = _module("cupy", **members)
    try:
        yield
    finally:
        del sys.modules["cupy"]
        sys.modules.update({"cupy": before} if before else {})
