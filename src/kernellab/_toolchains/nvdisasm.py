"""NVIDIA's nvdisasm: a cubin to SASS, with source lines."""

import subprocess
import tempfile
from pathlib import Path

from kernellab._binaries.elf import kernels_in
from kernellab._model.errors import UsageError, suggest
from kernellab._toolchains.cache import cached, digest
from kernellab._toolchains.programs import find_cuda_program, identity, triton_folders

INSTALL = "pip install --upgrade nvidia-cuda-nvdisasm"
_TIMEOUT_S = 300


def find_nvdisasms() -> list[Path]:
    """The newest first, as a rule: each refuses the cubins of compilers newer than itself."""
    found = [find_cuda_program("nvdisasm", wheels_first=first) for first in (True, False)]
    found += [folder / "bin" / "nvdisasm" for folder in triton_folders()]
    if programs := [path for path in dict.fromkeys(found) if path and path.is_file()]:
        return programs
    raise UsageError(f"Reading a cubin needs nvdisasm. Install it: {INSTALL}")


def disassemble(cubin: bytes, kernel: str | None = None, label: str = "The cubin") -> str:
    """The code of one kernel, or of all. Source lines are comments, where the cubin has them."""
    kernels = kernels_in(cubin, label)
    if kernel is not None and kernel not in kernels:
        raise UsageError(f"{label} has no kernel '{kernel}'. {suggest(kernel, kernels)}")
    options = ["--print-code", "--print-line-info-inline"]
    if kernel is None:
        return _call(cubin, options, label).decode(errors="replace")
    if len(kernels) > 1:
        options += ["--cuda-function-index", str(kernels[kernel])]
    key = digest("nvdisasm", list(map(identity, find_nvdisasms())), options, cubin)
    kept = cached(key, lambda: {"text": _call(cubin, options, label)})
    return kept["text"].decode(errors="replace")


def _call(cubin: bytes, options: list[str], label: str) -> bytes:
    complaint = ""
    with tempfile.TemporaryDirectory(prefix="kernellab-") as folder:
        (Path(folder) / "cubin").write_bytes(cubin)
        for program in find_nvdisasms():
            try:
                done = subprocess.run(
                    [program.absolute(), *options, "cubin"],
                    cwd=folder,
                    capture_output=True,
                    timeout=_TIMEOUT_S,
                )
            except subprocess.TimeoutExpired:
                raise UsageError(f"{label} takes nvdisasm more than {_TIMEOUT_S} s.") from None
            if done.returncode == 0:
                return done.stdout
            said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            complaint = complaint or said.rpartition(" : ")[2][:200] or "it crashed"
    raise UsageError(
        f"{label} cannot be read by nvdisasm ({complaint}). "
        f"Build it again or, if its compiler is new: {INSTALL}"
    )
