"""Running the Python files of a suite, and building a solution where no other's files lie."""

import fcntl
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from kernellab._binaries.launch_log import NeedsGpu
from kernellab._check.failures import Crashed
from kernellab._files.imports import ImportScope
from kernellab._files.reading import compile_python, read_at_most
from kernellab._files.shared_modules import execute
from kernellab._files.tracebacks import describe_error, is_missing_package
from kernellab._files.writing import write_atomically
from kernellab._formats.suites.kinds import MAX_FILE_BYTES
from kernellab._model.errors import NotInstalled, UsageError
from kernellab._runtimes.fake_cuda import cpu_as_cuda
from kernellab._toolchains.cache import builds_folder, digest

NEEDS_A_GPU = "It has kernels in C++ for a GPU, and there is none here."

_CUDA_CPP = re.compile(rb"\b__global__\b|\bcuda_sources\b")


def run_file(path: Path, preset: Mapping[str, Any] | None = None) -> ModuleType:
    """Triton reads a kernel's source, so it must be a real file and a known module."""
    source = read_at_most(path, MAX_FILE_BYTES)
    name = f"kernellab_suite_{digest(str(path.absolute()), source)[:12]}"
    module = sys.modules[name] = ModuleType(name)
    vars(module).update({k: v for k, v in (preset or {}).items() if not k.startswith("__")})
    module.__file__ = str(path.absolute())
    execute(module, compile_python(source, path.absolute()))
    return module


def members_of(path: Path, names: list[str], shown: object = None) -> ModuleType:
    """Runs a problem's file, which must define the `names`."""
    try:
        module = run_file(path)
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ImportError) and is_missing_package(error):
            raise NotInstalled(
                f"{shown or path} imports {error.name}, which is not installed."
            ) from None
        raise UsageError(f"Cannot import {shown or path}. {describe_error(error)}") from None
    for name in names:
        if not callable(getattr(module, name, None)):
            raise UsageError(f"{shown or path} has no '{name}'. Define it.")
    return module


def build_folder(*content: object) -> Path:
    """A C++ extension fits only the torch that it was built for."""
    folder = builds_folder() / f"suite-{digest(str(torch.__version__), sys.version, *content)}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"Cannot write {folder}: {error.strerror}. KERNELLAB_CACHE names another folder."
        ) from None
    return folder.absolute()


def stage(path: Path, text: str) -> None:
    """An equal file is left alone: a new date would mean a new build."""
    content = text.encode(errors="replace")
    if not path.is_file() or path.read_bytes() != content:
        write_atomically(path, content)


@contextmanager
def loading(folder: Path, device: torch.device) -> Iterator[None]:
    """Solutions often give their extensions the same name, so each builds in its own folder."""
    with ExitStack() as stack:
        fcntl.flock(stack.enter_context((folder / ".turn").open("ab")), fcntl.LOCK_EX)
        for left_by_a_kill in folder.glob("*/lock"):  # torch would wait on it for ever.
            left_by_a_kill.unlink()
        stack.callback(_restore, "TORCH_EXTENSIONS_DIR", os.environ.get("TORCH_EXTENSIONS_DIR"))
        os.environ["TORCH_EXTENSIONS_DIR"] = str(folder)
        if device.type == "cpu":
            stack.enter_context(cpu_as_cuda())
        try:
            yield
        except ModuleNotFoundError as error:
            if error.name == "cuda.tile" or not is_missing_package(error):
                raise
            raise NotInstalled(f"It imports {error.name}, which is not installed.") from None
        except (AssertionError, NotImplementedError) as error:  # No refusal of a case.
            raise Crashed(f"It does not load. {describe_error(error)}") from None


def _restore(variable: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(variable, None)
    else:
        os.environ[variable] = value


class SolutionModule:
    """A Python file that is run once, when it is first needed. It starts with `preset`'s names."""

    def __init__(
        self, path: Path, preset: Mapping[str, Any] | None = None, task: ImportScope | None = None
    ) -> None:
        """It shares the modules that the `task` names as its files."""
        self.path, self._preset = path, preset
        files = task.files if task else {}
        shared = {name: sys.modules[name] for name in files if name in sys.modules}
        self.imports = ImportScope([path.absolute().parent], files, shared)
        self._module: ModuleType | None = None

    def member(self, name: str, device: torch.device) -> Any:
        if self._module is None:
            source = read_at_most(self.path, MAX_FILE_BYTES)
            # Its launches would fail without a word, and leave what looks like a wrong answer.
            if device.type == "cpu" and _CUDA_CPP.search(source):
                raise NeedsGpu(NEEDS_A_GPU)
            with loading(build_folder(source), device):
                self._module = self.imports.load(lambda: run_file(self.path, self._preset))
        return callable_in(self._module, name, self.path)


def callable_in(module: object, name: str, shown: object) -> Any:
    if not callable(found := getattr(module, name, None)):
        raise Crashed(f"{shown} has no '{name}'. Define it.")
    return found
