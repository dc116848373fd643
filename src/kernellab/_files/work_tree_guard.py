"""Stops code from a snapshot where it would use today's files, or today's build of them."""

import contextlib
import filecmp
import functools
import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from kernellab._files import git
from kernellab._files.absolute_paths import ABSOLUTE_PATH, copy_of
from kernellab._files.dependency_scan import C_FAMILY, CODE, dependencies_of, words_in
from kernellab._files.git_snapshots import unshare
from kernellab._files.snapshot_paths import snapshot_holding
from kernellab._files.tracebacks import is_users_file, short_path
from kernellab._files.writing import cache_folder
from kernellab._model.errors import Place, UsageError
from kernellab._model.snapshot import Snapshot

# They read a file to show a line of it, or to see what it mentions.
_ONLY_LOOK = ("linecache", "tokenize", "filecmp", "kernellab._files.dependency_scan")
_CALLERS = 4
_PROSE = (".md", ".rst")
_BUILT = (".so", ".a", ".o")
_CACHES = re.compile(r".*CACHE.*|TORCH_EXTENSIONS_DIR|TMPDIR")
_BEFORE_A_FOLDER = re.compile(
    r"""(-I|-isystem|-iquote|-idirafter|--include-path|\s-[CS]|--directory|\bcd)[\s='"]*$"""
)

_guarded: Snapshot | None = None


@contextlib.contextmanager
def guarding(snapshot: Snapshot) -> Iterator[None]:
    global _guarded
    _install()
    _guarded = snapshot
    try:
        yield
    finally:
        _guarded = None


@functools.cache
def has_code(copy: str) -> bool:
    """A folder for caches or results stays where it is."""
    if not os.path.isdir(copy):
        return os.path.isfile(copy)
    return any(name.lower().endswith(CODE) for _, _, names in os.walk(copy) for name in names)


def changed_sources(snapshot: Snapshot) -> list[str]:
    changed = git.changed_since(Path(snapshot.root), snapshot.commit) if snapshot.commit else []
    return [path for path in changed if not path.endswith(_PROSE)]


def require_same_sources(snapshot: Snapshot, built: str) -> None:
    """Else today's build would be checked and timed under the old revision's name."""
    for path in changed_sources(snapshot):
        if built.endswith(".py") or not path.endswith(".py") or Path(path).name == "setup.py":
            shown, label = short_path(built), snapshot.label
            how = "ignores" if git.is_ignored(Path(built)) else "does not track"
            raise UsageError(
                f"git {how} {shown}, so there is only today's, and it may be built from "
                f"{path}, which has changed since {label}. Build {label} in another folder "
                "(`git worktree add`), and name the file there.",
                cause="revision",
                place=Place(shown, revision=label),
            )


def refuse_todays_headers(source: str) -> None:
    """For the text that old code gives to a compiler within this process."""
    if _guarded:
        _follow_includes(_guarded, words_in([f"{source}\n"]), [])


def _follow_includes(snapshot: Snapshot, names: Iterable[str], folders: list[Path]) -> None:
    """A snapshot's own files lead into it. One that is generated, or lies outside, may not."""
    queue, seen = [(name, Path()) for name in names], set()
    for name, home in queue:
        places = (folder / name for folder in (home, *folders))
        file = next(filter(os.path.isfile, places), None) if name.endswith(C_FAMILY) else None
        if file and (file := file.resolve()) not in seen and is_users_file(str(file)):
            seen.add(file)
            _refuse_file(snapshot, str(file), "includes")
            queue += [(word, file.parent) for word in dependencies_of(file).words]


def _refuse_command(snapshot: Snapshot, command: str, folder: Path) -> None:
    """A program opens its sources and headers where the lab cannot see it."""
    searched = [folder, *(folder / name for name in re.findall(r"\s-I\s*(\S+)", command))]
    _refuse_folder(snapshot, str(folder), "starts a program in")
    for found in ABSOLUTE_PATH.finditer(command):
        before = command[max(found.start() - 32, 0) : found.start()]
        if found[0].endswith(_BUILT) or before.rstrip().endswith(" -L"):
            _refuse_library(snapshot, found[0])
        if _BEFORE_A_FOLDER.search(before):
            _refuse_folder(snapshot, found[0], "gives a program")
            searched.append(Path(found[0]))
        _refuse_file(snapshot, found[0], "gives a program")
    _follow_includes(snapshot, re.findall(r"""[^\s'"=]+""", command), searched)


