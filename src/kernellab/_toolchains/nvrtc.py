"""NVRTC, the compiler in a library: device code only, with no driver and no host compiler."""

import functools
from collections.abc import Sequence
from pathlib import Path

from kernellab._binaries.launch_log import CompileError
from kernellab._toolchains import packages, programs
from kernellab._toolchains.cache import Built


@functools.cache
def _library() -> Path | None:
    if not (packages.is_installed("cuda.bindings") and packages.is_installed("cuda.pathfinder")):
        return None
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        return Path(load_nvidia_dynamic_lib("nvrtc").abs_path)
    except DynamicLibNotFoundError:
        return None


def identity() -> str | None:
    """None if it is not installed."""
    return programs.identity(library) if (library := _library()) else None


def _include_folders() -> list[Path]:
    """NVRTC brings no headers. Those beside it come first, as they are of its version."""
    library = _library()
    assert library
    own = library.resolve().parents[1:2]
    # CUDA 12's wheels have a folder each, side by side.
    beside = [
        each for home in own if home.name == "cuda_nvrtc" for each in home.parent.glob("cuda_*")
    ]
    homes = [*own, *sorted(beside), *programs.wheel_folders()]
    homes += [*programs.toolkit_folders(), *programs.triton_folders()]
    folders = [home / folder for home in homes for folder in ("include", "include/cccl")]
    return [folder for folder in dict.fromkeys(folders) if folder.is_dir()]


def compile_source(text: str, path: Path, architecture: str, extra: Sequence[str] = ()) -> Built:
    """It cannot say what it read. Beside the headers that the text names, it finds CUDA's."""
    from cuda.bindings import nvrtc

    flags = [f"--gpu-architecture={architecture}", "--std=c++20", "--generate-line-info"]
    flags += [f"--include-path={folder}" for folder in (path.parent, *_include_folders())]
    if any(flag.lstrip("-").startswith("std") for flag in extra):  # It refuses a second one.
        flags.remove("--std=c++20")
    flags += extra
    program = nvrtc.nvrtcCreateProgram(text.encode(), bytes(path), 0, [], [])[1]

    def fetch(what: str) -> bytes:
        buffer = bytearray(getattr(nvrtc, f"nvrtcGet{what}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return bytes(buffer)

    try:
        [status] = nvrtc.nvrtcCompileProgram(program, len(flags), [f.encode() for f in flags])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise CompileError(log or status.name)
        return Built(
            {"ptx": fetch("PTX").rstrip(b"\0"), "cubin": fetch("CUBIN")}, _include_folders()
        )
    finally:
        nvrtc.nvrtcDestroyProgram(program)
