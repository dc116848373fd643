"""Keeps code from a snapshot away from today's files, by whichever way it looks for them.

Imports, relative paths, and paths in the environment or in an extension's flags lead into the
snapshot. To open today's copy of a file by any other way, or to hand it to a compiler, is an error.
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
from kernellab._files.after_import import after_import
from kernellab._files.dependency_scan import C_FAMILY, CODE
from kernellab._files.git_snapshots import unshare
from kernellab._files.reading import compile_python
from kernellab._files.snapshot_paths import (
    in_copy_of_current_folder,
    in_snapshot,
    in_work_tree,
    snapshot_holding,
)
from kernellab._files.tracebacks import is_users_file, short_path
from kernellab._model.errors import Place, UsageError
from kernellab._model.snapshot import Snapshot

# They read a file to show a line of it, or to see what it mentions.
_ONLY_LOOK = ("linecache", "tokenize", "filecmp", "kernellab._files.dependency_scan")
_CALLERS = 4
_PROSE = (".md", ".rst")
_PACKAGE_HOMES = (".", "src", "python")
_ABSOLUTE_PATH = re.compile(r"""(?:(?<![\w./-])|(?<=-I)|(?<=-isystem)|(?<=-iquote))/[^\s:;,'"]*""")
_INCLUDE_FLAG = re.compile(r"""(-I|-isystem|-iquote|-idirafter|--include-path)[\s='"]*$""")
_EXTENSIONS = "torch.utils.cpp_extension"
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
        self._packages = {file.parent.name for h in homes for file in h.glob("*/__init__.py")}

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """What old code does to the environment ends with it, so that today's cannot follow it."""
        global _active
        _install_guard()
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
            stack.enter_context(after_import(_EXTENSIONS, _extensions_redirected))
            _active = self
            try:
                yield
            finally:
                _active = None

    def finish_loading(self) -> list[str]:
        """Gives the warnings so far, while it is active. Later ones are printed."""
        for name in sorted(self._packages):
            self._warn_if_installed(name, getattr(sys.modules.get(name), "__file__", None))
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
            self._warn_if_installed(name, spec.origin)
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
            self._require_same_sources(real)
            self._borrowed.add(real)
            self._warn(f"git ignores {short_path(real)}, so it is today's.")
        return real in self._borrowed

    def _require_same_sources(self, file: str) -> None:
        """Else today's build would be checked and timed under the old revision's name."""
        is_python = file.endswith(".py")
        if is_python and not _defines_code(Path(file)):  # Such as _version.py.
            return
        for path in git.changed_since(Path(self.snapshot.root), self.snapshot.commit):
            is_source = is_python or not path.endswith(".py") or Path(path).name == "setup.py"
            if is_source and not path.endswith(_PROSE):
                shown, label = short_path(file), self.snapshot.label
                raise UsageError(
                    f"git ignores {shown}, so there is only today's, and it may be built from "
                    f"{path}, which has changed since {label}. Build {label} in another folder "
                    "(`git worktree add`), and name the file there.",
                    cause="revision",
                    place=Place(shown, revision=label),
                )

    def _warn_if_installed(self, name: str, file: str | None) -> None:
        if file and (name in self._libraries or not is_users_file(os.path.realpath(file))):
            self._warn(
                f"The repository has {name}, but it is imported as a library, which has no "
                f"revision: {short_path(os.path.dirname(file))}."
            )

    def _warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)
            if self._is_loaded:
                print(f"warning: At {self.snapshot.label}: {warning}", file=sys.stderr)

    def _copy_of(self, path: str) -> str | None:
        """A virtual environment may lie in the work tree, and is no part of it."""
        copy = in_snapshot(self.snapshot, path)
        return copy if copy and is_users_file(os.path.realpath(path)) else None

    def moved(self, value: str) -> str:
        """For a variable such as CPATH, or one with flags in it."""

        def moved(found: re.Match[str]) -> str:
            copy = self._copy_of(found[0])
            return copy if copy and _has_code(copy) else found[0]

        if value not in self._values:
            self._values[value] = _ABSOLUTE_PATH.sub(moved, value)
        return self._values[value]

    def refuse_todays_in(self, command: str) -> None:
        """A compiler opens its sources and headers where the lab cannot see it."""
        for found in _ABSOLUTE_PATH.finditer(command):
            is_read = found[0].endswith(C_FAMILY) or _INCLUDE_FLAG.search(command[: found.start()])
            if is_read and (copy := self._copy_of(found[0])) and os.path.exists(found[0]):
                real = Path(found[0]).resolve()
                if _has_code(copy) or (self.snapshot.commit and git.is_tracked(real)):
                    raise self._todays_error("gives a program", found[0])

    def refuse_todays(self, path: str) -> None:
        """Data may be read where it is as it was. Code may not, since it includes other code."""
        if path.endswith(".pyc"):
            with contextlib.suppress(ValueError):
                path = importlib.util.source_from_cache(path)
        if not (copy := self._copy_of(path)) or not os.path.isfile(path) or _is_only_looking():
            return
        is_code = path.lower().endswith(CODE)
        if os.path.isfile(copy):
            if os.path.samefile(path, copy) or (not is_code and filecmp.cmp(path, copy, False)):
                return
        elif not (is_code and self.snapshot.commit and git.is_tracked(Path(path).resolve())):
            return
        raise self._todays_error("opens", path)

    def _todays_error(self, verb: str, path: str) -> UsageError:
        shown = short_path(os.path.realpath(path))
        return UsageError(
            f"The code of {self.snapshot.label} {verb} today's {shown}, by a path into the work "
            "tree. Only a path that is relative, or made from __file__, leads to the old file.",
            cause="revision",
            place=Place(shown, revision=self.snapshot.label),
        )


