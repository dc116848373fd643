"""The optional packages, and the commands that install those that suit this torch.

No command names kernellab or one of its extras: an index may have a stranger's under that name.
"""

import importlib.util
import re
import shlex
import sys
import traceback
from collections.abc import Callable

from kernellab._model.errors import NotInstalled
from kernellab._toolchains.torch_build import torch_build

BINDINGS = {12: "cuda-bindings>=12.9.4,<13", 13: "cuda-bindings>=13.0.1,<14"}
_NVRTC_PARTS = ("cccl", "nvrtc", "runtime")
NVRTC = {
    12: [f"nvidia-cuda-{part}-cu12>=12.6" for part in _NVRTC_PARTS],
    13: [f"nvidia-cuda-{part}>=13,<14" for part in _NVRTC_PARTS],
}
INSTALL_CUTILE = (
    "pip install 'cuda-tile>=1.9,<2' 'nvidia-cuda-tileiras>=13.3' 'nvidia-cuda-nvcc>=13.3' "
    "'nvidia-nvvm>=13.3' 'nvidia-cuda-cuobjdump>=13.3' 'nvidia-cuda-nvdisasm>=13.3'"
    "  # on Python 3.11 or later"
)


def pip_install(*words: str) -> str:
    return shlex.join(["pip", "install", *words])


def version_of(package: str) -> str | None:
    from importlib import metadata  # It imports email and zipfile, which a command does not need.

    found = next(iter(metadata.distributions(name=package)), None)
    return found.version if found else None


def release_of(package: str) -> tuple[int, int] | None:
    found = re.match(r"(\d+)\.(\d+)", version_of(package) or "")
    return (int(found[1]), int(found[2])) if found else None


def is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:  # Nor is its parent.
        return False


def install_triton() -> str:
    """A GPU build of torch states its own Triton, and all of them own the folder `triton`."""
    from importlib import metadata

    stated = (line.partition(";")[0].strip() for line in metadata.requires("torch") or ())
    own = next((line for line in stated if re.match(r"(pytorch-)?triton", line)), None)
    if torch_build().kind in ("rocm", "xpu"):
        return f"{pip_install(own or 'torch')}, with the --index-url that this torch came from"
    return pip_install(own or "triton>=3.4")


def _cuda_major() -> int:
    return 12 if torch_build().cuda[0] <= 12 else 13


def install_bindings(*others: str) -> str:
    return pip_install(BINDINGS[_cuda_major()], *others)


def install_nvrtc() -> str:
    return install_bindings(*NVRTC[_cuda_major()])


def install_nvcc() -> str:
    """CUDA 12's wheel of that name has no nvcc."""
    toolkit = f"CUDA {_cuda_major()}'s toolkit"
    return toolkit if _cuda_major() == 12 else f"{toolkit}, or: pip install nvidia-cuda-nvcc"


def install_cupti() -> str:
    """The newest release that asks for no newer CUPTI than torch's."""
    major, minor = release = torch_build().cuda
    if major >= 13:
        return pip_install(f"cupti-python>={major}.0.1,<{major}.{minor + 1}")
    if release < (12, 8) or sys.version_info >= (3, 13):
        return "a torch for CUDA 13, or for CUDA 12.8 on Python 3.12 or earlier, and then its CUPTI"
    # It pins a cuda-bindings that torch 2.10 refuses, and pip would replace torch to satisfy it.
    return f"{install_bindings()} && {pip_install('--no-deps', 'cupti-python==12.8.0')}"


def install_cute() -> str:
    return pip_install(f"nvidia-cutlass-dsl{'[cu13]' * (_cuda_major() == 13)}>=4.9,<4.10")


def install_tilelang() -> str:
    return pip_install("tilelang==0.1.16")


def install_helion() -> str:
    """1.6 cannot be imported on Python 3.11."""
    return pip_install(
        "helion>=1.5,<1.6" if sys.version_info[:2] == (3, 11) else "helion>=1.5,<1.7"
    )


_PACKAGES: dict[str, tuple[str, Callable[[], str]]] = {
    "triton": ("Triton", install_triton),
    "cuda.bindings": ("cuda-bindings", install_bindings),
    "cuda.tile": ("cuTile", lambda: INSTALL_CUTILE),
    "cutlass": ("CuTe DSL", install_cute),
    "tilelang": ("TileLang", install_tilelang),
    "helion": ("Helion", install_helion),
    "cupti": ("cupti-python", install_cupti),
    "cupy": ("CuPy", lambda: pip_install(f"cupy-cuda{_cuda_major()}x")),
    "nvmath": ("nvmath-python", lambda: install_bindings("nvmath-python>=0.7")),
    "nvmath.bindings": ("nvmath-python", lambda: install_bindings("nvmath-python>=0.7")),
    "pynvml": ("nvidia-ml-py", lambda: pip_install("nvidia-ml-py>=12.535")),
}


def _needs(module: str) -> str:
    name, install = _PACKAGES[module]
    return f"It needs {name}. Install it: {install()}"


def missing_package(error: BaseException) -> str | None:
    """What to install, if the error is that one of these packages is not there."""
    module = error.name if isinstance(error, ModuleNotFoundError) else None
    if module == "cuda":  # Both have that parent. The import statement shows which was meant.
        frames = traceback.walk_tb(error.__traceback__)
        is_cutile = any("cuda.tile" in frame.f_code.co_names for frame, _ in frames)
        module = "cuda.tile" if is_cutile else "cuda.bindings"
    return _needs(module) if module in _PACKAGES else None


def require(*modules: str) -> None:
    for module in modules:
        if not is_installed(module):
            raise NotInstalled(_needs(module))


def cupti_mismatch() -> str | None:
    """CUPTI's records only grow, so bindings may be older than the library, but not newer."""
    build, bindings = torch_build(), release_of("cupti-python")
    if build.kind != "cuda" or not bindings:
        return None
    if bindings[0] == build.cuda[0] and bindings <= build.cuda:
        return None
    return f"cupti-python {version_of('cupti-python')} does not match torch's CUPTI {build.version}"
