"""Launching on torch's current stream: a cubin's kernel, or a library's host function."""

import ctypes
import functools
import struct
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from cuda.bindings import driver as cu

from kernellab._binaries.cubin import LAUNCH_ATTRIBUTES
from kernellab._model.binary import Launch
from kernellab._model.errors import UsageError
from kernellab._runtimes.cuda.driver import ok

_ATTRIBUTE = cu.CUfunction_attribute
_MAY_USE_SHARED = _ATTRIBUTE.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
_WORDS = {1: ctypes.c_int8, 2: ctypes.c_int16, 4: ctypes.c_int32, 8: ctypes.c_int64}
_NUMBERS: dict[str | None, Any] = {"f32": ctypes.c_float, "f64": ctypes.c_double}
_NUMBERS |= {"u8": ctypes.c_uint8, "u16": ctypes.c_uint16}
# TMA only moves bits, so a type's width is all that matters.
_WIDTHS = {1: "UINT8", 2: "UINT16", 4: "UINT32", 8: "UINT64"}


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


class HostFunction:
    """A function of a shared library, which launches its kernels itself."""

    def __init__(self, library: bytes, name: str) -> None:
        with tempfile.NamedTemporaryFile(prefix="kernellab-", suffix=".so") as file:
            Path(file.name).write_bytes(library)
            self._library = ctypes.CDLL(file.name)
        if not hasattr(self._library, name):
            raise UsageError(f'The host function {name} is not exported. Declare it extern "C".')
        self._function = self._library[name]
        self._library.kernellab_last_error.restype = ctypes.c_char_p

    def call(self, types: Sequence[str | None], arguments: Sequence[bytes]) -> None:
        """`types` are the lab's names of those that are numbers."""
        typed = [
            _NUMBERS.get(type_, _WORDS[len(raw)]).from_buffer_copy(raw)
            for type_, raw in zip(types, arguments, strict=True)
        ]
        # It launches on the default stream, which does not wait for torch's others.
        stream, default = torch.cuda.current_stream(), torch.cuda.default_stream()
        if stream != default:
            default.wait_stream(stream)
        self._function(*typed)
        if stream != default:
            stream.wait_stream(default)
        if error := self._library.kernellab_last_error():
            raise RuntimeError(f"CUDA error: {error.decode()}")


@functools.lru_cache(256)
def encode_tensor_map(
    address: int,
    itemsize: int,
    shape: tuple[int, ...],
    strides_bytes: tuple[int, ...],
    box: tuple[int, ...],
    swizzle_bytes: int,
) -> bytes:
    swizzle = f"{swizzle_bytes}B" if swizzle_bytes else "NONE"
    found = ok(
        cu.cuTensorMapEncodeTiled(
            getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{_WIDTHS[itemsize]}"),
            len(shape),
            address,
            [cu.cuuint64_t(length) for length in reversed(shape)],
            # The driver refuses a null pointer even where it reads no stride.
            [cu.cuuint64_t(stride) for stride in reversed(strides_bytes or (0,))],
            [cu.cuuint32_t(side) for side in reversed(box)],
            [cu.cuuint32_t(1) for _ in box],
            cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(cu.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
            cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    )
    return ctypes.string_at(found.getPtr(), 128)
