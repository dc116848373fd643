"""Gives each of the user's files the modules that Python would give it alone, in one process.

A scope holds the user's own modules, `sys.path` and the variables that its file set. Libraries are
shared. So is a module that claims a name which a process has only once: see `shared_modules`.
"""

import dis
import importlib.util
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from importlib.machinery import (
    EXTENSION_SUFFIXES,
    ModuleSpec,
    PathFinder,
)
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, TypeVar

from kernellab._files.import_hooks import LIBRARIES, install_hooks
from kernellab._files.reading import compile_python
from kernellab._files.redirection import Redirection
from kernellab._files.shared_modules import execute, extension_builds, shared_module
from kernellab._files.snapshot_paths import in_work_tree, snapshot_holding
from kernellab._files.tracebacks import is_users_file, short_path
from kernellab._files.variable_reads import noting_reads
from kernellab._libraries.torch import dynamo_import
from kernellab._model.errors import UsageError
from kernellab._model.snapshot import Snapshot

_NEVER_OWN = LIBRARIES | {"__main__", "__mp_main__"}
_SUFFIXES = (".py", *EXTENSION_SUFFIXES)
_T = TypeVar("_T")

_active: "ImportScope | None" = None
_builds: dict[str, Any] = {}
_replaced: dict[str, dict[str, str | None]] = {}


class ImportScope:
    """
    Args:
        first: Folders to search before the rest of `sys.path`.
        files: Modules that are found at these paths, whatever their own names are.
        modules: Those that it starts with.
        file: The one that it is made for.

    Attributes:
        redirection: Set where its folders are in a snapshot.
        outer_path: `sys.path` as it was when the scope became active.
    """

    def __init__(
        self,
        first: Sequence[Path] = (),
        files: Mapping[str, Path] | None = None,
        modules: Mapping[str, ModuleType] | None = None,
        file: Path | None = None,
    ) -> None:
        self._file = file
        self.files, self.modules = dict(files or {}), dict(modules or {})
        self._path: list[str] | None = None
        self.outer_path: list[str] = []
        self._first = list(map(str, first))
        self._shadowing = self._first
        self._variables: dict[str, str] = {}
        self._read_at_import: set[str] = set()
        self._extensions: dict[str, Any] = {}
        self._shadowed: list[str] = []
        self._seen = -1
        snapshot = snapshot_holding(self._first[-1]) if first else None
        self.redirection = Redirection(snapshot, LIBRARIES) if snapshot else None
        self._redirecting = ExitStack()

    @staticmethod
    def current() -> "ImportScope":
        return _active or ImportScope()

    def keeps(self, variable: str) -> bool:
        """Whether its files read it as they were loaded, other than to extend a list."""
        is_extended = variable.endswith(("PATH", "FLAGS")) and variable in self._variables
        return variable in self._read_at_import and not is_extended

    @property
    def has_extension(self) -> bool:
        """Whether torch has built one for it. A scope with no file has the calling program's."""
        return bool(self._extensions or (not self._first and extension_builds()))

    @contextmanager
    def active(self) -> Iterator[None]:
        """Scopes nest: the outer one is put away meanwhile."""
        outer = _active
        _switch(self)
        try:
            yield
        finally:
            _switch(outer)

    @contextmanager
    def joined(self) -> Iterator[None]:
        """Its modules and folders serve too, beside those of the scope that is active."""
        path = [folder for folder in self._path or self._first if folder not in sys.path]
        for name in _provided_by(filter(is_users_file, path)) - {self._file and self._file.stem}:
            ours, theirs = (PathFinder.find_spec(name, folders) for folders in (path, sys.path))
            if ours and theirs and theirs.origin and self._imports_late(name):
                raise UsageError(
                    f"{short_path(str(self._file))} imports '{name}' in a function, and in the "
                    f"model that means {short_path(theirs.origin)}. Import it at the top.",
                    cause="import",
                )
        added = {name: module for name, module in self.modules.items() if name not in sys.modules}
        sys.modules.update(added)
        sys.path += path
        try:
            yield
        finally:
            sys.path[:] = [folder for folder in sys.path if folder not in path]
            for name in added:
                sys.modules.pop(name, None)

    def _imports_late(self, name: str) -> bool:
        files = (str(getattr(module, "__file__", "")) for module in self.modules.values())
        codes = [compile_python(Path(f).read_bytes(), Path(f)) for f in files if f.endswith(".py")]
        for code in codes:
            codes += [const for const in code.co_consts if isinstance(const, CodeType)]
        steps = (s for c in codes if c.co_name != "<module>" for s in dis.get_instructions(c))
        return any(s.opname == "IMPORT_NAME" and s.argval.split(".")[0] == name for s in steps)

    def load(self, run: Callable[[], _T]) -> _T:
        """Imports through `run`. The variables that it sets are set again at each activation."""
        modules, path, before = self.modules, self._path, dict(os.environ)
        with self.active():
            before = dict(os.environ) if self.redirection else before
            try:
                with noting_reads(self._read_at_import):
                    loaded = run()
            except Exception:
                if not self._hides_more():
                    raise
            else:
                if not self._hides_more():
                    self._variables |= {k: v for k, v in os.environ.items() if before.get(k) != v}
                    if self._file:
                        _replaced[str(self._file)] = {k: before.get(k) for k in self._variables}
                    return loaded
            _switch(None)
        self.modules, self._path, self._seen = modules, path, -1
        return self.load(run)

    def _hides_more(self) -> bool:
        """Whether it put a folder first that has its own copy of a library that is loaded."""
        ahead = itertools.takewhile(lambda folder: folder not in self.outer_path, sys.path)
        new = [f for f in ahead if f not in self._shadowing and is_users_file(f)]
        self._shadowing = [*self._shadowing, *new]
        return not _provided_by(new).isdisjoint(self._outer_names)

    def _enter(self) -> None:
        self.outer_path = sys.path[:]
        own = self._path or [*self._first, *sys.path]
        if self.redirection and not self._path:
            own = self.redirection.with_copies(own)
        sys.path[:] = [*own, *(folder for folder in self.outer_path if folder not in own)]
        if self._seen != len(sys.modules):
            provided = {*self.files, *_provided_by(self._shadowing)}
            self._shadowed = [n for n in list(sys.modules) if n.partition(".")[0] in provided]
            if self.redirection:  # The calling program may have imported today's.
                names = (n for n in list(sys.modules) if n.partition(".")[0] not in _NEVER_OWN)
                self._shadowed += [n for n in names if self.redirection.is_todays(sys.modules[n])]
            self._seen = len(sys.modules)
        self._hidden = {
            n: sys.modules.pop(n) for n in {*self._shadowed, *self.modules} if n in sys.modules
        }
        self._outer_names = list(sys.modules)
        sys.modules.update(self.modules)
        if self.redirection:
            self._redirecting.enter_context(self.redirection.active())
            self._undo_todays_variables(self.redirection.snapshot)
        os.environ.update(self._variables)
        if built := extension_builds():
            # torch knows an extension by its name and sources, and not by its headers. With no
            # hash, another scope's build under that name is never taken for this one's.
            built.update({n: e._replace(hash=None) for n, e in _builds.items()} | self._extensions)
        self._outer_extensions = dict(built)

    def _undo_todays_variables(self, snapshot: Snapshot) -> None:
        """Else an old `os.environ.setdefault` would keep what the same line sets today."""
        todays = self._file and in_work_tree(snapshot, str(self._file))
        for name, value in _replaced.get(str(todays), {}).items():
            os.environ.pop(name, None) if value is None else os.environ.update({name: value})

    def _leave(self) -> None:
        self._redirecting.close()
        # This runs around every call, and two lists compare ten times as fast as two sets.
        names, count = list(sys.modules), len(self._outer_names)
        added = (
            names[count:] if names[:count] == self._outer_names else {*names} - {*self._outer_names}
        )
        own = [name for name in added if self._is_own(name, sys.modules[name])]
        self.modules = {name: sys.modules.pop(name) for name in own}
        sys.modules.update(self._hidden)
        # A library adds its folders only at its first import, so they stay for all.
        kept = [f for f in sys.path if f not in self.outer_path and not is_users_file(str(f))]
        self._path, sys.path[:] = sys.path[:], [*self.outer_path, *kept]
        for name, entry in extension_builds().items():
            if entry != self._outer_extensions.get(name):
                self._extensions[name] = _builds[name] = entry
        if dynamo_import.is_loaded:
            dynamo_import.get().cache_clear()  # It finds a function's globals by module name.

    def _is_own(self, name: str, module: object) -> bool:
        top = name.partition(".")[0]
        if top in _NEVER_OWN:
            return False
        if name in self.modules or top in self._hidden:
            return True
        members = vars(module) if isinstance(module, ModuleType) else {}
        if isinstance(file := members.get("__file__"), str):
            return os.path.isabs(file) and is_users_file(file)
        # A package with no __init__.py, whose `__path__` would search anew if it were read.
        path = members.get("__path__")
        places = path if isinstance(path, list) else getattr(path, "_path", ())
        return any(is_users_file(place) for place in places)


