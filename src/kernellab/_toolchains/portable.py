"""Builds that travel with their source, to a machine that lacks the compiler.

The build cache knows a build by its compiler and its path, and another machine has neither.
"""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

import msgspec

from kernellab._files.writing import SHIPPED_ROOT, write_atomically
from kernellab._model.errors import Unsupported, UsageError
from kernellab._toolchains.cache import Products, builds_folder, digest

SHIPPED_BUILDS = ".kernellab-builds"


def portable(source: Path, recipe: str, build: Callable[[], Products]) -> Products:
    """`recipe` is a hash of all that is compiled and of how, with no path and no compiler in it."""
    root = os.environ.get(SHIPPED_ROOT)
    try:
        products = build()
    except Unsupported:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            if root:
                content = Path(root, SHIPPED_BUILDS, recipe).read_bytes()
                return msgspec.msgpack.decode(content, type=Products)
        raise
    with contextlib.suppress(OSError, UsageError):
        if not root and not _is_current(kept := _folder(source) / recipe, source):
            write_atomically(kept, msgspec.msgpack.encode(products))
    return products


def builds_of(source: Path) -> list[Path]:
    """Those that were made since the source was last written."""
    return sorted(kept for kept in _folder(source).glob("[!.]*") if _is_current(kept, source))


def _folder(source: Path) -> Path:
    return builds_folder() / "portable" / digest(bytes(source.resolve()))


def _is_current(kept: Path, source: Path) -> bool:
    return kept.exists() and kept.stat().st_mtime_ns >= source.stat().st_mtime_ns
