"""Keeps code from a snapshot away from today's files, by whichever way it looks for them.

Imports, relative paths, and paths in the environment or in an extension's flags lead into the
snapshot. `work_tree_guard` stops every other way.
"""

import contextlib
import filecmp
import functools
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from kernellab._files import git
from kernellab._files.absolute_paths import ABSOLUTE_PATH, copy_of
from kernellab._files.after_import import after_import
from kernellab._files.dependency_scan import C_FAMILY
from kernellab._files.reading import compile_python
from kernellab._files.snapshot_paths import (
    in_copy_of_current_folder,
    in_work_tree,
    snapshot_holding,
)
from kernellab._files.tracebacks import is_users_file, short_path
from kernellab._files.work_tree_guard import (
    changed_sources,
    guarding,
    has_code,
    refuse_todays_headers,
    require_same_sources,
)
from kernellab._libraries import wrapped_calls
from kernellab._model.errors import Place, UsageError
from kernellab._model.snapshot import Snapshot

_PACKAGE_HOMES = (".", "src", "python")
_COMPILING = {
    "torch.utils.cpp_extension": ("load", "load_inline"),
    "cupy": ("RawKernel", "RawModule", "ElementwiseKernel", "ReductionKernel"),
}
"""They take sources and a compiler's flags."""
_STAYS = re.compile(r"(TRITON_|CUDA_)?(HOME|PATH)|TMPDIR|TORCH_EXTENSIONS_DIR|LD_.*|.*CACHE.*")

_active: "Redirection | None" = None


