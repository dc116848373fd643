"""Telling users' code from libraries', and saying where in it an exception arose."""

import dis
import functools
import linecache
import re
import sys
import sysconfig
import traceback
from pathlib import Path
from typing import NamedTuple

from kernellab._files.snapshot_paths import in_work_tree, snapshot_holding, users_folder
from kernellab._libraries.triton import nvidia_driver, set_driver
from kernellab._model.errors import Place

KERNEL_MARK = "__kernellab__"
"""A free variable of each function that the interpreter runs as a kernel."""

# Not found later: sysconfig imports a module, and the import hooks would ask it again meanwhile.
_NOT_USERS = (Path(__file__).parents[1], sysconfig.get_path("stdlib"), Path(sys.base_prefix, "lib"))
_LONGEST_MESSAGE = 1500
_GPU_LIBRARIES = (
    *("torch.cuda", "torch.accelerator", set_driver.module, nvidia_driver.module),
    *("cuda", "cupy", "cupy_backends", "numba.cuda", "numba_cuda", "nvmath", "pycuda", "pynvml"),
)
_GPU_LANGUAGES = ("cutlass", "tilelang")


@functools.cache
def is_users_file(filename: str) -> bool:
    if filename.startswith(("<frozen", "<string>")) or is_installed_file(filename):
        return False
    return not any(Path(filename).is_relative_to(home) for home in _NOT_USERS)


@functools.cache
def is_installed_file(filename: str) -> bool:
    path = Path(filename)
    if {"site-packages", "dist-packages"} & set(path.parts):
        return True
    on_path = (folder for folder in path.parents if str(folder) in sys.path)
    return any(path.relative_to(at).parts[0] in _installed(at) for at in on_path)


@functools.cache
def _installed(folder: Path) -> set[str]:
    """The packages that `pip install --target` has put there."""
    records = (file.read_text(errors="replace") for file in folder.glob("*.dist-info/RECORD"))
    return {re.split("[/,]", line)[0] for record in records for line in record.splitlines()}


def users_frame(error: BaseException) -> traceback.FrameSummary | None:
    """The innermost. An interpreted kernel counts even in an installed library, unless Triton's."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    pairs = list(zip(frames, traceback.extract_tb(error.__traceback__), strict=False))
    for frame, summary in reversed(pairs):
        is_tritons = Origin(str(frame.f_globals.get("__name__"))).is_in("triton")
        is_kernel = KERNEL_MARK in frame.f_code.co_freevars and not is_tritons
        if is_kernel or is_users_file(summary.filename):
            return summary
    return None


class Origin(NamedTuple):
    """Where an exception was first raised. `opcode` tells a `raise` from a call that failed."""

    module: str = ""
    function: str = ""
    opcode: str = ""

    def is_in(self, *packages: str) -> bool:
        return f"{self.module}.".startswith(tuple(f"{package}." for package in packages))


def callers_package() -> str:
    """The top-level package of the code that called the function which asks this."""
    return str(sys._getframe(2).f_globals.get("__name__", "")).partition(".")[0]


def frames_of(error: BaseException) -> list[Origin]:
    """The innermost comes last."""
    found, link = [], error.__traceback__
    while link:
        code, module = link.tb_frame.f_code, link.tb_frame.f_globals.get("__name__")
        found.append(Origin(str(module), code.co_name, dis.opname[code.co_code[link.tb_lasti]]))
        link = link.tb_next
    return found or [Origin()]


def comes_from_gpu_library(error: BaseException, on_a_fake_gpu: bool = False) -> bool:
    """Where there is no GPU, such an error says nothing of the code that made the call."""
    libraries = (*_GPU_LIBRARIES, *(() if on_a_fake_gpu else _GPU_LANGUAGES))
    places = [*frames_of(error), Origin(type(error).__module__)]
    is_unloadable = isinstance(error, OSError) and places[-2].is_in("ctypes")
    is_unloadable |= isinstance(error, ImportError) and (error.path or "").endswith(".so")
    return is_unloadable or any(place.is_in(*libraries) for place in places)


def is_missing_package(error: BaseException) -> bool:
    """A whole package, or one that a library needs: not a misspelt part of one that is there."""
    if not isinstance(error, ModuleNotFoundError) or not error.name:
        return False
    parent = sys.modules.get(error.name.rpartition(".")[0])
    return not parent or not getattr(parent, "__file__", None)


def place_in(filename: str, line: int | None = None, column: int | None = None) -> Place:
    """A file in a snapshot goes by its name in the work tree, and its revision."""
    snapshot, here = snapshot_holding(filename), users_folder()
    path = Path(in_work_tree(snapshot, filename) if snapshot else filename)
    shown = str(path.relative_to(here) if path.is_relative_to(here) else path)
    return Place(shown, line, column, snapshot.label if snapshot else None)


def short_path(filename: str) -> str:
    return str(place_in(filename))


def place_of(error: BaseException) -> Place | None:
    """The user's line that led to it."""
    if isinstance(error, SyntaxError) and error.filename:
        return place_in(error.filename, error.lineno, error.offset)
    frame = users_frame(error)
    return place_in(frame.filename, frame.lineno) if frame else None


def quoted_line(filename: str, line: int) -> str:
    return f"{short_path(filename)}:{line}: {linecache.getline(filename, line).strip()}"


def without_colours(text: str) -> str:
    return re.sub(r"\x1b\[[\d;]*m", "", text)


def describe_error(error: BaseException) -> str:
    """The exception, and the user's line that led to it, with no traceback."""
    if isinstance(error, SyntaxError) and error.filename:
        place = f"{short_path(error.filename)}:{error.lineno}: {(error.text or '').strip()}"
        return f"{type(error).__name__}: {error.msg}\nat {place}"
    message = without_colours(str(error)).strip()
    if isinstance(error, SystemExit):
        text = f"It called sys.exit({message})."
    elif message.startswith("CUDA error"):  # torch adds a page of general advice.
        text = message.splitlines()[0]
    else:
        text = f"{type(error).__name__}: {message}".removesuffix(": ")
    if len(text) > _LONGEST_MESSAGE:
        text = f"{text[: _LONGEST_MESSAGE // 2]} ... {text[-_LONGEST_MESSAGE // 2 :]}"
    if frame := users_frame(error):
        text += f"\nat {short_path(frame.filename)}:{frame.lineno}: {frame.line}".removesuffix(": ")
    return text
