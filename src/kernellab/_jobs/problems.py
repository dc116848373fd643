"""Where problems come from: the formats that PROBLEM may name, each tried in turn."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from kernellab._check.checker import Checker
from kernellab._check.settings import TorchSettings
from kernellab._files.bundled import bundled_problems
from kernellab._files.imports import ImportScope
from kernellab._formats.lab_project.loading import Work, load_project_kernel, names_a_project_kernel
from kernellab._formats.sporkbench.problems import exo_problem
from kernellab._formats.suites.problem import work_of
from kernellab._formats.suites.suite import open_suite
from kernellab._jobs.importer import Importer
from kernellab._model.errors import UsageError, suggest
from kernellab._model.options import Options
from kernellab._model.problem import Impl, Problem, name_of


@dataclass(frozen=True)
class Origin:
    """A problem, and what its format brings with it.

    Attributes:
        settings: Those that its file left torch with.
        imports: What its reference, `inputs` and `compare` run in, and its own implementations.
        has_users_cases, has_users_impls: Whether the user wrote those, so that all must run.
        impl: Reads an implementation, if the format has its own way to write one.
    """

    problem: Problem
    settings: TorchSettings | None = None
    imports: ImportScope = field(default_factory=ImportScope.current)
    has_users_cases: bool = False
    has_users_impls: bool = False
    checker: Callable[..., Checker] = Checker
    work: Work | None = None
    impl: Callable[[object], Impl] | None = None


def origin_of(given: object, options: Options, importer: Importer) -> Origin:
    if not isinstance(given, str):
        return _users(_as_problem(given, name_of(given)), None, ImportScope.current())
    for read in READERS:
        if found := read(given, options, importer):
            return found if isinstance(found, Origin) else Origin(found)
    hint = suggest(given, bundled_problems())
    raise UsageError(f"There is no problem '{given}'. {hint} Or name yours: file.py:name.")


def is_file_reference(text: str) -> bool:
    return ":" in text or text.lower().endswith(".py")


def _as_problem(found: object, label: str) -> Problem:
    if not isinstance(found, Problem):
        raise UsageError(
            f"{label} is a {type(found).__name__}, "
            "not a Problem. Write: kl.Problem(reference, 'x:f32[n] -> f32[n]')."
        )
    return found


def _users(problem: Problem, settings: TorchSettings | None, imports: ImportScope) -> Origin:
    """A bundled problem stays one when a program passes it on."""
    bundled = _bundled(str(problem.name))
    has_cases = not bundled or problem._points != bundled._points
    has_impls = not bundled or problem._impls.keys() != bundled._impls.keys()
    return Origin(problem, settings, imports, has_cases, has_impls)


def _of_a_suite(name: str, options: Options, importer: Importer) -> Origin | None:
    if not (suite := open_suite(name, options)):
        return None
    return Origin(
        suite.problem,
        imports=suite.imports,
        has_users_cases=True,
        checker=suite.checker,
        work=work_of,
        impl=suite.impl,
    )


def _of_a_project(name: str, options: Options, importer: Importer) -> Origin | None:
    if not names_a_project_kernel(name):
        return None
    named: list[Origin] = []

    def load(inner: str) -> Problem:
        named.append(origin_of(inner, options, importer))
        return named[0].problem

    kernel = load_project_kernel(name, options.backends, importer, load)
    origin = named[0] if named else Origin(kernel.problem, None, kernel.imports, False, True)
    return replace(
        origin,
        problem=kernel.problem,
        work=origin.work or kernel.work,
        has_users_impls=origin.has_users_impls or kernel.lists_backends,
    )


def _in_a_file(name: str, options: Options, importer: Importer) -> Origin | None:
    if not is_file_reference(name):
        return None
    found, file = importer.find(name, Problem)
    return _users(_as_problem(found, name), file.settings, file.imports)


def _bundled(name: str, *_: object) -> Problem | None:
    if name not in bundled_problems():
        return None
    return _as_problem(importlib.import_module(f"kernellab.kernels.{name}").PROBLEM, name)


READERS: list[Callable[[str, Options, Importer], Problem | Origin | None]] = [
    lambda name, options, _: exo_problem(name, options.device),
    _of_a_suite,
    _of_a_project,
    _in_a_file,
    _bundled,
]
"""Each gives None for a name that is not of its format."""
