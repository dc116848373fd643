"""A hash of the source that an implementation can reach, and of nothing else in its files."""

import dis
import functools
import hashlib
import importlib.util
import inspect
import math
import os
import sys
import types
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import numpy as np
import torch

from kernellab._files.tracebacks import is_users_file
from kernellab._frontends.triton.autotune import describe
from kernellab._jobs.source_files import headers_of, users_files_from
from kernellab._launch.kernel import Kernel
from kernellab._libraries.cutile import tile_function, tile_hints
from kernellab._libraries.helion import helion_function
from kernellab._libraries.triton import kernel_function
from kernellab._model.problem import Impl, plain_config

_MOST_OBJECTS = 200_000
_MOST_HASHED_ELEMENTS = 1 << 20
_Plain = bool | int | float | str | bytes | None


def fingerprint(impl: Impl) -> str:
    digest = hashlib.sha256(repr(([*map(plain_config, impl._configs())], impl.env)).encode())
    for obj in _reached(impl):
        if isinstance(obj, _Plain):
            digest.update(repr(obj).encode())
    return digest.hexdigest()


def files_reached(impl: Impl) -> set[Path]:
    """The user's files that have its functions, and all that those refer to."""
    names = {obj.__code__.co_filename for obj in _reached(impl) if type(obj) is types.FunctionType}
    return {file for name in names if is_users_file(name) for file in users_files_from(Path(name))}


def _reached(impl: Impl) -> Iterator[object]:
    home = str(getattr(impl.fn, "__module__", "")).partition(".")[0]
    seen: dict[object, object] = {}
    queue: list[tuple[object, tuple[str, ...]]] = [(impl.fn, ())]
    while queue and len(seen) < _MOST_OBJECTS:
        obj, names = queue.pop()
        if isinstance(obj, _Plain):
            yield obj
        elif isinstance(obj, types.ModuleType):
            is_own = _is_own(obj.__name__, getattr(obj, "__file__", None), home)
            if (is_own or _is_users_namespace(obj)) and (id(obj), names) not in seen:
                seen[id(obj), names] = obj
                queue += [(vars(obj)[name], names) for name in names if name in vars(obj)]
        elif id(obj) not in seen:
            seen[id(obj)] = obj
            yield obj
            with suppress(Exception):  # A proxy may answer an attribute's name with any error.
                queue += _reach(obj, home)


def _is_own(module: str, filename: str | None, home: str) -> bool:
    return module.partition(".")[0] == home or (filename is not None and is_users_file(filename))


def _is_users_namespace(module: types.ModuleType) -> bool:
    return "__path__" in vars(module) and not vars(module).get("__file__")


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
    elif inner := helion_function(obj):
        yield (inner, repr(obj.configs)), ()
    elif isinstance(obj, Kernel):
        yield (repr(obj), obj.path), ()
        yield tuple(sorted(headers_of(obj.path))), ()
    elif isinstance(obj, functools.partial):
        yield (obj.func, obj.args, tuple(obj.keywords.items())), ()
    elif isinstance(obj, types.MethodType):
        yield obj.__self__, ()
        yield obj.__func__, ()
    elif isinstance(obj, tuple):
        yield from ((item, ()) for item in obj)
    elif isinstance(obj, Path):
        yield obj.read_bytes() if obj.is_file() else obj.name, ()
    elif isinstance(obj, staticmethod | classmethod) or hasattr(obj, "__wrapped__"):
        yield obj.__wrapped__, ()
    elif isinstance(obj, type):
        yield obj.__name__, ()
        yield from ((m, ()) for m in vars(obj).values() if inspect.isroutine(m))
        if _is_users_class(obj):
            members = vars(obj).items()
            yield from ((m, ()) for n, m in members if n[0] != "_" and not inspect.isroutine(m))
            yield tuple(filter(_is_users_class, obj.__bases__)), ()
    elif isinstance(obj, property):
        yield obj.fget, ()
    elif type(obj).__name__ == "constexpr":
        yield obj.value, ()
    else:
        yield getattr(obj, "__name__", None), ()
        yield getattr(obj, "path", None), ()
        yield type(obj), ()
        yield _contents(obj), ()


def _is_users_class(class_: type) -> bool:
    """One that was sent by value has no module here."""
    package = str(class_.__module__).partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None)
    return package not in sys.stdlib_module_names and (file is None or is_users_file(file))


def _contents(obj: Any) -> tuple[object, ...]:
    """What an object holds. An empty cache holds nothing, and so changes nothing."""
    if isinstance(obj, Mapping) and obj is not os.environ:
        return tuple(obj.items())
    if isinstance(obj, list):
        return tuple(obj)
    if isinstance(obj, set | frozenset):
        return tuple(sorted(map(repr, obj)))
    if isinstance(obj, range | torch.dtype):
        return (repr(obj),)
    if isinstance(obj, torch.Tensor | np.ndarray):  # Floating-point ones may be drawn at random.
        is_table = "int" in str(obj.dtype) and math.prod(obj.shape) <= _MOST_HASHED_ELEMENTS
        return (repr(obj.tolist() if is_table else obj.shape),)
    is_record = isinstance(obj, types.SimpleNamespace) or type(obj).__name__ == "Config"
    if not is_record and not _is_users_class(type(obj)):
        return ()
    slots = [getattr(obj, name, None) for name in getattr(obj, "__slots__", ())]
    return (*getattr(obj, "__dict__", {}).items(), *slots)


def _late_imports(code: types.CodeType, package: str) -> Iterator[Path]:
    """The user's files that a function imports as it runs. None of them is run to find them."""
    has_any = dis.opmap["IMPORT_NAME"] in code.co_code[::2]
    steps = list(dis.get_instructions(code)) if has_any else []
    for at, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            level, members = (before.argval for before in steps[at - 2 : at])
            module = "." * (level if isinstance(level, int) else 0) + step.argval
            members = members if isinstance(members, tuple) else ()
            with suppress(ImportError):
                name = importlib.util.resolve_name(module, package)
                yield from (f for n in (name, *(f"{name}.{m}" for m in members)) for f in _files(n))


def _files(module: str) -> Iterator[Path]:
    folders: Any = None
    for part in module.split("."):
        if not (spec := PathFinder.find_spec(part, folders)):
            return
        if spec.origin and is_users_file(spec.origin):
            yield from sorted(users_files_from(Path(spec.origin)))
        folders = [*(spec.submodule_search_locations or ())]


def _reach_function(fn: types.FunctionType) -> Iterator[tuple[object, tuple[str, ...]]]:
    codes = [fn.__code__]
    for code in codes:
        codes += [const for const in code.co_consts if isinstance(const, types.CodeType)]
        yield code.co_code, ()
        yield tuple(_late_imports(code, fn.__globals__.get("__package__") or "")), ()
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
