"""A snapshot of files as they are now, for `--watch` to run again after they have changed."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from kernellab._files.absolute_paths import relocated
from kernellab._files.dependency_scan import Stamp, stamp
from kernellab._files.git_snapshots import MOST_FILE_BYTES, unshare
from kernellab._model.snapshot import LAST_RIGHT, Snapshot


class CopiedSnapshots:
    """Holds one at a time, in a folder that the caller removes."""

    def __init__(self, home: Path) -> None:
        self._home = home.resolve()
        self._folder: Path | None = None
        self._snapshot: Snapshot | None = None
        self._linked: dict[Path, Stamp] = {}

    def latest(self) -> Snapshot | None:
        """None once a file has changed that was only linked to."""
        if any(stamp(path) != was for path, was in self._linked.items()):
            self.drop()
        return self._snapshot

    def drop(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
        self._folder, self._snapshot, self._linked = None, None, {}

    def keep(self, stamps: Mapping[Path, Stamp]) -> None:
        """The earlier one stays if a file no longer has its stamp, or cannot be copied."""
        files = {path.resolve(): was for path, was in stamps.items() if was and path.is_file()}
        root = Path(os.path.commonpath([Path.cwd(), *(path.parent for path in files)]))
        folder = Path(tempfile.mkdtemp(dir=self._home))
        copy = folder / "files" / root.name
        # A process can load a native library only once, so both versions get the same.
        linked = {p: s for p, s in files.items() if s[0] > MOST_FILE_BYTES or ".so" in p.suffixes}
        snapshot = Snapshot(str(root), str(copy), LAST_RIGHT)
        try:
            for path in files:
                (target := copy / path.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
                target.symlink_to(path) if path in linked else shutil.copy(path, target)
            for path in (path for path in stamps if path.resolve() in files):
                _add_links_to(path, root, copy)
            for path in files.keys() - linked.keys():
                _relocate(copy / path.relative_to(root), snapshot)
            is_whole = all(stamp(path) == was for path, was in files.items())
        except OSError:
            is_whole = False
        if not is_whole:
            shutil.rmtree(folder, ignore_errors=True)
            return
        self.drop()
        self._folder, self._linked = folder, dict(linked)
        self._snapshot = snapshot


def _relocate(file: Path, snapshot: Snapshot) -> None:
    content = file.read_bytes()
    if (own := relocated(file.name, content, snapshot, os.path.exists)) != content:
        unshare(file)  # It may be read-only.
        file.write_bytes(own)


def _add_links_to(path: Path, root: Path, copy: Path) -> None:
    """Those by which the file was reached."""
    for link in filter(Path.is_symlink, (*path.parents, path)):
        place, end = link.parent.resolve() / link.name, link.resolve()
        if place.is_relative_to(root) and end.is_relative_to(root):
            (own := copy / place.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
            if not own.is_symlink():
                own.symlink_to(copy / end.relative_to(root))