def _provided_by(folders: Iterable[str]) -> set[str]:
    names = {
        entry.name.partition(".")[0]
        for folder in filter(os.path.isdir, folders)
        for entry in os.scandir(folder)
        if entry.name.endswith(_SUFFIXES) or os.path.isfile(f"{entry.path}/__init__.py")
    }
    return names - LIBRARIES - sys.stdlib_module_names - {"__main__"}


def _active_scope() -> ImportScope | None:
    return _active


def _switch(scope: ImportScope | None) -> None:
    global _active
    if scope is _active:
        return
    install_hooks(_active_scope)
    if _active:
        _active._leave()
    _active = scope
    if scope:
        scope._enter()


def _package_of(path: Path) -> tuple[Path, list[str]]:
    """The folder that Python must search for the file, and the packages between the two."""
    root, package = path.parent, list[str]()
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, package = root.parent, [root.name, *package]
    return root, package


def scope_of(path: Path) -> ImportScope:
    """As for a script; and for a file in a package, as for `python -m` too."""
    return ImportScope(list(dict.fromkeys([_package_of(path)[0], path.parent])), file=path)


def import_file(path: Path) -> ModuleType:
    """Within the file's scope. It may have any name, also one that `import` could not reach."""
    package = _package_of(path)[1]
    if package and package[0] in LIBRARIES and is_users_file(str(path)):
        package = []
    if package:
        importlib.import_module(".".join(package))
    for module in list(sys.modules.values()):  # Its package may have imported it.
        if type(module) is ModuleType and vars(module).get("__file__") == str(path):
            return module
    name = ".".join([*package, path.stem.replace(".", "_")])
    while name in sys.modules or name in LIBRARIES or name in sys.stdlib_module_names:
        name += "_"
    if shared := shared_module(path):
        return sys.modules.setdefault(name, shared)
    spec = ModuleSpec(name, None, origin=str(path))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    module.__file__ = str(path)
    execute(module, compile_python(path.read_bytes(), path))
    return module