def _refuse_folder(snapshot: Snapshot, path: str, verb: str) -> None:
    if (copy := copy_of(snapshot, path)) and os.path.isdir(path):
        real = Path(path).resolve()
        if has_code(copy) or (snapshot.commit and git.is_tracked(real)):
            raise _error(snapshot, verb, path)


def _refuse_file(snapshot: Snapshot, path: str, verb: str) -> None:
    """Data may be read where it is as it was. Code may not, since it includes other code."""
    if not (copy := copy_of(snapshot, path)) or not os.path.isfile(path):
        return
    is_code = path.lower().endswith(CODE)
    if os.path.isfile(copy):
        if os.path.samefile(path, copy) or (not is_code and filecmp.cmp(path, copy, False)):
            return
    elif not (is_code and snapshot.commit and git.is_tracked(Path(path).resolve())):
        return
    raise _error(snapshot, verb, path)


def _refuse_library(snapshot: Snapshot, path: str) -> None:
    """Or a folder of them. A cache may lie in the work tree, and knows each by its sources."""
    if not copy_of(snapshot, path) or not os.path.exists(path):
        return
    real = Path(path).resolve()
    caches = [
        str(cache_folder()),
        *(v for n, v in os.environ.items() if _CACHES.fullmatch(n) and v),
    ]
    is_cached = any(real.is_relative_to(Path(cache).resolve()) for cache in caches)
    is_cached |= not {".cache", ".triton"}.isdisjoint(real.relative_to(snapshot.root).parts)
    if not is_cached and not (real.is_file() and git.is_tracked(real)):
        require_same_sources(snapshot, str(real))


def _error(snapshot: Snapshot, verb: str, path: str) -> UsageError:
    shown = short_path(os.path.realpath(path))
    return UsageError(
        f"The code of {snapshot.label} {verb} today's {shown}, by a path into the work "
        "tree. Only a path that is relative, or made from __file__, leads to the old file.",
        cause="revision",
        place=Place(shown, revision=snapshot.label),
    )


def _is_only_looking() -> bool:
    frame: Any = sys._getframe(3)
    for _ in range(_CALLERS):
        if frame and frame.f_globals.get("__name__") in _ONLY_LOOK:
            return True
        frame = frame and frame.f_back
    return False


def _on_open(snapshot: Snapshot, path: str, flags: int) -> None:
    if flags & (os.O_WRONLY | os.O_RDWR) and snapshot_holding(os.path.realpath(path)):
        unshare(Path(path).resolve())
    if path.endswith(".pyc"):
        with contextlib.suppress(ValueError):
            path = importlib.util.source_from_cache(path)
    if not _is_only_looking():
        _refuse_file(snapshot, path, "opens")


def _on_start(snapshot: Snapshot, words: list[str], folder: Path) -> None:
    program = os.path.basename(words[0])
    if program == "git":  # The guard itself asks git.
        return
    _refuse_file(snapshot, shutil.which(words[0]) or "", "starts")
    if program == "ninja":  # As for a torch extension, whose commands are all in this file.
        with contextlib.suppress(OSError):
            words = [*words, (folder / "build.ninja").read_text(errors="replace")]
    _refuse_command(snapshot, " ".join(words), folder)


def _on_load(snapshot: Snapshot, name: str) -> None:
    folders = [""] if "/" in name else os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    if library := next(filter(os.path.isfile, (os.path.join(f, name) for f in folders)), None):
        _refuse_file(snapshot, library, "loads")
        _refuse_library(snapshot, library)


@functools.cache
def _install() -> None:
    def guard(event: str, arguments: tuple[Any, ...]) -> None:
        if not (snapshot := _guarded):
            return
        if event == "open" and not isinstance(arguments[0], int):
            _on_open(snapshot, os.fsdecode(arguments[0]), arguments[2])
        elif event == "subprocess.Popen":
            folder = Path(os.fsdecode(arguments[2] or ".")).absolute()
            _on_start(snapshot, list(map(os.fsdecode, arguments[1])), folder)
        elif event == "os.system":
            _on_start(snapshot, [os.fsdecode(arguments[0])], Path.cwd())
        elif event == "ctypes.dlopen" and arguments[0]:
            _on_load(snapshot, os.fsdecode(arguments[0]))

    sys.addaudithook(guard)