class Redirection:
    """
    Attributes:
        warnings: One for each thing that is today's after all.
    """

    def __init__(self, snapshot: Snapshot, libraries: frozenset[str]) -> None:
        self.snapshot, self._libraries = snapshot, libraries
        self.warnings: list[str] = []
        self._is_loaded = False
        self._borrowed: set[str] = set()
        self._values: dict[str, str] = {}
        homes = (Path(snapshot.folder, home) for home in _PACKAGE_HOMES)
        self._packages = {f.parent.name: f.parent for h in homes for f in h.glob("*/__init__.py")}
        self._installed: set[str] = set()

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """What old code does to the environment ends with it, so that today's cannot follow it."""
        global _active
        outer = dict(os.environ)
        moved = {n: self.moved(value) for n, value in outer.items() if not _STAYS.fullmatch(n)}
        with contextlib.ExitStack() as stack:
            stack.enter_context(in_copy_of_current_folder(self.snapshot))
            _forget_relative_folders()
            stack.callback(_forget_relative_folders)
            stack.callback(_set_variables, outer)
            _set_variables(outer | moved)
            sys.meta_path.insert(0, self)  # An editable install may have put its own first.
            stack.callback(sys.meta_path.remove, self)
            for module in _COMPILING:
                patches = functools.partial(_compilers_redirected, module)
                stack.enter_context(after_import(module, patches))
            stack.enter_context(guarding(self.snapshot))
            _active = self
            try:
                yield
            finally:
                _active = None

    def finish_loading(self) -> list[str]:
        """Gives the warnings so far, while it is active. Later ones are printed."""
        for name in sorted(self._packages):
            self._note_if_installed(name, getattr(sys.modules.get(name), "__file__", None))
        self._is_loaded = True
        return self.warnings

    def is_todays(self, module: object) -> bool:
        members = vars(module) if type(module) is ModuleType else {}
        file, path = members.get("__file__"), members.get("__path__")
        places = [file] if file else path if isinstance(path, list) else getattr(path, "_path", ())
        return any(isinstance(p, str) and is_users_file(p) and self._copy_of(p) for p in places)

    def with_copies(self, folders: Iterable[str]) -> list[str]:
        """Each folder of the work tree has its copy before it."""
        both = ((self._copy_of(os.fspath(folder) or "."), folder) for folder in folders)
        return list(dict.fromkeys(each for pair in both for each in pair if each is not None))

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        """Lets the other finders search, and then takes the copy of what they found."""
        if name.partition(".")[0] in self._libraries:
            return None
        folders = self.with_copies(sys.path if path is None else path)
        if path is None:
            own, sys.path = sys.path, folders
            try:
                spec = self._found_by_others(name, None, target)
            finally:
                sys.path = own
        else:
            spec = self._found_by_others(name, folders, target)
        if spec is None:
            return self._of_the_work_tree(name, path)
        if name in self._packages:
            self._note_if_installed(name, spec.origin)
        places = [spec.origin] if spec.has_location else spec.submodule_search_locations
        todays = next((place for place in places or () if place and self._copy_of(place)), None)
        return self._copy_of_module(spec, todays) if todays else self._with_old_parts(spec)

    def _found_by_others(self, name: str, path: list[str] | None, target: Any) -> ModuleSpec | None:
        others = (finder for finder in sys.meta_path if finder is not self)
        specs = (f.find_spec(name, path, target) for f in others if hasattr(f, "find_spec"))
        return next(filter(None, specs), None)

    def _copy_of_module(self, spec: ModuleSpec, todays: str) -> ModuleSpec:
        copy = Path(str(self._copy_of(todays)))
        is_package = spec.submodule_search_locations is not None
        stem = copy.parent if is_package and spec.has_location else copy
        home, own_name = str(stem.parent), stem.name.partition(".")[0]
        # It may have been a package then and be a module now, or be installed by another name.
        found = PathFinder.find_spec(own_name, [home])
        if found and found.origin:
            folders = found.submodule_search_locations
            return self._found_at(spec.name, found.origin, folders)
        if found or not spec.has_location:
            namespace = ModuleSpec(spec.name, None, is_package=True)
            parts = [str(stem)] if spec.has_location else spec.submodule_search_locations or ()
            namespace.submodule_search_locations = self.with_copies(parts)
            return namespace
        if self._may_borrow(todays):
            return spec
        raise ModuleNotFoundError(
            f"No module named '{spec.name}' at {self.snapshot.label}. "
            f"Only the work tree has {short_path(todays)}.",
            name=spec.name,
        )

    def _found_at(self, name: str, file: str, folders: list[str] | None) -> ModuleSpec:
        """Through the other finders if they agree, since the scope's own has a loader to add."""
        spec = self._found_by_others(name, [os.path.dirname((folders or [file])[0])], None)
        if not spec or spec.origin != file:
            spec = importlib.util.spec_from_file_location(name, file)
        assert spec
        return spec

    def _with_old_parts(self, spec: ModuleSpec) -> ModuleSpec:
        """A namespace package would look for its folders anew, on the path as it is later."""
        if not spec.has_location and spec.submodule_search_locations is not None:
            spec.submodule_search_locations = list(spec.submodule_search_locations)
        return spec

    def _of_the_work_tree(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        """What a build puts into a package, such as _version.py or _C.so, is in no snapshot."""
        own = [f for f in (sys.path if path is None else path) if snapshot_holding(str(f))]
        spec = PathFinder.find_spec(name, [in_work_tree(self.snapshot, str(f)) for f in own])
        todays = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
        return self._copy_of_module(spec, todays) if spec and todays else None

    def _may_borrow(self, file: str) -> bool:
        real = os.path.realpath(file)
        if real not in self._borrowed and self.snapshot.commit and git.is_ignored(Path(real)):
            if not (real.endswith(".py") and _is_only_settings(Path(real), self.snapshot)):
                require_same_sources(self.snapshot, real)
            self._borrowed.add(real)
            self._warn(f"git ignores {short_path(real)}, so it is today's.")
        return real in self._borrowed

    def _note_if_installed(self, name: str, file: str | None) -> None:
        if not file or (name not in self._libraries and is_users_file(os.path.realpath(file))):
            return
        if name not in self._installed:
            self._require_old_installation(name, Path(file).parent)
            self._installed.add(name)
        self._warn(
            f"The repository has {name}, but it is imported as a library, which has no "
            f"revision: {short_path(os.path.dirname(file))}."
        )

    def _require_old_installation(self, name: str, installed: Path) -> None:
        """Else the installed code would be checked and timed under the old revision's name."""
        package, label = self._packages[name], self.snapshot.label
        for path in changed_sources(self.snapshot):
            if (old := Path(self.snapshot.folder, path)).is_relative_to(package):
                own = installed / old.relative_to(package)
                differs = old.is_file() and not (own.is_file() and filecmp.cmp(old, own, False))
            else:
                differs = path.endswith(C_FAMILY) and any(installed.rglob("*.so"))
            if differs:
                raise UsageError(
                    f"{path} has changed since {label}, but {name} is imported from "
                    f"{short_path(str(installed))}, which has no revision. Import it from the "
                    f"repository (`pip install -e`), or run {label} in an environment of its own "
                    "and use `kernellab compare`.",
                    cause="revision",
                    place=Place(path, revision=label),
                )

    def _warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)
            if self._is_loaded:
                print(f"warning: At {self.snapshot.label}: {warning}", file=sys.stderr)

    def _copy_of(self, path: str) -> str | None:
        return copy_of(self.snapshot, path)

    def _is_left_out(self, path: str) -> bool:
        """Tracked code that is newer than the revision, or beyond the part that was copied."""
        real = Path(path).resolve()
        is_tracked = bool(self.snapshot.commit) and real.is_dir() and git.is_tracked(real)
        return is_tracked and has_code(str(real))

    def moved(self, value: str) -> str:
        """For a variable such as CPATH, or one with flags in it."""

        def moved(found: re.Match[str]) -> str:
            copy = self._copy_of(found[0])
            return copy if copy and (has_code(copy) or self._is_left_out(found[0])) else found[0]

        if value not in self._values:
            self._values[value] = ABSOLUTE_PATH.sub(moved, value)
        return self._values[value]


def as_of_the_revision(flags: str) -> str:
    """While old code runs, with its copies in place of the paths into the work tree."""
    return _active.moved(flags) if _active else flags


def _moved(value: object) -> object:
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_moved, value))
    if not isinstance(value, str | Path):
        return value
    refuse_todays_headers(text := as_of_the_revision(str(value)))
    return text


def _with_moved_arguments(real: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    kwargs = {n: value if n == "build_directory" else _moved(value) for n, value in kwargs.items()}
    return real(*map(_moved, args), **kwargs)


@contextlib.contextmanager
def _compilers_redirected(module: str) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name in _COMPILING[module]:
            stack.enter_context(wrapped_calls(sys.modules[module], name, _with_moved_arguments))
        yield


def _is_only_settings(file: Path, snapshot: Snapshot) -> bool:
    """Constants that no script generates, or a version."""
    constants = compile_python(file.read_bytes(), file).co_consts
    if any(isinstance(constant, CodeType) for constant in constants):
        return False
    return "version" in file.stem or not git.is_named_in_sources(Path(snapshot.root), file.name)


def _set_variables(wanted: dict[str, str]) -> None:
    for name in os.environ.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update({n: value for n, value in wanted.items() if os.environ.get(n) != value})


def _forget_relative_folders() -> None:
    """Python would go on searching the folder that such a name first stood for."""
    for folder in [each for each in sys.path_importer_cache if not os.path.isabs(each)]:
        del sys.path_importer_cache[folder]
