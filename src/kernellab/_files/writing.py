"""Writing files so that a reader never sees half of one, and where the lab keeps its own."""

import contextlib
import errno
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from kernellab._model.errors import ErrorCause, Place, UsageError

StrPath = str | os.PathLike[str]

SHIPPED_ROOT = "KERNELLAB_SHIPPED_ROOT"
"""On the machine that `--on` names, the folder under which the user's files lie."""

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_MAKE_ROOM = "Free some space. TMPDIR and KERNELLAB_CACHE name other folders."
_LEAST_FREE_BYTES = 1 << 20


def cache_folder() -> Path:
    if chosen := os.environ.get("KERNELLAB_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kernellab"


def require_writable(path: StrPath) -> None:
    """Fails now, before long work, where `write_atomically` would fail after it."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise UsageError(
            f"{path} is a folder. Name a file.", cause="cannot-write", place=Place(str(path))
        )
    existing = next(p for p in (target, *target.absolute().parents) if p.exists())
    if not os.access(existing, os.W_OK) or not (existing == target or existing.is_dir()):
        raise _cannot_write(path, f"{existing} is in the way")


def _cannot_write(path: StrPath, why: str | None) -> UsageError:
    message = f"Cannot write {path}: {why}. Choose another place."
    return UsageError(message, cause="cannot-write", place=Place(str(path)))


def cause_of(error: OSError) -> ErrorCause:
    if error.errno in _NO_ROOM:
        return "cannot-write"
    return "not-found" if error.errno == errno.ENOENT else "other"


def describe_os_error(error: OSError, unnamed: str = "a file") -> str:
    """For one that arose in the lab's own work, such as on a temporary file."""
    if error.errno in _NO_ROOM:
        return f"Cannot write {error.filename or unnamed}: {error.strerror}. {_MAKE_ROOM}"
    return f"Cannot use {error.filename or unnamed}: {error.strerror or error}."


def require_room(error: BaseException | None = None) -> None:
    """After a failure: a full disk is nobody's bug, however a compiler or a library reports it."""
    while error:
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            raise UsageError(describe_os_error(error), cause="cannot-write") from None
        error = error.__cause__
    variables = ("TMPDIR", "TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR")
    folders = [*filter(None, map(os.environ.get, variables)), tempfile.tempdir, cache_folder()]
    for folder in filter(None, folders):
        with contextlib.suppress(OSError):
            usage = shutil.disk_usage(folder)
            if usage.total and usage.free < _LEAST_FREE_BYTES:
                why = f"The disk that holds {folder} is full. {_MAKE_ROOM}"
                raise UsageError(why, cause="cannot-write")


@contextlib.contextmanager
def whole_folder(path: StrPath) -> Iterator[Path]:
    """Gives a draft, which then takes the place of an empty or new folder."""
    root = Path(path).expanduser().absolute()
    try:
        root.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".kernellab-", dir=root.parent) as scratch:
            (draft := Path(scratch) / "draft").mkdir()
            yield draft
            if root.exists():  # It may be the current folder, which must stay what it is.
                shutil.copytree(draft, root, dirs_exist_ok=True)
            else:
                draft.rename(root)
    except OSError as error:
        raise _cannot_write(path, error.strerror) from None


def write_atomically(path: StrPath, content: bytes) -> None:
    target = Path(path).expanduser()
    try:
        if target.exists() and not target.is_file():  # /dev/stdout, a pipe
            target.write_bytes(content)
            return
        target = target.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".kernellab-{secrets.token_hex(6)}.part")
        try:
            with draft.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise _cannot_write(path, error.strerror) from None
