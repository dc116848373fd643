"""A hash of the source that an implementation can reach, and of nothing else in its files."""

import functools
import hashlib
import inspect
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kernellab._frontends.cutile.pickling import tile_function, tile_hints
from kernellab._frontends.triton.autotune import describe
from kernellab._frontends.triton.pickling import kernel_function
from kernellab._launch.kernel import Kernel
from kernellab._model.places import is_users_file
from kernellab._model.problem import Impl, plain_config

_MOST_OBJECTS = 5000


def fingerprint(impl: Impl) -> str:
    digest = hashlib.sha256(repr(([*map(plain_config, impl._configs())], impl.env)).encode())
    home = str(getattr(impl.fn, "__module__", "")).partition(".")[0]
    seen: dict[int, object] = {}
    queue: list[tuple[object, tuple[str, ...]]] = [(impl.fn, ())]
    while queue and len(seen) < _MOST_OBJECTS:
        obj, names = queue.pop()
        if isinstance(obj, bool | int | float | str | bytes | None):
            digest.update(repr(obj).encode())
        elif isinstance(obj, types.ModuleType):
            if _is_own(obj.__name__, getattr(obj, "__file__", None), home):
                members = [vars(obj)[name] for name in names if name in vars(obj)]
                queue += [(m, ()) for m in members if not isinstance(m, types.ModuleType)]
        elif id(obj) not in seen:
            seen[id(obj)] = obj
            queue += _reach(obj, home)
    return digest.hexdigest()


def _is_own(module: str, filename: str | None, home: str) -> bool:
    return module.partition(".")[0] == home or (filename is not None and is_users_file(filename))


def _reach(obj: Any, home: str) -> Iterator[tuple[object, tuple[str, ...]]]:
    """What an object's behaviour depends on; for a module, with the names that are used of it."""
    if isinstance(obj, types.FunctionType):
        yield obj.__name__, ()
        if _is_own(obj.__module__ or "", obj.__code__.co_filename, home):
            yield from _reach_function(obj)
    elif inner := kernel_function(obj):
        yield repr([describe(config) for config in getattr(obj, "configs", ())]), ()
        yield inner, ()
    elif inner := tile_function(obj):
        yield (inner, repr(tile_hints(obj))), ()
    elif isinstance(obj, Kernel):
        yield (repr(obj), obj.path), ()
    elif isinstance(obj, functools.partial):
        yield (obj.func, obj.args, tuple(obj.keywords.items())), ()
    elif isinstance(obj, types.MethodType):
        yield obj.__self__, ()
        yield obj.__func__, ()
    elif isinstance(obj, tuple):  # Lists and dicts are left out: they are often caches.
        yield from ((item, ()) for item in obj)
    elif isinstance(obj, Path):
        yield obj.read_bytes() if obj.is_file() else obj.name, ()
    elif isinstance(obj, staticmethod | classmethod) or hasattr(obj, "__wrapped__"):
        yield obj.__wrapped__, ()
    elif isinstance(obj, type):
        yield obj.__name__, ()
        yield from ((m, ()) for m in vars(obj).values() if inspect.isroutine(m))
    elif type(obj).__name__ == "constexpr":
        yield obj.value, ()
    else:
        yield getattr(obj, "__name__", None), ()
        yield getattr(obj, "path", None), ()
        yield type(obj), ()


def _reach_function(fn: types.FunctionType) -> Iterator[tuple[object, tuple[str, ...]]]:
    codes = [fn.__code__]
    for code in codes:
        codes += [const for const in code.co_consts if isinstance(const, types.CodeType)]
        yield code.co_code, ()
        yield tuple(c for c in code.co_consts if not isinstance(c, types.CodeType)), ()
    names = tuple(dict.fromkeys(name for code in codes for name in code.co_names))
    yield names, ()
    yield (fn.__defaults__, tuple((fn.__kwdefaults__ or {}).items())), ()
    yield from ((fn.__globals__[name], names) for name in names if name in fn.__globals__)
    for cell in fn.__closure__ or ():
        try:
            yield cell.cell_contents, names
        except ValueError:  # The variable has no value yet.
            continue
