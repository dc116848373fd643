"""Loading a cubin, and launching one of its kernels on torch's current stream."""

import ctypes
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from cuda.bindings import driver as cu

from kernellab._model.binary import Launch
from kernellab._model.capture import LAUNCH_ATTRIBUTES
from kernellab._runtimes.cuda.driver import ok

_ATTRIBUTE = cu.CUfunction_attribute
_MAY_USE_SHARED = _ATTRIBUTE.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES


class LoadedKernel:
    """It stays loaded for as long as the process lives, on the GPU that was current."""

    def __init__(self, cubin: bytes, symbol: str) -> None:
        torch.cuda.synchronize()  # This makes the GPU's context the current one.
        self._module = ok(cu.cuModuleLoadData(cubin))
        self.function = ok(cu.cuModuleGetFunction(self._module, symbol.encode()))
        self.most_threads = self._ask(_ATTRIBUTE.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)
        self.static_shared_bytes = self._ask(_ATTRIBUTE.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)
        self._allowed_shared_bytes = self._ask(_MAY_USE_SHARED)

    def _ask(self, attribute: object) -> int:
        return int(ok(cu.cuFuncGetAttribute(attribute, self.function)))

    def configure(self, settings: Mapping[str, int]) -> None:
        """`settings` are attributes of the function, by the names of FUNCTION_SETTINGS."""
        for name, value in settings.items():
            attribute = getattr(_ATTRIBUTE, f"CU_FUNC_ATTRIBUTE_{name.upper()}")
            if self._ask(attribute) != value:  # What the compiler fixed may not even be repeated.
                ok(cu.cuFuncSetAttribute(self.function, attribute, value))

    def set_variable(self, name: str, value: bytes) -> None:
        address, nbytes = ok(cu.cuModuleGetGlobal(self._module, name.encode()))
        ok(cu.cuMemcpyHtoD(address, value, min(nbytes, len(value))))

    def launch(
        self,
        launch: Launch,
        arguments: Sequence[bytes],
        attributes: Mapping[str, Sequence[int]] | None = None,
    ) -> None:
        """`attributes` go by the names of LAUNCH_ATTRIBUTES."""
        if launch.shared_bytes > self._allowed_shared_bytes:
            ok(cu.cuFuncSetAttribute(self.function, _MAY_USE_SHARED, launch.shared_bytes))
            self._allowed_shared_bytes = launch.shared_bytes
        # The driver takes the address of an array of the arguments' addresses.
        pointers = (ctypes.c_char_p * len(arguments))(*arguments)
        address = ctypes.addressof(pointers) if arguments else 0
        stream = torch.cuda.current_stream().cuda_stream
        if attributes:
            config = configuration(launch, attributes, stream)
            ok(cu.cuLaunchKernelEx(config, self.function, address, 0))
            return
        extents = (*launch.grid, *launch.block)
        ok(cu.cuLaunchKernel(self.function, *extents, launch.shared_bytes, stream, address, 0))


def configuration(launch: Launch, attributes: Mapping[str, Sequence[int]], stream: int) -> Any:
    """The driver's CUlaunchConfig."""
    config, listed = cu.CUlaunchConfig(), []
    config.gridDimX, config.gridDimY, config.gridDimZ = launch.grid
    config.blockDimX, config.blockDimY, config.blockDimZ = launch.block
    config.sharedMemBytes, config.hStream = launch.shared_bytes, cu.CUstream(stream)
    for name, values in attributes.items():
        # Each kind has its own member of a union, and all of these are plain integers.
        raw = struct.pack(f"<I4x{len(values)}i", LAUNCH_ATTRIBUTES[name].number, *values)
        listed.append(attribute := cu.CUlaunchAttribute())
        ctypes.memmove(attribute.getPtr(), raw, len(raw))
    config.attrs, config.numAttrs = listed, len(listed)
    return config
