"""The snapshots that this process has loaded from, and paths between them and the work tree."""

import contextlib
import os
from collections.abc import Iterator

from kernellab._model.snapshot import Snapshot

_known: dict[str, Snapshot] = {}
_left_folder: str | None = None


def register(snapshot: Snapshot) -> None:
    _known[snapshot.folder] = snapshot


def is_under(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def snapshot_holding(path: str) -> Snapshot | None:
    return next((each for each in _known.values() if is_under(path, each.folder)), None)


def in_snapshot(snapshot: Snapshot, path: str) -> str | None:
    """Where the copy of a path would be. None unless the path leads into the work tree."""
    if snapshot_holding(os.path.abspath(path)):
        return None
    real = os.path.realpath(path)
    if snapshot_holding(real) or not is_under(real, snapshot.root):
        return None
    return os.path.normpath(f"{snapshot.folder}/{real[len(snapshot.root) :]}")


def in_work_tree(snapshot: Snapshot, path: str) -> str:
    return os.path.join(snapshot.root, path[len(snapshot.folder) :].lstrip("/"))


def users_folder() -> str:
    """The current folder, as the user knows it."""
    return _left_folder or os.getcwd()


@contextlib.contextmanager
def in_copy_of_current_folder(snapshot: Snapshot) -> Iterator[None]:
    """Meanwhile a relative path means the snapshot's file, to a compiler too."""
    global _left_folder
    here = os.getcwd()
    if not (there := in_snapshot(snapshot, here)):
        yield
        return
    os.makedirs(there, exist_ok=True)  # git keeps no empty folder.
    os.chdir(there)
    _left_folder = here
    try:
        yield
    finally:
        _left_folder = None
        os.chdir(here)