def as_of_the_revision(flags: str) -> str:
    """While old code runs, with its copies in place of the paths into the work tree."""
    return _active.moved(flags) if _active else flags


@contextlib.contextmanager
def _extensions_redirected() -> Iterator[None]:
    from unittest import mock  # It imports asyncio, which would slow every start.

    def moved(value: object) -> object:
        if isinstance(value, list | tuple):
            return list(map(moved, value))
        return as_of_the_revision(str(value)) if isinstance(value, str | Path) else value

    def load(real: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        stays = {name: kwargs.pop(name) for name in ("build_directory",) if name in kwargs}
        return real(*map(moved, args), **{n: moved(v) for n, v in kwargs.items()}, **stays)

    module = sys.modules[_EXTENSIONS]
    with contextlib.ExitStack() as stack:
        for name in ("load", "load_inline"):
            real = getattr(module, name)
            redirected = functools.wraps(real)(functools.partial(load, real))
            stack.enter_context(mock.patch.object(module, name, redirected))
        yield


def _defines_code(file: Path) -> bool:
    constants = compile_python(file.read_bytes(), file).co_consts
    return any(isinstance(constant, CodeType) for constant in constants)


def _set_variables(wanted: dict[str, str]) -> None:
    for name in os.environ.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update({n: value for n, value in wanted.items() if os.environ.get(n) != value})


def _forget_relative_folders() -> None:
    """Python would go on searching the folder that such a name first stood for."""
    for folder in [each for each in sys.path_importer_cache if not os.path.isabs(each)]:
        del sys.path_importer_cache[folder]


@functools.cache
def _has_code(copy: str) -> bool:
    """A folder for caches or results stays where it is."""
    if not os.path.isdir(copy):
        return os.path.isfile(copy)
    return any(name.lower().endswith(CODE) for _, _, names in os.walk(copy) for name in names)


def _is_only_looking() -> bool:
    frame: Any = sys._getframe(3)
    for _ in range(_CALLERS):
        if frame and frame.f_globals.get("__name__") in _ONLY_LOOK:
            return True
        frame = frame and frame.f_back
    return False


@functools.cache
def _install_guard() -> None:
    def guard(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _active and not isinstance(path := arguments[0], int):
            _active.refuse_todays(name := os.fsdecode(path))
            if arguments[2] & (os.O_WRONLY | os.O_RDWR) and snapshot_holding(
                os.path.realpath(name)
            ):
                unshare(Path(name).resolve())
        elif event in ("subprocess.Popen", "os.system") and _active:
            words = arguments if event == "os.system" else arguments[1]
            if os.path.basename(os.fsdecode(words[0])) != "git":  # The guard itself asks git.
                _active.refuse_todays_in(" ".join(map(os.fsdecode, words)))

    sys.addaudithook(guard)
