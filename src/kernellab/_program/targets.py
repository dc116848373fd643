"""A function or method of the program, and what stands in its place for a while."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import update_wrapper
from types import FrameType, ModuleType
from typing import Any
from unittest import mock

from kernellab._files.tracebacks import is_users_file
from kernellab._model.errors import UsageError, suggest

Fn = Callable[..., Any]


class Target:
    """While it is `patched`, a call goes to any `instead`. Within that call, it is the original.

    Attributes:
        original: As the class holds it, so a method takes `self` first.
        calls: How many the program has made.
    """

    def __init__(self, given: str) -> None:
        self.name = _name_of(given)
        owner_name, _, self._attribute = self.name.rpartition(".")
        self._owner = _resolved(owner_name, self.name)
        if not hasattr(self._owner, self._attribute):
            public = [name for name in dir(self._owner) if not name.startswith("_")]
            hint = suggest(self._attribute, public).partition("Choose from")[0]
            why = f"{owner_name} has no '{self._attribute}'. {hint}`kernellab trace` lists targets."
            raise UsageError(why, cause="not-found")
        self.original: Any = getattr(self._owner, self._attribute)
        held = inspect.getattr_static(self._owner, self._attribute, None)
        is_class = inspect.isclass(self._owner)
        self._is_static = is_class and (
            isinstance(held, staticmethod | classmethod) or not hasattr(held, "__get__")
        )
        # `layer.forward` of one module: its replacement takes `self` too, as the class's would.
        self._self = getattr(self.original, "__self__", None) if not is_class else None
        if self._self is self._owner and inspect.ismethod(self.original):
            self.original = self.original.__func__
        else:
            self._self = None
        if not callable(self.original) or _is_class_or_module(self.original):
            remedy = f"Name its method: {self.name}.forward" if callable(self.original) else ""
            raise UsageError(f"{self.name} is no function or method. {remedy}".strip())
        self.instead: Fn | None = None
        self.calls, self.is_inside = 0, False

    @property
    def key(self) -> tuple[int, str]:
        return id(self._owner), self._attribute

    @contextmanager
    def patched(self) -> Iterator[None]:
        first = () if self._self is None else (self._self,)

        def swapped(*args: Any, **kwargs: Any) -> Any:
            if self.is_inside:
                return self.original(*first, *args, **kwargs)
            self.calls, self.is_inside = self.calls + 1, True
            try:
                fn = self.original if self.instead is None else self.instead
                return fn(*first, *args, **kwargs)
            finally:
                self.is_inside = False

        update_wrapper(swapped, getattr(self._owner, self._attribute), updated=())
        patch = staticmethod(swapped) if self._is_static else swapped
        try:
            (patcher := mock.patch.object(self._owner, self._attribute, patch)).start()
        except (TypeError, AttributeError) as error:
            raise UsageError(f"{self.name} cannot be replaced: {error}.") from None
        try:
            yield
        finally:
            patcher.stop()

    def is_bypassed_by(self, frame: FrameType, event: str, callee: object) -> bool:
        """Whether this event of `sys.setprofile` is a call of the original by another name."""
        if self.is_inside:
            return False
        if event == "c_call":
            return callee is self.original
        if event != "call" or frame.f_code is not getattr(self.original, "__code__", None):
            return False
        # All that one decorator wraps share their code, and so do the methods of all instances.
        cells = zip(frame.f_code.co_freevars, self.original.__closure__ or (), strict=True)
        if any(frame.f_locals.get(name) is not cell.cell_contents for name, cell in cells):
            return False
        first = inspect.getargvalues(frame)
        own = first.locals[first.args[0]] if first.args else None
        if self._self is not None:
            return own is self._self
        is_method = inspect.isclass(self._owner) and not self._is_static and first.args
        return isinstance(own, self._owner) if is_method else True


def _is_class_or_module(found: object) -> bool:
    return inspect.isclass(found) or hasattr(type(found), "named_parameters")


def _name_of(name: str) -> str:
    """A class or a function needs no module before it, if just one defines it."""
    if not all(part.isidentifier() or part.isdigit() for part in name.split(".")):
        raise UsageError(
            f"'{name}' is no target. Write a dotted name, such as "
            "torch.nn.functional.rms_norm or model.RMSNorm.forward.",
            cause="arguments",
        )
    first = name.partition(".")[0]
    if first in sys.modules and "." in name:
        return name
    homes = [
        each
        for each, module in list(sys.modules.items())
        if type(module) is ModuleType
        and (inspect.isclass(found := vars(module).get(first)) or inspect.isfunction(found))
        and found.__module__ == each
    ]
    own = [home for home in homes if is_users_file(str(getattr(sys.modules[home], "__file__", "")))]
    if len(homes := own or homes) > 1:
        listed = ", ".join(f"{home}.{name}" for home in homes[:5])
        raise UsageError(f"Several modules define {first}. Write one of: {listed}.")
    return f"{homes[0]}.{name}" if homes else name


def _resolved(owner: str, target: str) -> Any:
    """Only modules that are loaded count: the program cannot be using another."""
    parts = owner.split(".")
    if parts[0] not in sys.modules:
        raise UsageError(
            f"The program has loaded no module, class or function '{target.partition('.')[0]}'. "
            "`kernellab trace` lists targets.",
            cause="not-found",
        )
    found: Any = sys.modules[parts[0]]
    for count, part in enumerate(parts[1:], start=1):
        try:
            found = sys.modules.get(".".join(parts[: count + 1])) or getattr(found, part)
        except AttributeError:
            hint = suggest(part, dir(found)).partition("Choose from")[0]
            why = f"{'.'.join(parts[:count])} has no '{part}'. {hint}".strip()
            raise UsageError(why, cause="not-found") from None
    return found
