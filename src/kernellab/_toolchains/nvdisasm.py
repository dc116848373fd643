"""NVIDIA's nvdisasm: a cubin to SASS, with source lines."""

import importlib.util
import struct
import subprocess
import sysconfig
import tempfile
from pathlib import Path

from kernellab._model.errors import UsageError, suggest
from kernellab._toolchains.programs import find_cuda_program

INSTALL = "pip install --upgrade nvidia-cuda-nvdisasm"
_TIMEOUT_S = 300

_HEADER = struct.Struct("<4sB13xH12xQQ6xHHHH2x")
_SECTION = struct.Struct("<4xI16xQQI20x")
_SYMBOL = struct.Struct("<IBB18x")
_CUDA_MACHINE, _SYMBOL_TABLE, _FUNCTION, _ENTRY = 190, 2, 2, 0x10
_FAT_BINARY = b"\x50\xed\x55\xba"


def find_nvdisasms() -> list[Path]:
    """The wheel's, the toolkit's and Triton's: each refuses cubins that are newer than itself."""
    wheels = Path(sysconfig.get_path("platlib")).glob("nvidia/cu*/bin/nvdisasm")
    triton = importlib.util.find_spec("triton")
    bundled = Path(triton.origin).parent if triton and triton.origin else None
    found = [
        find_cuda_program("nvdisasm"),
        *sorted(wheels, reverse=True),
        bundled and bundled / "backends" / "nvidia" / "bin" / "nvdisasm",
    ]
    if programs := [path for path in dict.fromkeys(found) if path and path.is_file()]:
        return programs
    raise UsageError(f"Reading a cubin needs nvdisasm. Install it: {INSTALL}")


def kernels_in(cubin: bytes, label: str = "The cubin") -> dict[str, int]:
    """Each kernel's index among the symbols. `label` begins the message about a bad file."""
    if cubin.startswith(_FAT_BINARY):
        raise UsageError(f"{label} is a fat binary. Take its cubins out: cuobjdump -xelf all FILE")
    if not cubin.startswith(b"\x7fELF"):
        raise UsageError(f"{label} is no cubin. `kernellab compile` and `nvcc -cubin` write them.")
    try:
        return _read_symbols(cubin, label)
    except (struct.error, IndexError, EOFError):
        raise UsageError(
            f"{label} is cut off or damaged: it refers to more than its {len(cubin):,} bytes. "
            "Copy or build it again."
        ) from None


def _read_symbols(cubin: bytes, label: str) -> dict[str, int]:
    _, width, machine, segments_at, sections_at, segment_bytes, segments, _, count = (
        _HEADER.unpack_from(cubin)
    )
    if machine != _CUDA_MACHINE or width != 2:
        raise UsageError(
            f"{label} is an ELF file for another processor, and no cubin. "
            "If it has CUDA code inside, take that out: cuobjdump -xelf all FILE"
        )
    if segments_at + segments * segment_bytes > len(cubin):
        raise EOFError
    if not count:  # Beyond 65,279 sections, the first of them holds their number.
        count = _SECTION.unpack_from(cubin, min(sections_at, len(cubin)))[2]
    if sections_at + count * _SECTION.size > len(cubin):
        raise EOFError
    sections = list(_SECTION.iter_unpack(cubin[sections_at : sections_at + count * _SECTION.size]))
    kernels = {}
    for kind, start, size, link in sections:
        if kind != _SYMBOL_TABLE:
            continue
        names_at = sections[link][1]
        for index, (name, info, other) in enumerate(
            _SYMBOL.iter_unpack(cubin[start : start + size])
        ):
            if info & 0xF == _FUNCTION and other & _ENTRY:
                end = cubin.find(b"\0", min(names_at + name, len(cubin)))
                kernels[cubin[names_at + name : end].decode(errors="replace")] = index
    if not kernels:
        raise UsageError(f"{label} holds no kernel. Name a cubin with a __global__ function.")
    return kernels


def disassemble(cubin: bytes, kernel: str | None = None, label: str = "The cubin") -> str:
    """The code of one kernel, or of all. Source lines are comments, where the cubin has them."""
    kernels = kernels_in(cubin, label)
    if kernel is not None and kernel not in kernels:
        raise UsageError(f"{label} has no kernel '{kernel}'. {suggest(kernel, kernels)}")
    options = ["--print-code", "--print-line-info-inline"]
    if kernel is not None and len(kernels) > 1:
        options += ["--cuda-function-index", str(kernels[kernel])]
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
                return done.stdout.decode(errors="replace")
            said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            complaint = complaint or said.rpartition(" : ")[2][:200] or "it crashed"
    raise UsageError(
        f"{label} cannot be read by nvdisasm ({complaint}). "
        f"Build it again or, if its compiler is new: {INSTALL}"
    )
