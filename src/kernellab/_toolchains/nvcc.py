"""nvcc, for files with host code."""

import shutil
import tempfile
from pathlib import Path

from kernellab._model.errors import Unsupported
from kernellab._model.recording import CompileError
from kernellab._toolchains import packages, programs

FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
VARIABLES = (*FLAG_VARIABLES, "NVCC_CCBIN", "CPATH", "CPLUS_INCLUDE_PATH", "CUDA_HOME", "CUDA_PATH")


def identity() -> str | None:
    """None if it is not installed."""
    found = programs.find_cuda_program("nvcc")
    return programs.identity(found) if found else None


def compile_source(text: str, path: Path, architecture: str, library: bool) -> dict[str, bytes]:
    """With `library`, the host code is built too, and the cubin is the one inside it."""
    nvcc = programs.find_cuda_program("nvcc")
    if nvcc is None or not shutil.which("g++"):
        raise Unsupported(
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
        done = programs.call([nvcc, *flags, folder / "kernel.cu", "-o", output])
        if done.returncode:
            raise CompileError((done.stderr + done.stdout).replace(f"{folder}/", ""))
        products = {
            stage: min(folder.glob(f"kernel*.{stage}"), key=lambda p: "dlink" in p.name)
            for stage in ("ptx", "cubin")
        }
        products |= {"library": output} if library else {}
        return {stage: file.read_bytes() for stage, file in products.items()}
