"""Which compilers are installed."""

from kernellab._toolchains.packages import version_of
from kernellab._toolchains.programs import find_cuda_program

_PACKAGES = (
    "cuda-tile",
    "nvidia-cuda-tileiras",
    "nvidia-cuda-nvrtc",
    "nvidia-cuda-nvrtc-cu12",
    "nvidia-cuda-nvcc",
)


def compiler_versions() -> dict[str, str]:
    return {package: version for package in _PACKAGES if (version := version_of(package))}


def cutile() -> str:
    if not (version := compiler_versions().get("cuda-tile")):
        raise RuntimeError("it is not installed")
    return f"{version}, with {_program('tileiras')}"


def nvrtc_library() -> str:
    from cuda.bindings import nvrtc

    return ".".join(map(str, nvrtc.nvrtcVersion()[1:]))


def nvcc_program() -> str:
    return _program("nvcc")


def _program(name: str) -> str:
    if not (found := find_cuda_program(name, wheels_first=name == "tileiras")):
        raise RuntimeError(f"there is no {name}")
    return str(found)
