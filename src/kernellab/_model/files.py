"""Writing files so that a reader never sees half of one, and where the lab keeps its own."""

import os
import secrets
from pathlib import Path

from kernellab._model.errors import UsageError

StrPath = str | os.PathLike[str]

SHIPPED_ROOT = "KERNELLAB_SHIPPED_ROOT"
"""On the far side of `--on`, the folder under which the user's files lie."""

_SOURCES = (".py", ".cu", ".cuh", ".cpp", ".h", ".mlir", ".spv", ".cubin", ".yaml", ".yml", ".pt")


def cache_folder() -> Path:
    if chosen := os.environ.get("KERNELLAB_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kernellab"


def require_writable(path: StrPath) -> None:
    """Fails now, before long work, where `write_atomically` would fail after it."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise UsageError(f"{path} is a folder. Name a file.")
    existing = next(p for p in (target, *target.absolute().parents) if p.exists())
    if not os.access(existing, os.W_OK) or not (existing == target or existing.is_dir()):
        raise UsageError(f"Cannot write {path}: {existing} is in the way. Choose another place.")


def require_outputs(*paths: StrPath | None) -> None:
    """For a result's files. One slip of the shell's completion must not cost a kernel's source."""
    given = [Path(path).expanduser() for path in paths if path]
    for index, path in enumerate(given):
        require_writable(path)
        if path.suffix.lower() in _SOURCES and path.exists():
            raise UsageError(f"{path} is a source, and would be overwritten. Name another file.")
        is_plain = path.is_file() or not path.exists()
        if is_plain and path.resolve() in (other.resolve() for other in given[:index]):
            raise UsageError(f"{path} is named for two outputs. Give each a file of its own.")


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
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
