"""Host functions that keep the kernel which an autotuner launched, and then never ask it again."""

import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any
from unittest import mock

from kernellab._files.after_import import after_import
from kernellab._libraries.triton import is_autotuner
from kernellab._model.errors import Unsupported

_LIBENTRY = "flag_gems.utils.libentry"

_listeners: list[Callable[[Any], object]] = []


class KeptKernel(Unsupported):
    cause = "interpreter"


def launching_autotuner() -> Any:
    """The one whose `run` led to this call, or None."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "run" and is_autotuner(tuner := frame.f_locals.get("self")):
            return tuner
    return None


def note_relaunch(tuner: Any) -> None:
    """The interpreter says that a kernel which this autotuner launched is launched again."""
    if _listeners and tuner and len(tuner.configs) > 1:
        _listeners[-1](tuner)


@contextmanager
def on_relaunch(listener: Callable[[Any], object]) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()


def libentries_keeping_in(caches: dict[object, Any]) -> AbstractContextManager[None]:
    """Inside, FlagGems' `libentry` sees only these caches, so it asks its autotuner anew."""

    def patches() -> AbstractContextManager[object]:
        if not (class_ := getattr(sys.modules[_LIBENTRY], "LibEntry", None)):
            return nullcontext()
        hidden = property(
            lambda entry: caches.setdefault(entry, defaultdict(dict)),
            lambda entry, own: vars(entry).update(kernel_cache=own),
        )
        return mock.patch.object(class_, "kernel_cache", hidden, create=True)

    return after_import(_LIBENTRY, patches)
