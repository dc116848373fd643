"""Imports a project's kernels/NAME, so that an import that fails costs one backend."""

import importlib
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from kernellab._files.tracebacks import is_missing_package
from kernellab._model.errors import NotInstalled
from kernellab._toolchains.packages import missing_package


class MissingCuPy(NotInstalled):
    pass


class _Absent(ModuleType):
    """Stands for a module that did not import. Each of its classes refuses to be made."""

    error: Exception

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)

        def refuse(*_: object, **__: object) -> None:
            raise self.error

        members = dict.fromkeys(("__init__", "create_inputs", "reference"), refuse)
        return type(name, (), members)


def import_kernel(root: Path, kernel: str) -> ModuleType:
    """Within an import scope that has the `root` first."""
    if "kernels" not in sys.modules and not (root / "kernels" / "__init__.py").exists():
        # An installed package of that name would win over a folder with no __init__.py.
        sys.modules["kernels"] = ModuleType("kernels")
        sys.modules["kernels"].__path__ = [str(root / "kernels")]
    while True:
        try:
            return importlib.import_module(f"kernels.{kernel}")
        except ImportError as error:
            name = _backend_module(error, root)
            if name is None or name in sys.modules:
                raise
            sys.modules[name] = absent = _Absent(name)
            absent.__file__, absent.error = str(root / name), explained(error)


def _backend_module(error: ImportError, root: Path) -> str | None:
    """The first of the project's plain modules on the way to a library that did not load."""
    if (error.name or "").partition(".")[0] == "kernels":
        return None
    for frame in traceback.extract_tb(error.__traceback__):
        path = Path(frame.filename)
        if path.is_relative_to(root / "kernels") and path.name != "__init__.py":
            return ".".join(path.relative_to(root).with_suffix("").parts)
    return None


def explained(error: ImportError) -> Exception:
    """A slip in the name of something within an installed library is the backend's own fault."""
    if needed := missing_package(error):
        return (MissingCuPy if error.name == "cupy" else NotInstalled)(needed)
    if is_missing_package(error):
        return NotInstalled(f"It imports {error.name}, which is not installed. Install it.")
    return error
