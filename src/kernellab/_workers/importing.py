"""Finds the object that `file.py:name` stands for."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

from kernellab._check.settings import TorchSettings
from kernellab._model.errors import UsageError, suggest
from kernellab._model.places import describe_error
from kernellab._model.reading import compile_python
from kernellab._model.steps import Announce, Step
from kernellab._toolchains.packages import missing_package


class Importer:
    """Imports each file once, and keeps the torch settings that it made from all other files."""

    def __init__(self, announce: Announce) -> None:
        self._announce = announce
        self._files: dict[Path, tuple[ModuleType, TorchSettings]] = {}

    def find(self, reference: str, kind: type | None = None) -> tuple[object, TorchSettings]:
        """With no `:name`, it is the file's one object of the `kind`."""
        filename, _, name = reference.rpartition(":")
        if reference.lower().endswith(".py"):
            filename, name = reference, ""
        module, settings = self._import(filename)
        members = {
            key: value
            for key, value in vars(module).items()
            if not key.startswith("_") and (isinstance(value, kind) if kind else callable(value))
        }
        if not name:
            if kind and len(members) == 1:
                return next(iter(members.values())), settings
            raise UsageError(
                f"Say what to take from {filename}: {filename}:NAME. {suggest('', members)}"
            )
        found: object = module
        for part in name.split("."):
            if not hasattr(found, part):
                raise UsageError(f"{filename} has no '{name}'. {suggest(name, members)}")
            found = getattr(found, part)
        return found, settings

    def module(self, filename: str) -> ModuleType:
        return self._import(filename)[0]

    def _import(self, filename: str) -> tuple[ModuleType, TorchSettings]:
        path = Path(filename).expanduser().resolve()
        if not path.is_file():
            beside = sorted(p.name for p in path.parent.glob("*.py"))
            hint = suggest(path.name, beside) if beside else f"The current folder is {Path.cwd()}."
            raise UsageError(f"There is no file {filename}. {hint}")
        if path not in self._files:
            self._announce(Step(f"importing {filename}"))
            with TorchSettings.current().applied():
                try:
                    self._files[path] = _execute(path), TorchSettings.current()
                except UsageError as error:
                    place = describe_error(error).rpartition("\nat ")[2].partition(": ")[0]
                    raise UsageError(f"{place or filename}: {error}") from None
                except (Exception, SystemExit) as error:
                    why = missing_package(error) or describe_error(error)
                    raise UsageError(f"Cannot import {filename}. {why}") from None
        return self._files[path]


def _execute(path: Path) -> ModuleType:
    root = path.parent
    package: list[str] = []
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, package = root.parent, [root.name, *package]
    for folder in (root, path.parent):
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
    if package:
        importlib.import_module(".".join(package))
    for module in list(sys.modules.values()):  # Another of the user's files may have imported it.
        if type(module) is ModuleType and vars(module).get("__file__") == str(path):
            return module
    name = ".".join([*package, path.stem.replace(".", "_")])
    while name in sys.modules or (not package and _belongs_to_another(name, path)):
        name += "_"
    spec = importlib.util.spec_from_loader(name, loader=None, origin=str(path))
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    module.__file__ = str(path)
    # From the source: a cached .pyc misses an edit of the same size within the same second.
    exec(compile_python(path.read_bytes(), path), vars(module))
    return module


def _belongs_to_another(name: str, path: Path) -> bool:
    spec = importlib.util.find_spec(name)
    return spec is not None and spec.origin != str(path)
