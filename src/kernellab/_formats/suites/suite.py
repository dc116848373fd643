"""What the adapters share: a suite's problem, its checker, and the Impl of a solution."""

import importlib
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from kernellab._files.imports import ImportScope
from kernellab._formats.suites.input_source import suite_checker
from kernellab._formats.suites.instance import Instance
from kernellab._formats.suites.kinds import Kind, problem_named
from kernellab._formats.suites.pairing import name_of_problem
from kernellab._formats.suites.problem import Solution, SuiteProblem, work_of
from kernellab._formats.suites.sources import SolutionModule
from kernellab._jobs.problems import LoadedProblem
from kernellab._jobs.records import ProblemRef
from kernellab._model.cases import Case, Point
from kernellab._model.errors import Place, UsageError
from kernellab._model.options import Options
from kernellab._model.problem import Impl, as_impl


class Suite(ABC):
    """One problem of a suite."""

    title: str
    is_generic = False

    def __init__(self, kind: Kind, path: Path, options: Options) -> None:
        self.path, self.options, self.name = path, options, name_of_problem(kind, path)
        self.device, self.imports = _device(options), ImportScope.current()
        self.defaults: Point = {}
        """What a case may leave out."""

    @abstractmethod
    def cases(self) -> tuple[Sequence[Point], Sequence[Point]]:
        """Those to check, and those to time."""

    @abstractmethod
    def pose(self, case: Case) -> Instance: ...

    @abstractmethod
    def in_file(self, path: Path, name: str | None) -> Impl:
        """The solution in a file. It is run only when a case calls it."""

    def prepared(self, found: Any, instance: Any, device: torch.device) -> Any:
        """What is called, given what the solution defines."""
        return found

    def from_module(self, module: SolutionModule, name: str) -> Impl:
        def make(instance: Instance, device: torch.device) -> Any:
            return self.prepared(module.member(name, device), instance, device)

        return Impl(Solution(make, module.path, module.imports), outputs="returned")

    def impl(self, given: object) -> Impl:
        if not isinstance(given, str):
            impl = as_impl(given)  # type: ignore[arg-type]
            solution = Solution(partial(self.prepared, impl.fn), impl.fn)
            return replace(impl, fn=solution, outputs=impl.outputs or "returned")
        file, _, name = given.rpartition(":")
        if not file.lower().endswith(".py"):
            file, name = given, ""
        path = Path(file).expanduser()
        if not os.path.isfile(path):
            why = f"There is no file {file}. Name a solution's file, or 'reference'."
            raise UsageError(why, cause="not-found", place=Place(file))
        return replace(self.in_file(path, name or None), name=given)


def load(ref: ProblemRef, options: Options, *_: object) -> LoadedProblem:
    if not (found := problem_named(str(ref.problem))):
        raise UsageError(f"{ref.problem} is no problem of a suite. Name the file that has one.")
    adapter = importlib.import_module(f"{__package__}.{found[0].adapter}").ADAPTER
    with ImportScope([found[1].absolute().parent]).active():
        suite: Suite = adapter(*found, options)
    checked, timed = suite.cases()
    is_cpu_fallback = suite.device.type == "cpu" and options.device is None
    return LoadedProblem(
        SuiteProblem.of(
            suite.name,
            suite.pose,
            checked,
            timed,
            suite.defaults,
            suite.is_generic,
            is_cpu_fallback,
        ),
        imports=suite.imports,
        has_users_cases=True,
        checked_cases=checked,
        checker=partial(suite_checker, suite.title, options.strict),
        fields=work_of,
        impl=suite.impl,
    )


def case_name(name: str) -> str:
    """In a case, T and dtype stand for the type."""
    return f"{name}_" if name in ("T", "dtype") else name


def _device(options: Options) -> torch.device:
    """The worker has opened its GPU by now. One that only compiles has hidden it."""
    if torch.xpu.is_initialized() and (options.device or "xpu").startswith("xpu"):
        return torch.device("xpu", torch.xpu.current_device())
    is_open = torch.cuda.is_initialized() and os.environ.get("CUDA_VISIBLE_DEVICES") != ""
    if is_open and (options.device or "cuda").startswith("cuda"):
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")
