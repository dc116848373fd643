"""The environment variables that the user's own code reads as it runs."""

import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import FrameType

from kernellab._files.tracebacks import is_users_file
from kernellab._libraries import wrapped

_LOOKUPS = ("get", "getenv", "__contains__")


def noting_reads(names: set[str]) -> AbstractContextManager[object]:
    def noted(lookup: Callable[[object, str], str], mapping: object, name: str) -> str:
        frame: FrameType | None = sys._getframe(2)
        while frame and frame.f_code.co_name in _LOOKUPS:
            frame = frame.f_back
        if frame and name not in names and is_users_file(frame.f_code.co_filename):
            names.add(name)
        return lookup(mapping, name)

    return wrapped(type(os.environ), "__getitem__", noted)
