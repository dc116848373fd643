"""A CUDA runtime for the host code that CuTe DSL compiles, which then really runs.

Only that code knows its grids, and which of its kernels it launches.
"""

import ctypes
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_void_p
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kernellab._libraries import cute as internals
from kernellab._model.binary import Launch, Target
from kernellab._toolchains.cache import Products

_NOT_SUPPORTED = 801  # cudaErrorNotSupported
_CLUSTER, _PREFERRED_CLUSTER = 4, 11  # Of cudaLaunchAttributeID.
_SMS, _MAJOR, _MINOR, _SHARED_BYTES = 16, 75, 76, 97  # Of cudaDeviceAttr.
_PREFIXES = ("_cu", "cuda_dialect_init", "cuda_dialect_unload")
_WITHOUT_EFFECT = (
    *("_cudaSetDevice", "_cudaFuncSetAttribute", "_cudaKernelSetAttributeForDevice"),
    *("_cudaEventRecord", "_cudaStreamWaitEvent"),
    *("_cudaStreamSynchronize", "_cudaDeviceSynchronize", "cuda_dialect_unload_library_once"),
)


class _Attribute(ctypes.Structure):
    _fields_ = (("id", c_int), ("padding", c_int), ("value", c_uint * 16))


class _LaunchConfig(ctypes.Structure):
    _fields_ = (
        *(("grid", c_uint * 3), ("block", c_uint * 3), ("shared_bytes", c_size_t)),
        *(("stream", c_void_p), ("attributes", POINTER(_Attribute)), ("count", c_uint)),
    )


class Launched(NamedTuple):
    name: str
    stages: Products
    launch: Launch


@dataclass
class FakeRuntime:
    """An exception cannot pass through compiled code, so the caller looks here afterwards.

    Attributes:
        refused: The calls that only a GPU can answer.
    """

    target: Target
    launched: list[Launched] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    _kernels: list[tuple[str, Products]] = field(default_factory=list)

    def link(self, module: Any, stages: Products) -> None:
        """Defines the runtime's functions that a module in MLIR's LLVM dialect only declares."""
        for operation in list(module.body.operations):
            if operation.operation.name != "llvm.func" or len(operation.regions[0].blocks):
                continue
            if (name := operation.attributes["sym_name"].value).startswith(_PREFIXES):
                _kept.append(function := self._function(name, stages))
                type_ = str(operation.attributes["function_type"].value)
                source = _forwarder(name, type_, ctypes.cast(function, c_void_p).value or 0)
                parsed = internals.parse_module(source, module.context)
                operation.erase()
                module.body.append(parsed.body.operations[0])

    def _function(self, name: str, stages: Products) -> Any:
        def get_kernel(handle: Any, library: object, symbol: bytes) -> None:
            self._kernels.append((symbol.decode(), stages))
            handle[0] = len(self._kernels)

        # Each takes only the leading arguments that it needs.
        known: dict[str, tuple[Callable[..., int | None], list[Any]]] = {
            "_cudaLibraryGetKernel": (get_kernel, [POINTER(c_size_t), c_void_p, c_char_p]),
            "_cudaLaunchKernelEx": (self._launch, [POINTER(_LaunchConfig), c_size_t]),
            "_cudaDeviceGetAttribute": (self._device_attribute, [POINTER(c_int), c_int]),
            "_cudaLibraryLoadData": (_any_handle, [POINTER(c_size_t)]),
            "_cudaGetDevice": (_zero, [POINTER(c_int)]),
            "_cuKernelGetAttribute": (_zero, [POINTER(c_int)]),
            "cuda_dialect_init_library_once": (_load, [c_void_p, _INIT, _LOAD]),
            **{idle: (lambda: None, []) for idle in _WITHOUT_EFFECT},
        }
        function, types = known.get(name, (lambda: self._refuse(name.lstrip("_")), []))
        return ctypes.CFUNCTYPE(c_int, *types)(lambda *arguments: function(*arguments) or 0)

    def _refuse(self, call: str) -> int:
        self.refused.append(call)
        return _NOT_SUPPORTED

    def _device_attribute(self, value: Any, which: int) -> int:
        target = self.target
        known = {_SMS: target.sms, _SHARED_BYTES: target.shared_bytes}
        known[_MAJOR], known[_MINOR] = divmod(target.sm, 10)
        if which not in known:
            return self._refuse(f"cudaDeviceGetAttribute({which})")
        value[0] = known[which]
        return 0

    def _launch(self, pointer: Any, handle: int) -> None:
        config = pointer[0]
        given = {each.id: each.value[:3] for each in config.attributes[: config.count]}
        x, y, z = given.get(_PREFERRED_CLUSTER) or given.get(_CLUSTER) or (1, 1, 1)
        launch = Launch(tuple(config.grid), tuple(config.block), config.shared_bytes, (x, y, z))
        self.launched.append(Launched(*self._kernels[handle - 1], launch))


_kept: list[object] = []
"""Compiled code holds their addresses, and calls one as the process ends."""

_INIT = ctypes.CFUNCTYPE(c_int, POINTER(c_void_p))
_LOAD = ctypes.CFUNCTYPE(c_int, POINTER(c_void_p), c_int)


def _zero(value: Any) -> None:
    value[0] = 0


def _any_handle(handle: Any) -> None:
    handle[0] = 1


def _load(state: object, init: Callable[..., int], load_to_device: Callable[..., int]) -> int:
    library = ctypes.pointer(c_void_p())
    return init(library) or load_to_device(library, 0)


def _forwarder(name: str, type_: str, address: int) -> str:
    """A function of that type, such as `!llvm.func<i32 (ptr, i32)>`, that calls the address."""
    result, _, listed = type_.removeprefix("!llvm.func<").removesuffix(")>").partition(" (")
    types = [each.replace("ptr", "!llvm.ptr") for each in listed.split(", ") if each]
    values = [f"%a{index}" for index in range(len(types))]
    parameters = ", ".join(f"{value}: {each}" for value, each in zip(values, types, strict=True))
    returns = "" if result == "void" else f"-> {result}"
    return f"""llvm.func internal @{name}({parameters}) {returns} {{
      %address = llvm.mlir.constant({address} : i64) : i64
      %function = llvm.inttoptr %address : i64 to !llvm.ptr
      %status = llvm.call %function({", ".join(values)}) : !llvm.ptr, ({", ".join(types)}) -> i32
      llvm.return {"%status : i32" if returns else ""}
    }}"""
