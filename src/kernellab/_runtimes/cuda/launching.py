"""Loading a cubin, and launching one of its kernels on torch's current stream."""

import ctypes
from collections.abc import Sequence

import torch
from cuda.bindings import driver as cu

from kernellab._model.binary import Launch
from kernellab._runtimes.cuda.driver import ok

_ATTRIBUTE = cu.CUfunction_attribute
_MAY_USE_SHARED = _ATTRIBUTE.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES


class LoadedKernel:
    """It stays loaded for as long as the process lives, on the card that was current."""

    def __init__(self, cubin: bytes, symbol: str) -> None:
        torch.cuda.synchronize()  # This makes the card's context the current one.
        module = ok(cu.cuModuleLoadData(cubin))
        self.function = ok(cu.cuModuleGetFunction(module, symbol.encode()))
        self.most_threads = self._ask(_ATTRIBUTE.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)
        self.static_shared_bytes = self._ask(_ATTRIBUTE.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)
        self._allowed_shared_bytes = self._ask(_MAY_USE_SHARED)

    def _ask(self, attribute: object) -> int:
        return int(ok(cu.cuFuncGetAttribute(attribute, self.function)))

    def launch(self, launch: Launch, arguments: Sequence[bytes]) -> None:
        if launch.shared_bytes > self._allowed_shared_bytes:
            ok(cu.cuFuncSetAttribute(self.function, _MAY_USE_SHARED, launch.shared_bytes))
            self._allowed_shared_bytes = launch.shared_bytes
        # The driver takes the address of an array of the arguments' addresses.
        pointers = (ctypes.c_char_p * len(arguments))(*arguments)
        address = ctypes.addressof(pointers) if arguments else 0
        stream = torch.cuda.current_stream().cuda_stream
        extents = (*launch.grid, *launch.block)
        ok(cu.cuLaunchKernel(self.function, *extents, launch.shared_bytes, stream, address, 0))
