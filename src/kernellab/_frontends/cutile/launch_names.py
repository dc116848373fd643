"""Puts one stand-in for cuTile's `launch` under every name that it has been given."""

import gc
import inspect
import pkgutil
import sys
from collections.abc import Callable
from functools import partial
from types import CellType, FunctionType, ModuleType
from typing import Any

from kernellab._files.tracebacks import short_path
from kernellab._libraries import cutile as internals

_MOST_STEPS = 3


class StandIn:
    """It stays for the life of the process, so a name that is bound later means it too.

    Like the native function, it does not become a method in a class.

    Attributes:
        is_everywhere: Whether nothing else leads to the native function.
    """

    def __init__(self, native: Callable[..., Any]) -> None:
        self.native, self.is_everywhere = native, False

    def launch(self, *args: Any, **kwargs: Any) -> Any:
        return self.native(*args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.launch(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (internals.native_launch.path,)


def take_over() -> str | None:
    """Says where the native function is still held, if it is. A fake GPU has no need of this."""
    found = internals.native_launch.get()
    stand_in = StandIn(found) if inspect.isbuiltin(found) else found
    if not isinstance(stand_in, StandIn) or stand_in.is_everywhere:
        return None
    if not all(_rebind(holder, stand_in) for holder in _holders(stand_in)):
        gc.collect()
        if left := [holder for holder in _holders(stand_in) if not _rebind(holder, stand_in)]:
            return _place_of(left.pop())
    stand_in.is_everywhere = True
    return None


def _holders(stand_in: StandIn) -> list[object]:
    """The collector does not search what is frozen, as the modules of the fork server are."""
    own = vars(stand_in)
    modules = [vars(m) for m in list(sys.modules.values()) if type(m) is ModuleType]
    found = [*gc.get_referrers(stand_in.native), *modules]
    return [h for h in found if h is not own and h is not stand_in and not inspect.isframe(h)]


def _rebind(holder: Any, stand_in: StandIn) -> bool:
    if isinstance(holder, CellType):
        holder.cell_contents = stand_in
        return True
    members = holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})
    names = [name for name, value in list(members.items()) if value is stand_in.native]
    if names and "__module__" in members:  # A class would go on finding it in its cache.
        return False
    members.update(dict.fromkeys(names, stand_in))
    return bool(names) or members is holder


def _place_of(holder: object) -> str:
    """The function, class or global variable that it belongs to."""
    kind = "a partial" if isinstance(holder, partial) else f"a {type(holder).__name__}"
    held = [holder]
    for _ in range(_MOST_STEPS):
        ids = set(map(id, held))
        held = [owner for owner in gc.get_referrers(*held) if owner is not held]
        for owner in held:
            if isinstance(owner, FunctionType):
                return f"{short_path(owner.__code__.co_filename)}:{owner.__qualname__}"
            if isinstance(owner, type):
                return f"the class {owner.__qualname__}"
            if isinstance(owner, dict) and isinstance(file := owner.get("__file__"), str):
                name = next((name for name, value in owner.items() if id(value) in ids), "")
                return f"{short_path(file)}:{name}"
    return kind
