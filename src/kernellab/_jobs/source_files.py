"""The user's files that a ref consists of, found without running any of them.

They are what is sent to another machine, and what must be unchanged for a run to be resumed.
"""

import contextlib
import functools
import importlib.machinery
import importlib.util
import itertools
import os
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kernellab._files.dependency_scan import C_FAMILY, CODE, Dependencies, dependencies_of
from kernellab._files.snapshot_paths import in_snapshot, register
from kernellab._files.tracebacks import is_users_file, short_path
from kernellab._jobs.records import ProblemRef
from kernellab._model.errors import UsageError
from kernellab._model.snapshot import Revision, Snapshot
from kernellab._toolchains import nvcc

MAX_FILES = 20_000

_PASSED_OVER = ("__pycache__", "node_modules", "site-packages", "outputs", "results")
_LIBRARIES = ("kernellab", "torch", "triton", "numpy", *sys.stdlib_module_names)
_MODULES = (".py", *importlib.machinery.EXTENSION_SUFFIXES)
_USUAL_IMPLS = ("triton", "cutile", "cuda", "cublas", "torch", "pytorch", "reference")
_RESULT_START = b'{"schema":1,"environment":'
_MOST_FOLDERS = 32
_ANCESTORS = 4


@dataclass
class SourceFiles:
    """
    Attributes:
        files: Each by its absolute path, with the folder that it was found from. That is None
            for a file that the call itself names.
        fixed: Those that a text names by an absolute path, which no copy could stand in for.
        import_path: The folders of `sys.path` that modules were found in.
    """

    files: dict[Path, Path | None] = field(default_factory=dict)
    fixed: set[Path] = field(default_factory=set)
    import_path: list[Path] = field(default_factory=list)


def named_path(name: str) -> str | None:
    """The start of an argument such as `file.py:name` that names a file or a folder."""
    ends = [len(name), *(at for at in reversed(range(1, len(name))) if name[at] == ":")]
    return next(
        (name[:end] for end in ends if os.path.exists(os.path.expanduser(name[:end]))), None
    )


def source_files_of(
    ref: ProblemRef,
    more: Sequence[str] = (),
    by_place: Mapping[Path, Path] = {},
    known: Mapping[Path, Dependencies] = {},
) -> SourceFiles:
    """
    Args:
        more: Files and folders.
        by_place: The files that a format finds by their place alone, each with its folder.
        known: What Python objects, or a format, depend on, by the file that they belong to.
    """
    search = _Search()
    names = [
        ref.problem,
        *(n for n in (*ref.impls, ref.baseline) if n not in _USUAL_IMPLS),
    ]
    if replay := ref.replay:
        beside = [*replay.others, *replay.expected]
        names += [replay.folder, *beside, *(os.path.join(replay.folder, name) for name in beside)]
    revisions = {n: found for n, found in ref.revisions.items() if isinstance(found, Revision)}
    for name in filter(None, names):
        if name not in revisions and (found := named_path(name)):
            search.add(_real(found), None, ())
    for file, folder in by_place.items():
        search.add(_real(folder) / file.relative_to(folder), _real(folder), (_real(folder),))
    for path in map(_real, more):
        search.sweep(path) if path.is_dir() else search.add(path, None, ())
    for file, dependencies in known.items():
        search.follow(file, dependencies, ())
    sources = search.finish()
    for revision in revisions.values():
        _add_revision(sources, revision, by_place, known)
    if ref.last_right:
        register(ref.last_right)
        copies = filter(Path.is_file, Path(ref.last_right.folder).rglob("*"))
        sources.files |= {copy: copy.parent for copy in copies}
    return sources


def _add_revision(
    sources: SourceFiles,
    revision: Revision,
    by_place: Mapping[Path, Path],
    known: Mapping[Path, Dependencies],
) -> None:
    register(revision.snapshot)
    search = _Search(revision.snapshot)
    search.add(Path(str(named_path(revision.reference))), None, ())
    if revision.is_problems_own:
        for file, folder in by_place.items():
            search.add(search.copy_of(file), search.copy_of(folder), ())
        for file, dependencies in known.items():
            search.follow(search.copy_of(file), dependencies, ())
    found = search.finish()
    sources.files = found.files | sources.files
    sources.fixed |= found.fixed
    sources.import_path += [f for f in found.import_path if f not in sources.import_path]


