"""The files that a run read or may yet read, and the wait until one of them changes."""

import contextlib
import hashlib
import os
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from kernellab._files.dependency_scan import CODE, DESCRIPTIONS, Stamp, stamp
from kernellab._files.git_snapshots import MOST_FILE_BYTES
from kernellab._files.read_log import Accesses
from kernellab._files.writing import cache_folder
from kernellab._jobs.records import NO_REF
from kernellab._jobs.revisions import split_file, split_revision
from kernellab._jobs.source_files import headers_in_the_environment, source_files_of
from kernellab._model.errors import UsageError

_POLL_SECONDS = 0.05
_FILES_A_SECOND = 5_000
_MISSING_SECONDS = 0.5
_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/run", "/usr/lib", "/usr/share", "/usr/include")
_CACHE_VARIABLES = ("TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR")
_CACHE_NAMES = {"__pycache__", ".triton", ".cache", ".nv", ".git"}
_TEMPORARY = ("kernellab-", "torchinductor_")


class WatchedFiles:
    """It polls by name, which works on network file systems and when an editor saves by renaming.

    Attributes:
        stamps: Of each file as the last run left it, or None if it is not there.
    """

    def __init__(self, names: Sequence[str | None]) -> None:
        """`names` are the problem's and the implementations'. An old revision cannot change."""
        files = (split_file(name) for name in names if name and not split_revision(name))
        self._named = {Path(found[0]).expanduser().absolute() for found in files if found}
        self.stamps = {path: stamp(path) for path in self._named}
        self._sums: dict[Path, tuple[Stamp, bytes | None]] = {}
        self._read: set[Path] = set()
        self._written: set[Path] = set()
        self._rewritten: set[Path] = set()
        self._start_ns = 0

    def before_run(self) -> None:
        self.stamps = {path: stamp(path) for path in self.stamps}
        earlier, self._sums = self._sums, {}
        for path, now in self.stamps.items():
            is_known = path in earlier and earlier[path][0] == now
            self._sums[path] = earlier[path] if is_known else (now, _sum(path))
        self._start_ns = time.time_ns()

    def after_run(self, accesses: Accesses, failure: UsageError | None) -> list[Path]:
        """Returns those that were saved meanwhile. A run that failed has not read all."""
        self._written = accesses.written - self._named
        self._read = {*self._named, *accesses.read, *(self._read if failure else ())}
        if failure and failure.place and not failure.place.revision:
            self._read.add(Path(failure.place.file).expanduser().absolute())
        before, self.stamps = self.stamps, {path: stamp(path) for path in self._found()}

        def was_saved(path: Path, now: Stamp) -> bool:
            if path in before:
                was_undone = accesses.read.get(path, now) not in (before[path], now)
                return was_undone or (now != before[path] and _sum(path) != self._sums[path][1])
            if path in accesses.read:  # What came and went within the run is temporary.
                first = accesses.read[path]
                return now != first and bool(now or (first and first[2] < self._start_ns))
            return bool(now and now[2] >= self._start_ns)

        changed = {path for path, now in self.stamps.items() if was_saved(path, now)}
        # A program that the run starts may write a file each time. Nobody would get a rest.
        again, self._rewritten = self._rewritten, {path for path in changed if not _is_text(path)}
        return sorted(changed - again)

    def wait(self, changed: Sequence[Path]) -> list[Path]:
        """Until a file has changed, unless some have, and then until all are at rest."""
        folders: dict[Path, Stamp] = {}
        while not changed:
            time.sleep(max(_POLL_SECONDS, len(self.stamps) / _FILES_A_SECOND))
            changed = [path for path, was in self.stamps.items() if stamp(path) != was]
            # A module that is imported before it is written is in no list.
            earlier, folders = folders, {f: stamp(f) for f in {p.parent for p in self.stamps}}
            if not changed and folders != earlier:
                changed = sorted(self._found() - self.stamps.keys())
        deadline = time.monotonic() + _MISSING_SECONDS
        watched = [*self.stamps, *changed]
        while True:
            seen = {path: stamp(path) for path in watched}
            time.sleep(_POLL_SECONDS)
            # An editor may move the old file away, or empty it, before it writes the new one.
            is_whole = all(now and now[0] for now in map(seen.get, changed))
            is_at_rest = all(stamp(path) == now for path, now in seen.items())
            if (is_whole and is_at_rest) or time.monotonic() > deadline:
                return sorted({*changed, *(p for p in self.stamps if seen[p] != self.stamps[p])})

    def _found(self) -> set[Path]:
        """What a compiler reads is noted by nobody, so the files' texts are searched too."""
        found = self._own(self._read)
        with contextlib.suppress(UsageError):
            texts = [str(path) for path in found if _is_text(path) and path.is_file()]
            sources = source_files_of(NO_REF, texts)
            found |= self._own({*sources.files, *sources.fixed})
            found |= self._own(headers_in_the_environment(sources))
        return found

    def _own(self, paths: Iterable[Path]) -> set[Path]:
        """Not what the run wrote, and nothing of the system or a cache."""
        caches = [str(cache_folder()), *filter(None, map(os.environ.get, _CACHE_VARIABLES))]
        others = [*map(Path, _SYSTEM), *(Path(cache).resolve() for cache in caches)]
        homes = [Path.cwd(), *(path.parent for path in self._named)]
        others = [f for f in others if not any(home.is_relative_to(f) for home in homes)]
        usual = {part for home in homes for part in home.parts}
        temporary = Path(tempfile.gettempdir()).resolve()

        def is_own(path: Path) -> bool:
            real = Path(os.path.realpath(path))
            parts = set(real.parts) - usual
            return not (
                path in self._written
                or any(map(real.is_relative_to, others))
                or parts & _CACHE_NAMES
                or (real.is_relative_to(temporary) and any(p.startswith(_TEMPORARY) for p in parts))
                or (os.path.exists(path) and not os.path.isfile(path))
            )

        return set(filter(is_own, paths))


def _is_text(path: Path) -> bool:
    return path.name.lower().endswith((*CODE, *DESCRIPTIONS))


def _sum(path: Path) -> bytes | None:
    """A large file is known by its stamp."""
    now = stamp(path)
    if now and now[0] > MOST_FILE_BYTES:
        return repr(now).encode()
    try:
        return hashlib.sha256(path.read_bytes()).digest()
    except OSError:
        return None
