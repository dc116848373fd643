"""A file in which processes note each file that they open. It outlasts a crash."""

import contextlib
import functools
import importlib.util
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernellab._files.dependency_scan import Stamp, stamp
from kernellab._files.tracebacks import is_users_file

_WRITES = os.O_WRONLY | os.O_RDWR

_descriptor: int | None = None
_noted: set[tuple[str, bool]] = set()


@dataclass
class Accesses:
    """`read` has each file's stamp as it was first opened, which is None if it was not there."""

    read: dict[Path, Stamp] = field(default_factory=dict)
    written: set[Path] = field(default_factory=set)


def start(log: str) -> None:
    """The machine that `--on` names has no such file, and notes nothing."""
    global _descriptor
    if _descriptor is None:
        _install()
        _noted.clear()
        with contextlib.suppress(FileNotFoundError):
            _descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)


@contextlib.contextmanager
def logging(log: Path) -> Iterator[Accesses]:
    """Starts a new log with this process in it. What it yields is filled in at the end."""
    global _descriptor
    accesses = Accesses()
    log.write_bytes(b"")
    start(str(log))
    try:
        yield accesses
    finally:
        descriptor, _descriptor = _descriptor, None
        if descriptor is not None:
            os.close(descriptor)
        for line in log.read_bytes().splitlines():
            with contextlib.suppress(ValueError):  # A full disk cuts a line short.
                name, is_write, found = json.loads(line)
                if is_write:
                    accesses.written.add(Path(name))
                else:
                    accesses.read.setdefault(Path(name), found and tuple(found))


def _note(path: Any, is_write: bool) -> None:
    if _descriptor is None or not isinstance(path, str | bytes | os.PathLike):
        return
    with contextlib.suppress(OSError, ValueError):
        name = os.path.abspath(os.fsdecode(path))
        if name.endswith(".pyc") and not is_write:  # Python then does not open the source.
            name = importlib.util.source_from_cache(name)
        if (name, is_write) not in _noted:
            _noted.add((name, is_write))
            if is_users_file(name):
                line = json.dumps([name, is_write, stamp(Path(name))])
                os.write(_descriptor, f"{line}\n".encode())


@functools.cache
def _install() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            _note(arguments[0], bool(arguments[2] & _WRITES))
        elif event == "os.rename":
            _note(arguments[1], True)
        elif event == "ctypes.dlopen" and "/" in str(arguments[0]):
            _note(arguments[0], False)

    sys.addaudithook(hook)
