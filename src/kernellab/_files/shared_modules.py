"""Runs the user's modules, and those only once that take a name which a process has only once.

Such names are those of operators, native modules and torch's extensions.
"""

import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from kernellab._files.dependency_scan import Stamp, stamp
from kernellab._files.tracebacks import is_users_file, short_path
from kernellab._libraries.torch import built_extensions
from kernellab._model.errors import UsageError

executed: set[str] = set()
"""The user's Python files that have run in any scope."""

_executing: list[ModuleType] = []
_owners: dict[str, tuple[str, object]] = {}
_libraries: dict[str, tuple[Stamp, str]] = {}
_shared: dict[str, tuple[ModuleType, dict[str, str]]] = {}


def extension_builds() -> dict[str, Any]:
    return built_extensions.get() if built_extensions.is_loaded else {}


def execute(module: ModuleType, code: CodeType) -> None:
    _executing.append(module)
    executed.add(code.co_filename)
    before = dict(extension_builds())
    try:
        exec(code, vars(module))
        if any(before.get(name) != entry for name, entry in extension_builds().items()):
            _share(module)
    finally:
        _executing.pop()


def shared_module(path: Path) -> ModuleType | None:
    """The module that this file gave before, if it must not run twice."""
    if not (found := _shared.get(os.path.realpath(path))):
        return None
    module, used = found
    for name, file in used.items():
        spec = PathFinder.find_spec(name)
        if spec and spec.origin and os.path.realpath(spec.origin) != os.path.realpath(file):
            raise UsageError(
                f"{short_path(str(path))} registers an operator or builds an extension, so it can "
                f"run only once, but its `import {name}` means both {short_path(file)} and "
                f"{short_path(spec.origin)}. Run the two apart, and use `kernellab compare`."
            )
    return module


def _share(module: ModuleType) -> None:
    homes = {
        (value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None))
        for value in vars(module).values()
        if isinstance(value, ModuleType) or callable(value)
    }
    tops = {home.partition(".")[0] for home in homes if isinstance(home, str)}
    files = {top: getattr(sys.modules.get(top), "__file__", None) for top in tops}
    used = {top: file for top, file in files.items() if file and is_users_file(file)}
    _shared[os.path.realpath(str(module.__file__))] = module, used


def claim(what: str, file: str, scope: object) -> None:
    """Another scope may have the same name only from the same file."""
    owner, owners_scope = _owners.setdefault(what, (file, scope))
    if owners_scope is not scope and os.path.realpath(owner) != os.path.realpath(file):
        raise UsageError(
            f"{short_path(owner)} and {short_path(file)} both define {what}, and a process can "
            "hold only one. Rename one, or run them apart and use `kernellab compare`.",
            cause="import",
        )


def claim_library(path: str) -> None:
    """The loader gives the first file that it knew by a name."""
    if not (file := _defining_file()):
        return
    now, owner = stamp(Path(path)), short_path(file)
    was, first = _libraries.setdefault(path, (now, owner))
    if first != owner and was != now:
        raise UsageError(
            f"{first} and {owner} both build {short_path(path)}, and a process can hold only one. "
            "Make its path from __file__, or run them apart and use `kernellab compare`.",
            cause="import",
        )


def claim_operator(name: str, scope: object) -> None:
    """For the user's module that is defining it, if there is one."""
    if file := _defining_file():
        if _executing:
            _share(_executing[-1])
            file = str(_executing[-1].__file__)
        claim(f"the operator {name}", file, scope)


def _defining_file() -> str | None:
    """The user's file that this call comes from. None within a library's own import."""
    frame: Any = sys._getframe(1)
    while frame and not is_users_file(frame.f_code.co_filename):
        if frame.f_code.co_name == "<module>":
            return None
        frame = frame.f_back
    return frame.f_code.co_filename if frame else None
