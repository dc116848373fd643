"""What works on this machine, and the command that installs the rest."""

import functools
import importlib
import platform
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from kernellab._frontends.cutile import INSTALL
from kernellab._frontends.mlir import tools as mlir
from kernellab._model.files import cache_folder, require_writable
from kernellab._runtimes import open_runtime, vulkan
from kernellab._runtimes.opencl import device as opencl
from kernellab._runtimes.protocols import Runtime
from kernellab._toolchains import exo, ncu, versions
from kernellab._toolchains.sanitizer import find_sanitizer


@dataclass(frozen=True)
class Finding:
    part: str
    works: bool
    detail: str


@functools.cache
def _cuda() -> Runtime:
    import torch

    if not torch.version.cuda:
        raise RuntimeError("this torch is a CPU build")
    if not torch.cuda.is_available():
        raise RuntimeError("no card, or no driver")
    return open_runtime("cuda")


def _version(module: str) -> str:
    return str(importlib.import_module(module).__version__)


def _card() -> str:
    card = _cuda().card
    return f"{card.name}, sm_{card.sm}, driver {_cuda().versions()['driver']}"


def _timer() -> str:
    timer = _cuda().timer("auto")
    if timer.warning:
        raise RuntimeError(timer.warning)
    return "activity records arrive"


def _sensors() -> str:
    gauges = _cuda().gauges
    assert gauges
    gauges.read()
    if not (conditions := gauges.conditions()):
        raise RuntimeError("NVML does not answer")
    return f"{conditions.clock_mhz[0]} MHz, {conditions.other_processes} other processes"


def _cublas() -> str:
    import torch

    _cuda()
    cublas = importlib.import_module("nvmath.bindings.cublas")
    return str(cublas.get_version(torch.cuda.current_blas_handle()))


def _cache() -> str:
    require_writable(cache_folder() / "file")
    return str(cache_folder())


# Each part, how to try it, and the remedy.
_PARTS: list[tuple[str, Callable[[], object], str]] = [
    ("Python", platform.python_version, ""),
    ("torch", lambda: _version("torch"), "pip install torch"),
    ("Triton", lambda: _version("triton"), "pip install triton"),
    ("CUDA card", _card, "On an NVIDIA machine: pip install --force-reinstall torch"),
    ("CUPTI timer", _timer, "With a card: pip install cupti-python"),
    ("Clocks and energy", _sensors, "With a card: pip install nvidia-ml-py"),
    ("cuBLAS", _cublas, "With a card: pip install nvmath-python"),
    ("cuTile", versions.cutile, INSTALL),
    ("NVRTC", versions.nvrtc_library, "pip install nvidia-cuda-nvrtc"),
    ("nvcc", versions.nvcc_program, "Only for host code: pip install nvidia-cuda-nvcc"),
    ("exocc", lambda: exo.require("exocc"), "Only for Exo: pip install exo-lang"),
    ("compute-sanitizer", find_sanitizer, "micromamba install -c conda-forge cuda-sanitizer-api"),
    ("Nsight Compute", ncu.find_ncu, ncu.INSTALL),
    ("OpenCL", lambda: opencl.current().queue.device, opencl.INSTALL),
    ("Vulkan", lambda: vulkan.current().queue.device, f"{vulkan.INSTALL}; {vulkan.INSTALL_DRIVER}"),
    ("MLIR", lambda: mlir.find_tool("mlir-opt"), mlir.INSTALL),
    ("Cache", _cache, "Set KERNELLAB_CACHE to a folder that you may write to."),
]


def examine_machine() -> Iterator[Finding]:
    for part, attempt, remedy in _PARTS:
        try:
            yield Finding(part, True, str(attempt()))
        except Exception as error:
            yield Finding(part, False, f"{str(error).partition('. ')[0].rstrip('.')}. {remedy}")
