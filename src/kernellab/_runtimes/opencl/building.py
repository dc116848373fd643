"""Building a module for a device, and saying what had to be changed for that."""

import ctypes
import inspect
import re
import warnings
from typing import Any

import pyopencl as cl

from kernellab._binaries.spirv.kernel import KernelInterface, imported_functions
from kernellab._binaries.spirv.module import Module
from kernellab._binaries.symbols import unmangled
from kernellab._model.errors import Unsupported
from kernellab._runtimes.opencl import Device, hints, matrices

_MATRIX_EXTENSION = "cl_intel_subgroup_matrix_multiply_accumulate"
_SPILL_MEM_SIZE, _REGISTER_COUNT = 0x4109, 0x425B
_SHOWN_LOG_CHARACTERS = 600
_CAPABILITIES = {
    67: "GroupNonUniformClustered",
    5115: "BFloat16TypeKHR",
    5568: "SubgroupShuffleINTEL",
    5569: "SubgroupBufferBlockIOINTEL",
    5606: "AsmINTEL",
    6115: "BFloat16ConversionINTEL",
    6141: "SplitBarrierINTEL",
    6228: "Subgroup2DBlockIOINTEL",
    6229: "Subgroup2DBlockTransformINTEL",
    6230: "Subgroup2DBlockTransposeINTEL",
    6236: "SubgroupMatrixMultiplyAccumulateINTEL",
}


def build(
    device: Device, module: Module, interface: KernelInterface, flags: list[str]
) -> tuple[Any, list[str]]:
    """The kernel, and notes for the user."""
    emulations: list[matrices.Emulation] = []
    if _MATRIX_EXTENSION not in device.handle.extensions.split():
        module = matrices.with_calls(module)
        emulations = matrices.emulations_for(module)
    if emulations and interface.subgroup_size != matrices.LANES:
        raise Unsupported(
            f"The device lacks {emulations[0].name}, whose emulation needs sub-groups of "
            f"{matrices.LANES}. Compile the kernel with threads_per_warp={matrices.LANES}."
        )
    dropped: list[str] = []
    while True:
        try:
            kernel = cl.Kernel(_program(device, module, flags, emulations), interface.name)
            break
        except cl.Error as error:
            log = str(error)
            tuning = [flag for flag in flags if hints.TUNING_FLAG.fullmatch(flag)]
            if "_OPTIONS" in log and tuning:
                flags, dropped = [f for f in flags if f not in tuning], dropped + tuning
            elif "_OPTIONS" not in log and (refused := hints.refused_hints(module, log)):
                module = hints.without(module, refused)
                dropped += [hint.extension for hint in refused]
            else:
                raise Unsupported(_refusal(module, log, emulations)) from None
    notes = [f"Hints that the runtime refuses were dropped: {', '.join(dropped)}."] * bool(dropped)
    if emulations:
        names = ", ".join(dict.fromkeys(emulation.name for emulation in emulations))
        notes.append(
            f"Plain OpenCL C emulates {names}. Its sums may round otherwise than the "
            "instruction's, and its time says nothing of a GPU's."
        )
    return kernel, notes + (_resources(device, kernel) if device.is_gpu else [])


def _program(
    device: Device, module: Module, flags: list[str], emulations: list[matrices.Emulation]
) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pyopencl warns of any log, and of not caching.
        program = cl.Program(device.context, module.encode())
        if not emulations:
            return program.build(flags)
        library = cl.Program(device.context, matrices.source_of(emulations))
        parts = [program.compile(flags), library.compile(["-cl-std=CL3.0"])]
        try:
            return cl.link_program(device.context, parts)
        except cl.Error:  # A failed link leaves no log. A build's names all that is missing.
            return cl.Program(device.context, module.encode()).build(flags)


def _refusal(module: Module, log: str, emulations: list[matrices.Emulation]) -> str:
    supplied = {emulation.symbol for emulation in emulations}
    cited = set(re.findall(r"[\w.]+", log)) - supplied
    if missing := [symbol for symbol in imported_functions(module) if symbol in cited]:
        names = dict.fromkeys(map(unmangled, missing))
        return f"The runtime lacks {', '.join(names)}. Replay it on an Intel GPU."
    if found := re.search(r"unsupported capability (\d+)", log):
        name = _CAPABILITIES.get(int(found[1]), f"number {found[1]}")
        extensions = f" The module uses {', '.join(module.extensions)}." * bool(module.extensions)
        return f"The runtime lacks the capability {name}.{extensions} Replay it on an Intel GPU."
    lines = [line for line in log.splitlines() if line.strip() and not line.startswith("remark")]
    said = "\n".join(lines[1:] or lines)[:_SHOWN_LOG_CHARACTERS]
    return f"The runtime does not build {module.origin}:\n{said}"


def _resources(device: Device, kernel: Any) -> list[str]:
    counts = [work_group_info(device, kernel, key) for key in (_REGISTER_COUNT, _SPILL_MEM_SIZE)]
    registers, spills = counts[0] or "unknown", "unknown" if counts[1] is None else counts[1]
    line = f"Loaded kernel with {registers} registers and {spills} register spills."
    return [] if counts == [None, None] else [line]


def work_group_info(device: Device, kernel: Any, key: int) -> int | None:
    """None if the driver has no answer. pyopencl refuses to pass on the keys of vendors."""
    query = ctypes.CDLL(inspect.getfile(cl.Kernel)).clGetKernelWorkGroupInfo
    handles = (ctypes.c_void_p(kernel.int_ptr), ctypes.c_void_p(device.handle.int_ptr))
    value = ctypes.c_uint64()
    failed = query(*handles, ctypes.c_uint(key), ctypes.c_size_t(8), ctypes.byref(value), None)
    return None if failed else value.value
