"""The build cache: one file for each content, compiler, flags and environment."""

import contextlib
import fcntl
import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from kernellab._model.errors import UsageError
from kernellab._model.files import cache_folder, write_atomically

SCHEMA = 1

Products = dict[str, bytes]


def digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.msgpack.encode([SCHEMA, *parts])).hexdigest()[:32]


def builds_folder() -> Path:
    return cache_folder() / "builds"


def cached(key: str, build: Callable[[], Products]) -> Products:
    """Builds once, however many workers ask at the same time. Failures are not kept.

    A damaged entry counts as absent, and a cache that cannot be written only costs time.
    """
    path = builds_folder() / key
    with _turn(path.with_suffix(".lock")):
        with contextlib.suppress(OSError, msgspec.DecodeError):
            checksum, products = msgspec.msgpack.decode(
                path.read_bytes(), type=tuple[str, Products]
            )
            if checksum == digest(products):
                return products
        products = build()
        with contextlib.suppress(UsageError):
            write_atomically(path, msgspec.msgpack.encode([digest(products), products]))
        return products


@contextlib.contextmanager
def _turn(lock: Path) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            lock.parent.mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context(lock.open("ab")), fcntl.LOCK_EX)
            stack.callback(lock.unlink, missing_ok=True)
        yield
