"""What works on this machine, and the command that installs the rest."""

import functools
import importlib
import platform
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from kernellab._files.writing import cache_folder, require_writable
from kernellab._frontends.mlir import tools as mlir
from kernellab._model.errors import Unsupported
from kernellab._runtimes import open_runtime, opencl, vulkan
from kernellab._runtimes.protocols import Runtime
from kernellab._toolchains import exo, ncu, nvrtc, packages, versions
from kernellab._toolchains.sanitizer import find_sanitizer
from kernellab._toolchains.torch_build import torch_build
from kernellab._workers.server_key import SWITCH, may_share
from kernellab._workers.server_processes import running_servers


@dataclass(frozen=True)
class Finding:
    part: str
    state: Literal["works", "missing", "unused"]
    detail: str


class _Unused(Exception):
    """Nothing that could be installed would make it work here."""


@functools.cache
def _runtime() -> Runtime:
    from kernellab._runtimes.gpus import why_no_gpu

    if why := why_no_gpu():
        raise Unsupported(why)
    return open_runtime(torch_build().device)


def _nvidia() -> Runtime:
    if torch_build().kind != "cuda":
        raise _Unused(f"It is for NVIDIA GPUs, and this torch is {torch_build()}.")
    try:
        return _runtime()
    except Unsupported:
        raise _Unused("It needs the GPU.") from None


def _torch() -> str:
    return f"{importlib.import_module('torch').__version__}, {torch_build()}"


def _triton() -> str:
    packages.require("triton")
    return str(importlib.import_module("triton").__version__)


def _gpu() -> str:
    found = {k: v for k, v in _runtime().versions().items() if k in ("sm", "driver", "runtime")}
    return ", ".join([_runtime().info.name, *(f"{name} {value}" for name, value in found.items())])


def _guard_pages() -> str:
    try:
        runtime = _runtime()
    except Unsupported:
        return "on the CPU"
    with runtime.guard_pages(1):
        return "on the GPU"


def _cupti() -> str:
    mismatch = packages.cupti_mismatch()
    try:
        timer = _nvidia().timer("auto")
    except _Unused:
        if mismatch:
            raise Unsupported(f"{mismatch}. Install: {packages.install_cupti()}") from None
        raise
    if timer.name != "cupti":
        packages.require("cupti")
        raise Unsupported(timer.warning)
    return "activity records arrive"


def _sensors() -> str:
    telemetry = _nvidia().telemetry
    packages.require("pynvml")
    if not telemetry:
        raise Unsupported(f"It needs cuda-bindings. Install it: {packages.install_bindings()}")
    telemetry.read()
    if not (conditions := telemetry.conditions()):
        raise Unsupported("NVML does not answer. See whether nvidia-smi does.")
    return f"{conditions.clock_mhz[0]} MHz, {conditions.other_processes} other processes"


def _cublas() -> str:
    import torch

    _nvidia()
    packages.require("nvmath")
    cublas = importlib.import_module("nvmath.bindings.cublas")
    return str(cublas.get_version(torch.cuda.current_blas_handle()))


def _nvrtc() -> str:
    if not nvrtc.identity():
        raise Unsupported(f"CUDA C++ needs it. Install it: {packages.install_nvrtc()}")
    return versions.nvrtc_library()


def _fork_server() -> str:
    if not may_share():
        raise _Unused(f"With {SWITCH}=0 or under a profiler, each command has its own.")
    running = ", ".join(
        f"process {server.pid} ({server.kind}, {server.memory_bytes >> 20} MiB)"
        for server in running_servers()
    )
    return f"{running}. To end: kernellab stop" if running else "none is running"


def _cache() -> str:
    require_writable(cache_folder() / "file")
    return str(cache_folder())


def _parts() -> list[tuple[str, Callable[[], object], str | None]]:
    """Each part, how to try it, and the remedy, unless its error has one."""
    vulkan_remedy = f"{vulkan.INSTALL}; {vulkan.INSTALL_DRIVER}"
    return [
        ("Python", platform.python_version, None),
        ("torch", _torch, None),
        ("Triton", _triton, None),
        ("GPU", _gpu, None),
        ("Guard pages", _guard_pages, None),
        ("CUPTI timer", _cupti, None),
        ("Clocks and energy", _sensors, None),
        ("cuBLAS", _cublas, None),
        ("cuTile", versions.cutile, packages.INSTALL_CUTILE),
        ("NVRTC", _nvrtc, None),
        ("nvcc", versions.nvcc_program, f"Only for host code: {packages.install_nvcc()}"),
        ("exocc", lambda: exo.require("exocc"), "Only for Exo: pip install exo-lang"),
        (
            "compute-sanitizer",
            find_sanitizer,
            "micromamba install -c conda-forge cuda-sanitizer-api",
        ),
        ("Nsight Compute", ncu.find_ncu, ncu.INSTALL),
        ("OpenCL", lambda: opencl.current().queue.device, opencl.INSTALL),
        ("Vulkan", lambda: vulkan.current().queue.device, vulkan_remedy),
        ("MLIR", lambda: mlir.find_tool("mlir-opt"), mlir.INSTALL),
        ("Fork server", _fork_server, None),
        ("Cache", _cache, "Set KERNELLAB_CACHE to a folder that you may write to."),
    ]


def examine_machine() -> Iterator[Finding]:
    for part, attempt, remedy in _parts():
        try:
            yield Finding(part, "works", str(attempt()))
        except _Unused as error:
            yield Finding(part, "unused", str(error))
        except Exception as error:
            brief = str(error).partition(". ")[0].rstrip(".")
            yield Finding(part, "missing", f"{brief}. {remedy}" if remedy else str(error))
