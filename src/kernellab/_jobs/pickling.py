"""Python objects on their way to a worker: lambdas, scripts' functions and notebook cells."""

import dis
import importlib
import io
import linecache
import marshal
import os
import pickle
import pkgutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, ModuleType
from typing import TYPE_CHECKING, Any

import cloudpickle

from kernellab._files.dependency_scan import Dependencies, words_in
from kernellab._files.tracebacks import is_users_file
from kernellab._files.writing import SHIPPED_ROOT
from kernellab._libraries.cutile import reduce_tile_kernel, tile_function
from kernellab._libraries.helion import helion_function, reduce_helion_kernel
from kernellab._libraries.torch import operator, operator_packet
from kernellab._libraries.triton import kernel_function, reduce_kernel

if TYPE_CHECKING:
    from kernellab._check.settings import TorchSettings


class NotPortable(Exception):
    pass


@dataclass(frozen=True)
class PythonObjects:
    """`read_in_cells` are the environment variables whose values a notebook has kept."""

    problem: object
    impls: list[object]
    baseline: object
    settings: "TorchSettings"
    read_in_cells: Sequence[str] = ()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.sources: dict[str, list[str]] = {}
        self.codes: list[CodeType] = []
        self.paths: list[Path] = []
        self.texts: set[str] = set()

    def persistent_id(self, obj: object) -> None:
        """Only this hook is shown plain strings."""
        if type(obj) is str:
            self.texts.add(obj)

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, CodeType):  # cloudpickle would drop the name of its file.
            self.codes.append(obj)
            # Later versions of the format depend on reference counts, and a journal compares it.
            return marshal.loads, (marshal.dumps(obj, 2),)
        if isinstance(obj, Path):
            self.paths.append(obj)
            return _arrived, (str(obj),)
        if isinstance(obj, ModuleType) and type(obj) is not ModuleType:  # torch.backends.cudnn
            return importlib.import_module, (obj.__name__,)
        if type(obj).__name__ == "pybind11_type" and (name := _exported_name(obj)):
            return pkgutil.resolve_name, (f"{obj.__module__}:{name}",)
        if operator.is_loaded and isinstance(obj, (operator.get(), operator_packet.get())):
            return pkgutil.resolve_name, (f"torch:ops.{obj}",)
        if fn := kernel_function(obj) or tile_function(obj) or helion_function(obj):
            # Triton reads a kernel's source, and a notebook's cell is in no file.
            filename = fn.__code__.co_filename
            self.sources[filename] = linecache.getlines(filename, fn.__globals__)
        reduced = reduce_kernel(obj) or reduce_tile_kernel(obj) or reduce_helion_kernel(obj)
        return reduced or super().reducer_override(obj)


def _arrived(name: str) -> Path:
    """On another machine, the copy that was sent along."""
    copy = Path(os.environ.get(SHIPPED_ROOT, "") + name)
    return copy if name.startswith("/") and os.path.exists(copy) else Path(name)


def _dependencies(pickler: _Pickler) -> dict[Path, Dependencies]:
    """What the pickled functions may still import or open, by the file that each came from."""
    codes = [code for code in pickler.codes if is_users_file(code.co_filename)]
    for code in codes:
        codes += [const for const in code.co_consts if isinstance(const, CodeType)]
    texts = pickler.texts - {code.co_filename for code in codes}
    texts |= {const for code in codes for const in code.co_consts if isinstance(const, str)}
    texts -= {str(path) for path in pickler.paths}
    modules = set()
    for code in codes:
        home = ""
        for step in dis.get_instructions(code):
            home = step.argval if step.opname == "IMPORT_NAME" else home
            if step.opname in ("IMPORT_NAME", "IMPORT_FROM"):
                modules.add(home if step.opname == "IMPORT_NAME" else f"{home}.{step.argval}")
    shared = Dependencies(frozenset(modules), words_in(texts))
    found = {Path(os.path.abspath(code.co_filename)): shared for code in codes}
    files = [Path(os.path.abspath(path)) for path in pickler.paths if os.path.isfile(path)]
    named = {file: Dependencies(words=frozenset([file.name])) for file in files}
    return found | {file: own for file, own in named.items() if file not in found}


def _exported_name(cls: type) -> str | None:
    """torch exports some classes, such as SDPBackend, under another name than their own."""
    members = vars(sys.modules[cls.__module__]).items()
    return next((name for name, member in members if member is cls), None)


def users_modules() -> Iterator[ModuleType]:
    for name, module in list(sys.modules.items()):
        if type(module) is ModuleType and module.__name__ == name != "__main__":
            filename = str(vars(module).get("__file__"))
            if filename.endswith(".py") and is_users_file(filename):
                yield module


def pack(objects: PythonObjects, dependencies: dict[Path, Dependencies] | None = None) -> bytes:
    """The user's own modules travel by value, with what the program has changed in them.

    To `dependencies` is added what the objects say of files.
    """
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [module for module in users_modules() if module.__name__ not in registered]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        file = io.BytesIO()
        pickler = _Pickler(file)
        pickler.dump(objects)
    except Exception as error:
        raise NotPortable(str(error)) from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
    if dependencies is not None:
        dependencies.update(_dependencies(pickler))
    return pickle.dumps((pickler.sources, file.getvalue()))


def unpack(pickled: bytes) -> PythonObjects:
    sources, content = pickle.loads(pickled)
    for filename, lines in sources.items():
        linecache.cache[filename] = (sum(map(len, lines)), None, lines, filename)
    try:
        objects: PythonObjects = pickle.loads(content)
    except Exception as error:
        raise NotPortable(str(error)) from error
    return objects
