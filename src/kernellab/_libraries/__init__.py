"""The private names of other libraries, one module for each. A library is imported on first use."""

import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from kernellab._model.errors import UsageError


def _patched(owner: object, name: str, value: object) -> AbstractContextManager[object]:
    from unittest import mock  # It imports asyncio, which would slow every start.

    return mock.patch.object(owner, name, value, create=True)


def wrapped(owner: object, name: str, around: Callable[..., Any]) -> AbstractContextManager[object]:
    """Inside, a call goes to `around`, with the original as its first argument."""
    inner = getattr(owner, name)
    outer: Any = lambda *args, **kwargs: around(inner, *args, **kwargs)  # noqa: E731
    outer.__wrapped__ = inner  # For `inspect.signature`.
    return _patched(owner, name, outer)


def wrapped_calls(
    owner: object, name: str, around: Callable[..., Any]
) -> AbstractContextManager[object]:
    """As `wrapped`, but a class stays one, even a native one: a subclass takes its place."""
    if not isinstance(base := getattr(owner, name), type):
        return wrapped(owner, name, around)
    start: Any = getattr(base, "__init__")  # noqa: B009
    own = {"__init__": lambda *args, **kwargs: around(start, *args, **kwargs)}
    return _patched(owner, name, type(name, (base,), own))


@dataclass(frozen=True)
class Library:
    """`known` says which releases have all the names."""

    title: str
    module: str
    known: str

    @property
    def version(self) -> str:
        from importlib import metadata  # It would slow every start.

        stated = getattr(importlib.import_module(self.module), "__version__", None)
        return str(stated or metadata.version(self.module))

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(map(int, self.version.split(".")[:2]))


@dataclass(frozen=True)
class Name:
    """Using one that the library lacks is a UsageError. Calling one calls what it names.

    Attributes:
        path: As in "module:Class.member". The last part may also be an attribute that the class
            gives its instances, or a function within a function.
        since, before: The releases that must have it. For the others, ask `exists` first.
    """

    library: Library
    path: str
    since: tuple[int, int] = (0, 0)
    before: tuple[int, int] = (sys.maxsize, 0)

    @property
    def module(self) -> str:
        return self.path.partition(":")[0]

    @property
    def is_loaded(self) -> bool:
        """Until its module is imported, nothing can have used it."""
        return sys.modules.get(self.module) is not None

    @property
    def name(self) -> str:
        """The last part, to compare with."""
        return self._require()[1]

    def exists(self) -> bool:
        is_due = self.since <= self.library.release < self.before
        return bool(self._require() if is_due else self._find())

    def get(self) -> Any:
        return getattr(*self._require())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.get()(*args, **kwargs)

    def of(self, instance: object) -> Any:
        return getattr(instance, self.name)

    def patched(self, value: object) -> AbstractContextManager[object]:
        return _patched(*self._require(), value)

    def wrapped(self, around: Callable[..., Any]) -> AbstractContextManager[object]:
        return wrapped(*self._require(), around)

    @contextmanager
    def wrapped_in_subclasses(self, around: Callable[..., Any]) -> Iterator[None]:
        """As `wrapped`, and also where a subclass overrides it, even one that is defined inside."""
        base, name = self._require()
        with ExitStack() as stack:

            def wrap(kind: Any) -> None:
                if name in vars(kind):
                    stack.enter_context(wrapped(kind, name, around))
                for subclass in kind.__subclasses__():
                    wrap(subclass)

            wrap(base)
            stack.enter_context(_patched(base, "__init_subclass__", classmethod(wrap)))
            yield

    def _require(self) -> tuple[Any, str]:
        if found := self._find():
            return found
        library = self.library
        raise UsageError(
            f"{library.title} {library.version} has no {self.path.replace(':', '.')}, which "
            f"kernellab uses. Upgrade kernellab, or install {library.title} {library.known}."
        )

    def _find(self) -> tuple[Any, str] | None:
        """Its owner, and its name there."""
        *parts, name = self.path.partition(":")[2].split(".")
        try:
            # A profile hook may ask from within an import, whose lock Python 3.10 would take again.
            owner = sys.modules.get(self.module) or importlib.import_module(self.module)
            for part in parts:
                owner = getattr(owner, part)
        except (ModuleNotFoundError, AttributeError):
            return None
        # Every class has a `__call__`: that of its metaclass.
        if name in dir(owner) if name == "__call__" else hasattr(owner, name):
            return owner, name
        functions = filter(inspect.isfunction, [owner, *getattr(owner, "__dict__", {}).values()])
        is_used = any(name in (*f.__code__.co_names, *f.__code__.co_varnames) for f in functions)
        return (owner, name) if is_used and not inspect.ismodule(owner) else None
