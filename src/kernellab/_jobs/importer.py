"""Finds the object that `file.py:name` stands for."""

from functools import partial
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from kernellab._check.settings import TorchSettings
from kernellab._files.imports import ImportScope, import_file, scope_of
from kernellab._files.tracebacks import describe_error, place_in, place_of
from kernellab._files.writing import require_room
from kernellab._model.errors import ErrorCause, Place, UsageError, suggest
from kernellab._model.steps import Announce, Step
from kernellab._toolchains.packages import missing_package

_ABSENT = object()


class File(NamedTuple):
    module: ModuleType
    settings: TorchSettings
    imports: ImportScope


class Importer:
    """Imports each file once, and keeps its modules and torch settings from all other files."""

    def __init__(self, announce: Announce) -> None:
        self._announce = announce
        self._files: dict[Path, File] = {}

    def find(self, reference: str, kind: type | None = None) -> tuple[object, File]:
        """With no `:name`, it is the file's one object of the `kind`."""
        filename, _, name = reference.rpartition(":")
        if reference.lower().endswith(".py"):
            filename, name = reference, ""
        file = self._import(filename)
        module, place = file.module, _place(filename)
        members = {
            key: value
            for key, value in vars(module).items()
            if not key.startswith("_") and (isinstance(value, kind) if kind else callable(value))
        }
        if not name:
            if kind and len(members) == 1:
                return next(iter(members.values())), file
            raise UsageError(
                f"Say what to take from {place}: {place.file}:NAME. {suggest('', members)}",
                cause="arguments",
                place=place,
            )
        found: object = module
        for part in name.split("."):
            with file.imports.active():  # A module's __getattr__ may import.
                found = getattr(found, part, _ABSENT)
            if found is _ABSENT:
                why = f"{place} has no '{name}'. {suggest(name, members)}"
                raise UsageError(why, cause="not-found", place=place)
        return found, file

    def module(self, filename: str) -> ModuleType:
        return self._import(filename).module

    def _import(self, filename: str) -> File:
        path, place = Path(filename).expanduser().resolve(), _place(filename)
        if not path.is_file():
            beside = sorted(p.name for p in path.parent.glob("*.py"))
            hint = suggest(path.name, beside) if beside else f"The current folder is {Path.cwd()}."
            raise UsageError(f"There is no file {place}. {hint}", cause="not-found", place=place)
        if path not in self._files:
            self._announce(Step(f"importing {place}"))
            with TorchSettings.current().applied():
                try:
                    imports = scope_of(path)
                    module = imports.load(partial(import_file, path))
                    self._files[path] = File(module, TorchSettings.current(), imports)
                except UsageError as error:
                    at = place_of(error) or place
                    cause = "import" if error.cause == "other" else error.cause
                    raise UsageError(f"{at}: {error}", cause=cause, place=at) from None
                except (Exception, SystemExit) as error:
                    require_room(error)
                    raise _cannot_import(place, error) from None
        return self._files[path]


def _place(filename: str) -> Place:
    """As the user wrote it, unless it is in a snapshot."""
    return place if (place := place_in(filename)).revision else Place(filename)


def _cannot_import(file: Place, error: BaseException) -> UsageError:
    missing = missing_package(error)
    cause: ErrorCause = "syntax" if isinstance(error, SyntaxError) else "import"
    return UsageError(
        f"Cannot import {file}. {missing or describe_error(error)}",
        cause="not-installed" if missing else cause,
        place=place_of(error) or file,
    )
