"""exocc, and the compilers for what it writes."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernellab._binaries.launch_log import CompileError
from kernellab._model.errors import NotInstalled, UsageError
from kernellab._toolchains import exo_reads, programs

MAX_SECONDS = 1800
NO_FILES = ("/proc", "/sys", "/dev")
INCLUDE_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_SYSTEM = (Path("/usr/include"), Path("/usr/lib"))
_TOOLCHAINS_HEADERS = ("cuda_runtime.h", "stdc-predef.h")
_SHOWN_LINES = 12

VARIABLES = {"exocc": "EXO_EXOCC", "nvcc": "EXO_NVCC", "g++": "EXO_CXX"}
_INSTALL = {
    "exocc": "pip install exo-lang (CPU procs), or a GPU branch of exo-lang/exo",
    "nvcc": "pip install nvidia-cuda-nvcc",
    "g++": "apt install g++",
}


def find(name: str) -> Path | None:
    """The program that its variable names; else the usual one, if it is installed."""
    if chosen := os.environ.get(VARIABLES[name], "").strip():
        if not (found := shutil.which(os.path.expanduser(chosen))):
            raise UsageError(f"{VARIABLES[name]}={chosen} is no program. Correct it, or unset it.")
        return Path(found).absolute()
    if name == "nvcc":
        return programs.find_cuda_program(name)
    found = shutil.which(name) or shutil.which(name, path=Path(sys.executable).parent)
    return Path(found).absolute() if found else None


def require(name: str) -> Path:
    if found := find(name):
        return found
    raise NotInstalled(
        f"There is no {name}. Building Exo needs it: {_INSTALL[name]}. "
        f"{VARIABLES[name]} names one in another place or environment."
    )


@dataclass(frozen=True)
class Reads:
    """
    Attributes:
        files: Those that the user's code tried to open, and the folders that it listed.
        probed: The paths that it tested for, and those at which its imports were looked for.
        kinds: All that `exo_reads` noted, such as "relative" for a path from the current folder.
    """

    modules: list[Path]
    files: list[Path]
    variables: list[str]
    probed: list[Path]
    kinds: set[str]


def generate(source: Path, folder: Path, scratch: Path) -> Reads:
    """Writes the source's C, and CUDA, into the folder."""
    (site := folder / "site").mkdir()
    shutil.copy(exo_reads.__file__, site / "sitecustomize.py")
    (site / exo_reads.LOG).touch()
    search = filter(None, [str(site), str(source.parent), os.environ.get("PYTHONPATH")])
    _call(
        [require("exocc"), source, "-o", folder],
        folder,
        # PyPI's exocc leaves the source's folder out. A .pyc could miss a quick edit.
        PYTHONPATH=os.pathsep.join(os.path.abspath(p) for s in search for p in s.split(os.pathsep)),
        PYTHONDONTWRITEBYTECODE="1",
        # The GPU branch builds its checker with ninja, which takes a minute if it is not kept.
        CAMSPORK_JIT_DIR=str(scratch),
        # Its environment, which may hold that ninja, need not be the active one.
        PATH=os.pathsep.join([*os.get_exec_path(), str(require("exocc").parent)]),
    )
    listed = (folder / f"{source.stem}.d").read_text(errors="replace").partition(" : ")[2]
    modules = [Path(line.strip()) for line in listed.split(" \\\n") if line.strip()]
    modules = [module for module in modules if module.parent != site]
    log = [json.loads(line) for line in (site / exo_reads.LOG).read_bytes().splitlines()]
    first_uses = {name: kind for kind, name in reversed(log)}

    def paths(kind: str) -> list[Path]:
        """A file that it writes is an input too, if it looked at it before."""
        names = {n for each, n in log if each == kind and first_uses[n] != "written"}
        return [
            path
            for path in map(Path, sorted(names))
            if not any(map(path.is_relative_to, (folder, scratch, *map(Path, NO_FILES))))
            and not path.name.endswith((".pyc", f"{source.name}.json"))
        ]

    variables = sorted({name for kind, name in log if kind == "variable"})
    return Reads(modules, paths("read"), variables, paths("probed"), {kind for kind, _ in log})


