"""Notes what a run of exocc reads. A copy is its `sitecustomize`, so it imports nothing of ours."""

import contextlib
import importlib
import json
import os
import sys
from typing import Any

LOG = "reads.jsonl"
_PROBES = ("stat", "lstat", "access")
_OUT_OF_SIGHT = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.fork", "ctypes.dlopen")
_STANDARD = ("<frozen", os.path.dirname(os.__file__), __file__)


def _is_asked_by_user(through_packages: bool = False, through_imports: bool = False) -> bool:
    """What a package reads for itself, as it is imported or for exocc, is not the user's."""
    frame: Any = sys._getframe()
    while (frame := frame.f_back) and frame.f_back:  # The outermost is exocc's own.
        file = frame.f_code.co_filename
        if through_packages and "-packages" in file:
            continue
        if "-packages" in file or ("<frozen importlib" in file and not through_imports):
            return False
        if not file.startswith(_STANDARD):
            return True
    return False


def _note(kind: str, name: str = "") -> None:
    os.write(_log, f"{json.dumps([kind, name])}\n".encode())


def _note_path(kind: str, path: Any) -> None:
    name = os.fsdecode(path or ".")
    _note(kind, os.path.abspath(name))
    if kind != "written" and not os.path.isabs(name) and (kind == "read" or _is_asked_by_user()):
        _note("relative")


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    is_listing = event in ("os.listdir", "os.scandir") and _is_asked_by_user()
    is_opening = event == "open" and _is_asked_by_user(through_packages=True)
    if (is_opening or is_listing) and not isinstance(arguments[0], int):
        writes = not is_listing and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        _note_path("written" if writes else "read", arguments[0])
    elif event in _OUT_OF_SIGHT and _is_asked_by_user():
        _note("unseen")


class _Probe:
    """For `os.stat` and the like, which are behind every test of whether a file exists.

    They have no audit event. Like them, this does not become a method in a class.
    """

    def __init__(self, real: Any) -> None:
        self._real, self.__name__ = real, real.__name__

    def __call__(self, path: Any, *args: Any, **kwargs: Any) -> Any:
        found = None
        try:
            return (found := self._real(path, *args, **kwargs))
        finally:
            # A package opens what it finds for the user. What it misses leaves no other trace.
            is_named = isinstance(path, str | bytes | os.PathLike)
            is_named = is_named and not os.fsdecode(path).startswith("<")  # Such as <string>.
            if is_named and _is_asked_by_user(through_packages=not found):
                _note_path("probed", path)


class _Finder:
    """It finds nothing. The first notes where a module may lie, and the last that it is missing."""

    def __init__(self, is_last: bool) -> None:
        self._is_last = is_last

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if not _is_asked_by_user(through_imports=True):
            return
        if self._is_last:
            _note("missing")
            return
        for folder in sys.path if path is None else path:
            for end in () if "-packages" in folder or folder.startswith(_STANDARD) else ("", ".py"):
                _note_path("probed", os.path.join(folder, name.rpartition(".")[2] + end))


def _watch_variables() -> None:
    environ: Any = type(os.environ)
    lookup, names = environ.__getitem__, environ.__iter__

    def looked_up(mapping: Any, name: str) -> Any:
        is_copying = sys._getframe(1).f_code is environ.copy.__code__
        if isinstance(name, str) and not is_copying and _is_asked_by_user():
            _note("variable", name)
        return lookup(mapping, name)

    def listed(mapping: Any) -> Any:
        if _is_asked_by_user():
            _note("environment")
        return names(mapping)

    environ.__getitem__, environ.__iter__ = looked_up, listed


def _watch_probes() -> None:
    for name in _PROBES:
        setattr(os, name, probe := _Probe(real := getattr(os, name)))
        for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            able.update([probe] if real in able else ())
    # Up to Python 3.10, pathlib keeps its own, and a .pth file may have imported it.
    if accessor := getattr(sys.modules.get("pathlib"), "_NormalAccessor", None):
        accessor.stat = os.stat
    sys.meta_path[:] = [_Finder(False), *sys.meta_path, _Finder(True)]


if __name__ == "sitecustomize":
    _folder = os.path.dirname(__file__)
    _log = os.open(os.path.join(_folder, LOG), os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    _watch_variables()
    _watch_probes()
    sys.addaudithook(_on_event)
    # The installation may have one of its own.
    sys.path.remove(_folder)
    _own = sys.modules.pop(__name__)
    with contextlib.suppress(ImportError):
        importlib.import_module(__name__)
    sys.modules[__name__] = _own
