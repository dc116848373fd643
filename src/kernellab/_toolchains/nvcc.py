"""nvcc, for files with host code."""

import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from kernellab._binaries.launch_log import CompileError
from kernellab._model.errors import NotInstalled
from kernellab._toolchains import packages, programs
from kernellab._toolchains.cache import Built

FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
VARIABLES = (*FLAG_VARIABLES, "NVCC_CCBIN", "CPATH", "CPLUS_INCLUDE_PATH", "CUDA_HOME", "CUDA_PATH")

# A failed launch tells only the copy of CUDA's runtime that is linked into the library.
LAST_ERROR = "kernellab_last_error"
LAST_ERROR_SOURCE = f"""extern "C" const char* {LAST_ERROR}() {{
  cudaError_t error = cudaGetLastError();
  return error ? cudaGetErrorString(error) : nullptr;
}}
"""


def identity() -> str | None:
    """None if it is not installed."""
    found = programs.find_cuda_program("nvcc")
    return programs.identity(found) if found else None


def include_folders() -> list[Path]:
    """Those that the environment names."""
    flags = " ".join(os.environ.get(name, "") for name in FLAG_VARIABLES)
    named = re.findall(r"(?:^|\s)(?:-I|--include-path|-isystem|--system-include)[= ]?(\S+)", flags)
    named += [os.environ.get(name, "") for name in ("CPATH", "CPLUS_INCLUDE_PATH")]
    return [Path(part).absolute() for text in named for part in re.split("[,:]", text) if part]


def compile_source(
    text: str, path: Path, architecture: str, library: bool, extra: Sequence[str] = ()
) -> Built:
    """With `library`, the host code is built too, and the cubin is the one inside it."""
    nvcc = programs.find_cuda_program("nvcc")
    if nvcc is None or not shutil.which("g++"):
        raise NotInstalled(
            f"{path.name} needs nvcc and g++. Install g++, and {packages.install_nvcc()}"
        )
    code = f"-gencode=arch={architecture.replace('sm', 'compute')},code={architecture}"
    # The wheels keep in lib what the toolkit keeps in lib64.
    linking = ["-shared", "-Xcompiler=-fPIC", f"-L{nvcc.parents[1] / 'lib'}"]
    with tempfile.TemporaryDirectory(prefix="kernellab-") as name:
        folder = Path(name)
        (folder / "kernel.cu").write_text(text, encoding="utf-8")
        output = folder / ("kernel.so" if library else "kernel.cubin")
        flags = [code, "-std=c++20", "-O3", "-lineinfo", f"-I{path.parent}", "--keep"]
        flags += [f"--keep-dir={folder}", *(linking if library else ["-cubin"])]
        flags += ["-MD", "-MF", f"{folder}/kernel.d", *extra]
        done = programs.call([nvcc, *flags, folder / "kernel.cu", "-o", output])
        if done.returncode:
            raise CompileError((done.stderr + done.stdout).replace(f"{folder}/", ""))
        products = {
            stage: min(folder.glob(f"kernel*.{stage}"), key=lambda p: "dlink" in p.name)
            for stage in ("ptx", "cubin")
        }
        products |= {"library": output} if library else {}
        listed = programs.prerequisites(folder / "kernel.d", Path.cwd())
        read = [file for file in listed if not file.is_relative_to(folder.resolve())]
        # A header of the same name may yet appear in a folder that is searched earlier.
        read += [home / file.name for home in (path.parent, *include_folders()) for file in read]
        return Built({stage: file.read_bytes() for stage, file in products.items()}, read)
