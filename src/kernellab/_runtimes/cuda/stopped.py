"""What the driver tells of a launch, and of the GPU's memory, while the launch is held up."""

import itertools
from functools import cached_property
from typing import Any

import numpy as np
from cuda.bindings import driver as cu
from numpy.typing import NDArray

from kernellab._binaries.cubin import FUNCTION_SETTINGS, Slot
from kernellab._model.device import DeviceInfo
from kernellab._runtimes.cuda import driver
from kernellab._runtimes.cuda.driver import ok
from kernellab._runtimes.cuda.launch_calls import LaunchCall


def _value(result: tuple[Any, ...]) -> Any:
    """None where the driver has no answer."""
    return ok(result) if result[0] == cu.CUresult.CUDA_SUCCESS else None


class Stopped:
    """It may be used only on the launching thread, and until the launch returns to its caller."""

    def __init__(self, call: LaunchCall) -> None:
        self.call = call

    def is_for_graph(self) -> bool:
        status = _value(cu.cuStreamIsCapturing(self.call.stream))
        return bool(status != cu.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE)

    def synchronize(self) -> None:
        driver.synchronize()

    def info(self) -> DeviceInfo:
        index = int(ok(cu.cuCtxGetDevice()))
        name = ok(cu.cuDeviceGetName(256, index)).partition(b"\0")[0].decode()
        major, minor = (
            driver.attribute(f"COMPUTE_CAPABILITY_{p}", index) for p in ("MAJOR", "MINOR")
        )
        return DeviceInfo(
            "cuda", name, 10 * major + minor, driver.attribute("MULTIPROCESSOR_COUNT", index)
        )

    @cached_property
    def _function(self) -> Any:
        handle = self.call.handle
        is_function = _value(cu.cuFuncGetName(handle)) is not None
        return cu.CUfunction(handle) if is_function else ok(cu.cuKernelGetFunction(handle))

    @cached_property
    def _module(self) -> Any:
        return _value(cu.cuFuncGetModule(self._function))

    def arguments(self) -> list[bytes]:
        answers = (_value(cu.cuFuncGetParamInfo(self._function, i)) for i in itertools.count())
        return self.call.arguments([Slot(*slot) for slot in itertools.takewhile(bool, answers)])

    def settings(self) -> dict[str, int]:
        found = {}
        for name in FUNCTION_SETTINGS:
            attribute = getattr(cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name.upper()}")
            if (value := _value(cu.cuFuncGetAttribute(attribute, self._function))) is not None:
                found[name] = int(value)
        return found

    def variable(self, name: str) -> bytes | None:
        place = self._module and _value(cu.cuModuleGetGlobal(self._module, name.encode()))
        return self.read(int(place[0]), place[1]).tobytes() if place else None

    def mapping(self, address: int) -> tuple[int, int] | None:
        """The start and the end of the driver's allocation. Pinned host memory counts too."""
        kinds = cu.CUpointer_attribute
        if not _value(cu.cuPointerGetAttribute(kinds.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address)):
            return None
        start, nbytes = _value(cu.cuMemGetAddressRange(address)) or (address, 0)
        return int(start), int(start) + nbytes

    def is_elsewhere(self, address: int) -> bool:
        """Whether it is in the host's memory, or in another GPU's."""
        kind, info = (
            _value(cu.cuPointerGetAttribute(getattr(cu.CUpointer_attribute, name), address))
            for name in ("CU_POINTER_ATTRIBUTE_MEMORY_TYPE", "CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL")
        )
        here = _value(cu.cuCtxGetDevice())
        is_on_host = kind == int(cu.CUmemorytype.CU_MEMORYTYPE_HOST)
        return bool(is_on_host or (None not in (info, here) and info != int(here)))

    def read(self, address: int, nbytes: int) -> NDArray[np.uint8]:
        content = np.empty(nbytes, np.uint8)
        ok(cu.cuMemcpyDtoH(content.ctypes.data, address, nbytes))
        return content