def compile_for_cpu(code: Path, library: Path, include: Path) -> list[Path]:
    """Like `compile_for_cuda`, it returns the files that were included."""
    rule = library.with_suffix(".d")
    threads = ["-fopenmp"] if b"#pragma omp" in code.read_bytes() else []
    flags = ["-O3", "-march=native", "-fPIC", "-shared", "-Wl,--no-undefined", *threads]
    flags += [f"-I{include}", "-MD", f"-MF{rule}"]
    _call([require("g++"), *flags, "-x", "c", code, "-o", library], code.parent)
    return _prerequisites(rule, code.parent)


def compile_for_cuda(
    device: Path, host: Path | None, library: Path, include: Path, architecture: str
) -> list[Path]:
    """PTX and cubins are left beside the library. `host` is the C that calls into `device`."""
    nvcc, folder = require("nvcc"), library.parent
    # nvcc hands its arguments to a shell, so the user's paths stay out of them.
    (folder / "include").symlink_to(include)
    start = [nvcc, "-ccbin", require("g++"), "-O3", "-Xcompiler=-fPIC", "-Iinclude", architecture]
    objects = ["host.o"] if host else []
    if host:
        _call([*start, "-c", host.name, "-MD", "-MF", "host.d", "-o", "host.o"], folder)
    flags = ["-std=c++20", "-lineinfo", "--expt-extended-lambda", "--expt-relaxed-constexpr"]
    flags += ["-DNDEBUG=1", "--keep", "-MD", "-MF", "device.d"]
    _call([*start, *flags, "-c", device.name, "-o", "device.o"], folder)
    # The wheels keep in lib what the toolkit keeps in lib64.
    linking = ["-shared", f"-L{nvcc.parents[1] / 'lib'}", "-o", library.name]
    _call([*start, *linking, *objects, "device.o"], folder)
    rules = [folder / name for name in ("host.d", "device.d") if (folder / name).exists()]
    return [path for rule in rules for path in _prerequisites(rule, folder)]


def _prerequisites(rule: Path, folder: Path) -> list[Path]:
    """Not those of the system or of CUDA. Another machine has its own."""
    paths = [path.resolve() for path in programs.prerequisites(rule, folder)]
    homes = [path.parent for path in paths if path.name in _TOOLCHAINS_HEADERS]
    return [path for path in paths if not any(map(path.is_relative_to, (*homes, *_SYSTEM)))]


def _call(command: Sequence[object], folder: Path, **variables: str) -> None:
    words = list(map(str, command))
    name = Path(words[0]).name
    try:
        # A source may open files by names that hold where the user stands.
        done = programs.call(
            words, variables, cwd=None if variables else folder, timeout=MAX_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise CompileError(f"{name} gave no answer in {MAX_SECONDS} s.") from None
    except OSError as error:
        raise UsageError(f"Cannot start {words[0]}: {error.strerror}. Install it again.") from None
    if done.returncode:
        raise _explained(name, (done.stderr or done.stdout).replace(f"{folder}/", ""))


def _explained(name: str, log: str) -> Exception:
    if re.search(r"No module named 'exo\.(platforms\.(cuda|Sm\w+)|spork)", log):
        return NotInstalled(
            "It needs Exo-GPU, and this exocc is for the CPU. Install a GPU branch of "
            "exo-lang/exo with pip, and name its exocc in EXO_EXOCC."
        )
    if other := re.search(r"Unsupported gpu architecture.*", log):
        return NotInstalled(f"{other[0]}: pip install --upgrade nvidia-cuda-nvcc")
    # Exo-GPU colours its messages, and lists files for debugging that are gone by now.
    lines = re.sub(r"\x1b\[[0-9;]*m", "", log).strip().splitlines()
    lines = [line for line in lines if not line.startswith("Debug output:")]
    frames = [i for i, line in enumerate(lines) if line.startswith('  File "')]
    if frames:
        places = [m for i in frames if (m := re.match(r'  File "(/.*)", line (\d+)', lines[i]))]
        own = [
            f"at {m[1]}:{m[2]}" for m in places if not re.search(r"/exo(/|cc$)|-packages/", m[1])
        ]
        said = [line for line in lines[frames[-1] :] if not line.startswith("  ")]
        lines = [*said[: _SHOWN_LINES - 1], *own[-1:]]
    else:
        lines = [line for line in lines if "error" in line] or lines
    return CompileError(f"{name}: " + "\n".join(lines[:_SHOWN_LINES]))
