"""A tree of a repository as a folder in the cache. Each is written once."""

import contextlib
import hashlib
import os
import shutil
import stat
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import msgspec

from kernellab._files import git
from kernellab._files.absolute_paths import relocated
from kernellab._files.writing import cache_folder, describe_os_error
from kernellab._model.errors import UsageError
from kernellab._model.snapshot import Snapshot

MOST_FILES = 25_000
MOST_FILE_BYTES = 16 << 20

_KEPT = 16
_IN_USE_SECONDS = 24 * 3600
_LISTING = "listing-2"
"""Its number is that of the format. A snapshot of another is neither found nor linked to."""

Entries = dict[str, tuple[Path, git.Entry]]
"""Each with the repository that has its object, which may be a submodule."""


def snapshot_folder(root: Path, tree: str, near: PurePosixPath) -> Path:
    """The copy of `root`. Of a huge tree, it has only the largest folder around `near` that fits.

    It has the root's own name, since the root may be a package.
    """
    home = cache_folder().resolve() / "revisions" / _digest(root)

    def place(part: object) -> Path:
        return home / f"{tree}-{_digest((_LISTING, part))}"

    def copy_in(folder: Path) -> Path:
        return folder / "files" / root.name

    parts = [*reversed(near.parents)]
    try:
        if not (found := next(filter(Path.is_dir, map(place, parts)), None)):
            entries, is_whole = _entries(root, tree)
            counts = Counter(p for path in entries for p in _folders_of(path))
            part = next((p for p in parts if counts[str(p)] <= MOST_FILES), parts[-1])
            entries = {path: e for path, e in entries.items() if str(part) in _folders_of(path)}
            # A submodule may yet be checked out, and then this copy must not be found again.
            found = place(part) if is_whole else place(sorted(entries))
            if not found.is_dir():
                _write(root, tree, entries, found, copy_in(Path()))
                _prune(home)
        with contextlib.suppress(OSError):
            os.utime(found)
    except OSError as error:
        why = describe_os_error(error, str(home))
        remedy = "" if "KERNELLAB_CACHE" in why else " KERNELLAB_CACHE names another folder."
        raise UsageError(why + remedy, cause="cannot-write") from None
    return copy_in(found)


def unshare(file: Path) -> None:
    """Before old code writes to it, as a generator of kernels may. Root could write regardless."""
    with contextlib.suppress(OSError):
        if file.is_file() and not (mode := file.stat().st_mode) & stat.S_IWUSR:
            own = file.with_name(f".{file.name}.{os.getpid()}")
            shutil.copyfile(file, own)
            own.chmod(mode | stat.S_IWUSR)
            own.replace(file)


def _digest(thing: object) -> str:
    return hashlib.sha256(ascii(thing).encode()).hexdigest()[:12]


def _folders_of(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path
    yield "."


def _entries(root: Path, tree: str) -> tuple[Entries, bool]:
    """With those of its submodules, and whether each of those has its commit here."""
    entries: Entries = {}
    is_whole = True
    for path, entry in git.entries_of(root, tree).items():
        if {"..", ".git", ""} & set(path.split("/")):  # git would not check it out either.
            continue
        if not entry.is_submodule:
            entries[path] = root, entry
        elif (root / path / ".git").exists() and git.commit_and_tree(root / path, entry.object_id):
            inner, is_inner_whole = _entries(root / path, entry.object_id)
            entries |= {f"{path}/{name}": each for name, each in inner.items()}
            is_whole &= is_inner_whole
        else:
            is_whole = False
    return entries, is_whole


def _write(root: Path, tree: str, entries: Entries, target: Path, inside: Path) -> None:
    """Another command may be doing the same, and either's folder will do."""
    target.parent.mkdir(parents=True, exist_ok=True)
    earlier = _by_last_use(target.parent)
    draft = Path(tempfile.mkdtemp(prefix=".draft-", dir=target.parent))
    try:
        copy = draft / inside
        for folder in {".", *(os.path.dirname(path) for path in entries)}:
            (copy / folder).mkdir(parents=True, exist_ok=True)
        listing = {os.fsencode(path): entry for path, (_, entry) in entries.items()}
        (draft / _LISTING).write_bytes(msgspec.msgpack.encode(listing))
        linked = _link_unchanged(entries, earlier[0], inside, copy) if earlier else set()
        links, snapshot = {}, Snapshot(str(root), str(target / inside), tree, tree)

        def has(file: str) -> bool:
            return os.path.relpath(file, snapshot.folder) in entries

        for path, entry, content in _read({p: e for p, e in entries.items() if p not in linked}):
            if entry.is_link:
                links[path] = os.fsdecode(content)
                continue
            # Snapshots share the files that are read-only, so not one that names this snapshot.
            own = relocated(path, content, snapshot, has)
            mode = (0o555 if entry.mode == "100755" else 0o444) | stat.S_IWUSR * (own != content)
            with open(os.open(copy / path, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
                file.write(own)
        for path, to in links.items():  # They come last, so that nothing is written through one.
            (copy / path).symlink_to(_link_target(root, path, to))
        try:
            draft.rename(target)
        except OSError:
            if not target.is_dir():
                raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _link_unchanged(entries: Entries, earlier: Path, inside: Path, copy: Path) -> set[str]:
    """Most files are as in the last snapshot. A hard link costs neither time nor room."""
    try:
        content = (earlier / _LISTING).read_bytes()
        listing = msgspec.msgpack.decode(content, type=dict[bytes, git.Entry])
    except (OSError, msgspec.DecodeError):
        return set()
    linked, source = set(), earlier / inside
    for path, (_, entry) in entries.items():
        if listing.get(os.fsencode(path)) == entry and not entry.is_link:
            with contextlib.suppress(OSError):
                if not os.stat(f"{source}/{path}").st_mode & stat.S_IWUSR:
                    os.link(f"{source}/{path}", f"{copy}/{path}")
                    linked.add(path)
    return linked


def _read(entries: Entries) -> Iterator[tuple[str, git.Entry, bytes]]:
    by_repository: dict[Path, dict[str, git.Entry]] = defaultdict(dict)
    for path, (repository, entry) in entries.items():
        by_repository[repository][path] = entry
    for repository, own in by_repository.items():
        sizes = git.sizes_of(repository, [entry.object_id for entry in own.values()])
        small = {object_id for object_id, size in sizes.items() if size <= MOST_FILE_BYTES}
        kept = {path: entry for path, entry in own.items() if entry.object_id in small}
        contents = git.contents_of(repository, [entry.object_id for entry in kept.values()])
        yield from zip(kept, kept.values(), contents, strict=True)


def _link_target(root: Path, path: str, to: str) -> str:
    """A link into the work tree leads into the copy, and any other leads where it did."""
    home = (root / path).parent
    end = Path(os.path.normpath(home / to))
    if end.is_relative_to(root):
        return os.path.relpath(end, home)
    return os.path.relpath(end.resolve(), home) if end.resolve().is_relative_to(root) else str(end)


def _by_last_use(home: Path) -> list[Path]:
    used = {}
    for folder in home.glob("[!.]*"):
        with contextlib.suppress(OSError):
            used[folder] = folder.stat().st_mtime
    return sorted(used, key=used.__getitem__, reverse=True)


def _prune(home: Path) -> None:
    """One that is removed loses its name first, so that nobody finds half of it."""
    for folder in [*_by_last_use(home)[_KEPT:], *home.glob(".*")]:
        with contextlib.suppress(OSError):
            if time.time() - folder.stat().st_mtime > _IN_USE_SECONDS:
                shutil.rmtree(folder.rename(home / f".old-{_digest(folder)}"))
