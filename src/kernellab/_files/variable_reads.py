"""Notes the environment variables that the user's own code reads."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from kernellab._files.tracebacks import is_users_file

_LOOKUPS = ("get", "getenv", "__contains__")


@contextmanager
def noting_reads(names: set[str]) -> Iterator[None]:
    environ: Any = type(os.environ)
    lookup = environ.__getitem__

    def noted(mapping: object, name: str) -> Any:
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_code.co_name in _LOOKUPS:
            frame = frame.f_back
        if frame and name not in names and is_users_file(frame.f_code.co_filename):
            names.add(name)
        return lookup(mapping, name)

    environ.__getitem__ = noted
    try:
        yield
    finally:
        environ.__getitem__ = lookup