def users_files_from(file: Path) -> set[Path]:
    """The file, and all that it refers to."""
    search = _Search()
    search.add(file, None, ())
    return set(search.finish().files)


def headers_of(file: Path) -> set[Path]:
    """Also those in the folders that the environment names."""
    search = _Search()
    search.add(file, None, tuple(nvcc.include_folders()))
    found = search.finish()
    return {*found.files, *filter(_is_header, found.fixed)} - {file}


def headers_in_the_environment(sources: SourceFiles) -> set[Path]:
    cuda = [file for file in sources.files if file.suffix.lower() == ".cu"]
    return {header for file in cuda if nvcc.include_folders() for header in headers_of(file)}


def _real(name: str | Path) -> Path:
    return Path(os.path.realpath(os.path.expanduser(name)))


class _Search:
    """Each file is looked through once, with the folders that the files before it named."""

    def __init__(self, snapshot: Snapshot | None = None) -> None:
        self._snapshot = snapshot
        self._cwd = self.copy_of(Path.cwd())
        self._found = SourceFiles()
        # The files of a package ask the same thousands of times.
        self._names_in = functools.cache(_names_in)
        self._installed_in = functools.cache(_installed_in)
        self._queue: deque[tuple[Path, tuple[Path, ...]]] = deque()

    def copy_of(self, path: Path) -> Path:
        """Where the code that is searched finds it."""
        if not self._snapshot or path.is_relative_to(self._snapshot.folder):
            return path
        return Path(in_snapshot(self._snapshot, str(path)) or path)

    def finish(self) -> SourceFiles:
        while self._queue:
            file, folders = self._queue.popleft()
            self.follow(file, dependencies_of(file), folders)
        return self._found

    def add(self, path: Path, origin: Path | None, folders: tuple[Path, ...]) -> None:
        files = self._found.files
        path = path if path in files else Path(os.path.normpath(path))
        if path in files and origin is None:
            files[path] = None
        if path in files or not os.path.isfile(path) or _is_result(path):
            return
        if len(files) >= MAX_FILES:
            raise UsageError(f"The kernels consist of more than {MAX_FILES:,} files. Name fewer.")
        files[path] = origin
        self._queue.append((path, folders))

    def sweep(self, top: Path) -> None:
        shown, seen = short_path(str(top)), 0
        if _real("~").is_relative_to(top):
            raise UsageError(f"{top} is a whole home folder. Keep the kernels in one of their own.")
        for folder, below, names in os.walk(top):
            if "pyvenv.cfg" in names or "conda-meta" in below:
                below.clear()
                continue
            below[:] = sorted(n for n in below if n[0] != "." and n not in _PASSED_OVER)
            if (seen := seen + len(names) + len(below)) > MAX_FILES:
                raise UsageError(f"{shown} holds more than {MAX_FILES:,} files. Name a part of it.")
            for name in sorted(names):
                if name[0] != ".":
                    self.add(Path(folder, name), top, (top,))

    def follow(self, file: Path, dependencies: Dependencies, inherited: tuple[Path, ...]) -> None:
        home, words = file.parent, sorted(dependencies.words)
        above = [*itertools.islice(home.parents, _ANCESTORS)]
        named = (
            Path(os.path.normpath(base / word))
            for word in (words if file.suffix == ".py" else ())
            for base in (home, self._cwd, *above[:1])
            if word[0] != "/" and os.path.isdir(base / word)
        )
        folders = tuple(dict.fromkeys([home, *inherited, *named]))[:_MOST_FOLDERS]
        for word in (word for word in words if "." in word.rpartition("/")[2][1:]):
            is_source = word.lower().endswith(CODE)
            bases = [*folders, self._cwd, *(above if is_source or "/" in word else ())]
            self._add_word(word, is_source, bases, folders)
        if file.suffix != ".py" and not dependencies.modules:
            return
        packages = [*itertools.takewhile(_is_package, (home, *home.parents))]
        for package in packages:
            self.add(package / "__init__.py", package, folders)
        near = [home, *(package.parent for package in packages[-1:])]
        for module in sorted(dependencies.modules):
            self._add_module(module, near, [*folders, self._cwd, *above], folders)

    def _add_word(
        self, word: str, is_source: bool, bases: list[Path], folders: tuple[Path, ...]
    ) -> None:
        if word.startswith(("/", "~")):
            if os.path.isfile(path := os.path.expanduser(word)):
                self._add_fixed(Path(path), folders)
            return
        for base in dict.fromkeys(bases):
            found = [base / word] if os.path.isfile(base / word) else []
            if "*" in word and is_source and not word.endswith(".py") and base in folders:
                with contextlib.suppress(ValueError, OSError):
                    found = sorted(base.glob(word.replace("**", "*")))
            for each in found:
                self.add(each, base, folders)
            if found and base not in folders:
                return

    def _add_fixed(self, file: Path, folders: tuple[Path, ...]) -> None:
        """A header's own headers are found from where it lies, so they are fixed too."""
        if file in self._found.fixed:
            return
        self._found.fixed.add(file)
        is_followed = _is_header(file) and is_users_file(str(file))
        for word in sorted(dependencies_of(file).words) if is_followed else ():
            if os.path.isfile(beside := file.parent / word):
                self._add_fixed(Path(os.path.normpath(beside)), folders)
            else:
                self._add_word(word, True, list(folders), folders)

    def _add_module(
        self, module: str, near: list[Path], far: list[Path], folders: tuple[Path, ...]
    ) -> None:
        """`near` folders are searched before the import path, and `far` ones after it."""
        parts = module.lstrip(".").split(".")
        if level := len(module) - len(module.lstrip(".")):
            roots: Iterable[Path] = [near[0].joinpath(*[".."] * (level - 1))]
        elif parts[0] in _LIBRARIES or not parts[0].isidentifier():
            return
        else:
            roots = itertools.chain(near, self._roots(parts[0], far))
        for root in roots:
            if files := list(self._module_files(str(root), parts)):
                for file in files:
                    self.add(file, root, folders)
                return

    def _roots(self, name: str, far: list[Path]) -> Iterator[Path]:
        """What is installed is no file of the user's, unless it was installed as editable."""
        if (own := self._installed_in(name)) is None:
            yield from far
        if own is None and self._snapshot:  # It may have been deleted since.
            folders = [_real(folder) for folder in sys.path if is_users_file(folder)]
            own = [f for f in folders if any(self._module_files(str(self.copy_of(f)), [name]))]
        self._found.import_path += [r for r in own or () if r not in self._found.import_path]
        yield from map(self.copy_of, own or ())

    def _module_files(self, folder: str, parts: list[str]) -> Iterator[Path]:
        for part in parts:
            names, folder = self._names_in(folder), os.path.join(folder, part)
            ends = ["/__init__.py"] * (part in names) + [e for e in _MODULES if part + e in names]
            yield from (Path(folder + end) for end in ends if os.path.isfile(folder + end))
            if part not in names:
                return


def _installed_in(name: str) -> list[Path] | None:
    """The user's folders that Python finds the module in. None if it finds it nowhere."""
    spec = None
    with contextlib.suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(name)
    if not spec:
        return None
    places = spec.submodule_search_locations or [spec.origin or ""]
    return [_real(Path(p).parent) for p in places if os.path.exists(p) and is_users_file(p)]


def _names_in(folder: str) -> frozenset[str]:
    try:
        return frozenset(os.listdir(folder))
    except (OSError, ValueError):
        return frozenset()


def _is_header(file: Path) -> bool:
    return file.name.lower().endswith(C_FAMILY)


def _is_package(folder: Path) -> bool:
    return os.path.isfile(folder / "__init__.py")


def _is_result(path: Path) -> bool:
    """The lab's own results lie among the sources, and change from one call to the next."""
    if path.suffix.lower() != ".json":
        return False
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(len(_RESULT_START)) == _RESULT_START
    return False
