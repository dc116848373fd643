"""What imports, ctypes and torch's operator definitions do otherwise while a scope is active."""

import ctypes
import functools
import importlib.util
import os
import sys
from collections.abc import Callable
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, Protocol

from kernellab._files.shared_modules import (
    claim,
    claim_library,
    claim_operator,
    execute,
    executed,
    shared_module,
)
from kernellab._files.tracebacks import is_users_file

LIBRARIES = frozenset({"kernellab", "torch", "triton", "numpy", "cuda"})
"""No file of the user's stands in for these."""

_PYC_MARGIN_SECONDS = 2


class Scope(Protocol):
    files: dict[str, Path]
    outer_path: list[str]


class _Loader(SourceFileLoader):
    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return shared_module(Path(self.path))

    def exec_module(self, module: ModuleType) -> None:
        if module is not shared_module(Path(self.path)) and (code := self.get_code(self.name)):
            execute(module, code)


class _Finder:
    """Comes before Python's own search of `sys.path`."""

    def __init__(self, active: Callable[[], Scope | None]) -> None:
        self._active = active

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not (scope := self._active()):
            return None
        if file := scope.files.get(name):
            spec = importlib.util.spec_from_file_location(name, file)
        else:
            spec = PathFinder.find_spec(name, path, target)
        if not spec or not spec.origin or not is_users_file(spec.origin):
            return None
        # A user's triton.py is no Triton, and their profile.py is not the one that torch wants.
        if name in LIBRARIES or (name in sys.stdlib_module_names and not _is_users_import()):
            return PathFinder.find_spec(name, scope.outer_path)
        if type(spec.loader) is SourceFileLoader:
            spec.loader = _Loader(name, spec.origin)
        elif isinstance(spec.loader, ExtensionFileLoader):
            claim(f"the native module {name}", spec.origin, scope)
        return spec


def _is_users_import() -> bool:
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "importlib":
        frame = frame.f_back
    return is_users_file(frame.f_code.co_filename)


@functools.cache
def install_hooks(active: Callable[[], Scope | None]) -> None:
    """Outside a scope none of this has any effect."""
    from torch.library import Library

    get_code = SourceFileLoader.get_code
    define: Any = Library.define
    load: Any = ctypes.CDLL.__init__

    def get_current_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        """A .pyc knows its source by size and second, which a quick edit leaves as they were."""
        if active() and is_users_file(loader.path):
            executed.add(loader.path)
            cached = Path(importlib.util.cache_from_source(loader.path))
            changed = os.stat(loader.path).st_ctime
            if cached.exists() and cached.stat().st_mtime < changed + _PYC_MARGIN_SECONDS:
                return loader.source_to_code(loader.get_data(loader.path), loader.path)
        return get_code(loader, name)

    @functools.wraps(define)
    def define_once(library: Library, schema: str, *args: Any, **kwargs: Any) -> Any:
        if scope := active():
            name = schema.partition("(")[0].rpartition("::")[2].strip()
            claim_operator(f"{library.ns}::{name}", scope)
        return define(library, schema, *args, **kwargs)

    @functools.wraps(load)
    def load_once(library: ctypes.CDLL, name: Any, *args: Any, **kwargs: Any) -> None:
        if active() and "/" in str(name):
            claim_library(os.fsdecode(name))
        load(library, name, *args, **kwargs)

    setattr(ctypes.CDLL, "__init__", load_once)  # noqa: B010
    setattr(SourceFileLoader, "get_code", get_current_code)  # noqa: B010
    setattr(Library, "define", define_once)  # noqa: B010
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder(active))
