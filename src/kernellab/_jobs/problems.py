"""A loaded problem, and the loading of one that is bundled, in a file, or a Python object."""

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from kernellab._check.bound_impl import Loaded
from kernellab._check.checker import Checker
from kernellab._check.settings import TorchSettings
from kernellab._files.bundled import bundled_problems
from kernellab._files.imports import ImportScope
from kernellab._jobs.importer import Importer
from kernellab._jobs.records import ProblemRef
from kernellab._model.cases import Point
from kernellab._model.errors import UsageError, suggest
from kernellab._model.expectation import Speed
from kernellab._model.options import Options
from kernellab._model.problem import Impl, Problem, name_of
from kernellab._model.steps import Announce
from kernellab._model.task import Task
from kernellab._runtimes.protocols import Runtime


@dataclass
class LoadedImpl(Loaded):
    """
    Attributes:
        argument: How the command line names it, if it can.
        competes: False for what is there only as a baseline.
        source: Its fingerprint, taken before any call could fill a cache.
        is_shrunk: Whether one of its failures has been made smaller, which is enough.
        rivals: For each expectation of its speed, the place of the implementation to beat.
        warnings: For each of its runs.
    """

    argument: str | None = None
    source: str = ""
    named: bool = False
    competes: bool = False
    is_shrunk: bool = False
    baseline: int | None = None
    rivals: dict[Speed, int] = field(default_factory=dict)
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class LoadedProblem:
    """A problem, what its format brings with it, and then its implementations.

    Attributes:
        settings: Those that its file left torch with.
        imports: What its reference, `inputs` and `compare` run in, and its own implementations.
        has_users_cases, has_users_impls: Whether the user wrote those, so that all must run.
        checked_cases: What `check` takes in place of awkward sizes.
        fields: Gives fields of a run, such as `flops`, in place of the signature's.
        impl: Reads an implementation, if the format has its own way to write one.
    """

    problem: Problem
    settings: TorchSettings | None = None
    imports: ImportScope = field(default_factory=ImportScope.current)
    has_users_cases: bool = False
    has_users_impls: bool = False
    checked_cases: Sequence[Point] = ()
    checker: Callable[[Task, Runtime, int, Announce], Checker] = Checker.of
    fields: Callable[[Task], dict[str, Any]] | None = None
    impl: Callable[[object], Impl] | None = None
    name: str = ""
    argument: str | None = None
    entries: list[LoadedImpl] = field(default_factory=list)


def problem_of(ref: ProblemRef, options: Options, importer: Importer) -> LoadedProblem:
    """The loader of a format takes these arguments too."""
    if ref.loader:
        loaded: LoadedProblem = pkgutil.resolve_name(ref.loader)(ref, options, importer)
        return loaded
    name = str(ref.problem)
    if is_file_reference(name):
        found, file = importer.find(name, Problem)
        return users_problem(found, name, file.settings, file.imports)
    if bundled := _bundled(name):
        return LoadedProblem(bundled)
    hint = suggest(name, bundled_problems())
    why = f"There is no problem '{name}'. {hint} Or name yours: file.py:name."
    raise UsageError(why, cause="not-found")


def is_file_reference(text: str) -> bool:
    return ":" in text or text.lower().endswith(".py")


def users_problem(
    found: object, label: str | None, settings: TorchSettings | None, imports: ImportScope
) -> LoadedProblem:
    """A bundled problem stays one when a program passes it on."""
    if not isinstance(found, Problem):
        raise UsageError(
            f"{label or name_of(found)} is a {type(found).__name__}, "
            "not a Problem. Write: kl.Problem(reference, 'x:f32[n] -> f32[n]')."
        )
    bundled = _bundled(str(found.name))
    has_cases = not bundled or found._points != bundled._points
    has_impls = not bundled or found._impls.keys() != bundled._impls.keys()
    return LoadedProblem(found, settings, imports, has_cases, has_impls)


def _bundled(name: str) -> Problem | None:
    if name not in bundled_problems():
        return None
    problem: Problem = importlib.import_module(f"kernellab.kernels.{name}").PROBLEM
    return problem
