"""The build cache: one file for each content, compiler, flags and environment."""

import contextlib
import fcntl
import hashlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from kernellab._files.writing import cache_folder, write_atomically
from kernellab._model.errors import UsageError

SCHEMA = 1

Products = dict[str, bytes]


class Built(NamedTuple):
    """`read` are the files that the compiler opened, or would have if they had been there."""

    products: Products
    read: Sequence[Path] = ()


def digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.msgpack.encode([SCHEMA, *parts])).hexdigest()[:32]


def builds_folder() -> Path:
    return cache_folder() / "builds"


def cached(key: str, build: Callable[[], Products | Built]) -> Products:
    """Builds once, however many workers ask at the same time. Failures are not kept.

    A damaged entry counts as absent, and a cache that cannot be written only costs time.
    """
    path = builds_folder() / key
    with _turn(path.with_suffix(".lock")):
        with contextlib.suppress(OSError, msgspec.DecodeError):
            checksum, products, read = msgspec.msgpack.decode(
                path.read_bytes(), type=tuple[str, Products, list[bytes]]
            )
            if checksum == digest(products, list(map(_stamp, read))):
                return products
        start_ns, built = time.time_ns(), build()
        products, files = built if isinstance(built, Built) else Built(built)
        read = list(dict.fromkeys(map(bytes, files)))
        stamps = list(map(_stamp, read))
        with contextlib.suppress(UsageError):
            if all(stamp[0] < start_ns for stamp in stamps if stamp):  # None changed meanwhile.
                entry = [digest(products, stamps), products, read]
                write_atomically(path, msgspec.msgpack.encode(entry))
        return products


def _stamp(file: bytes) -> tuple[int, ...]:
    """Every write moves the first of these, and no program can set it back."""
    try:
        status = os.stat(file)
    except OSError:
        return ()
    return status.st_ctime_ns, status.st_size, status.st_ino


@contextlib.contextmanager
def _turn(lock: Path) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            lock.parent.mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context(lock.open("ab")), fcntl.LOCK_EX)
            stack.callback(lock.unlink, missing_ok=True)
        yield
