"""A command on a suite's problem, or on a folder of them: one Session for each solution."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.console import Group, RenderableType
from rich.text import Text

from kernellab._formats.lab_project.config import FILENAME
from kernellab._formats.suites.batch_report import render_batch
from kernellab._formats.suites.kinds import KERNELBENCH, files_under, kind_of, problem_named
from kernellab._formats.suites.pairing import Found, Pairing, is_anyones, name_of_problem, pair_up
from kernellab._jobs.records import Command
from kernellab._model.errors import UsageError
from kernellab._model.options import Options
from kernellab._model.run import Run
from kernellab._results.result import Interrupted, Result
from kernellab._session.session import Session


@dataclass(frozen=True, repr=False)
class Batch(Result):
    """It prints what needs attention, then one row for each solution."""

    unsolved: int = 0

    def __rich__(self) -> RenderableType:
        cut_short = [Text("Interrupted: these are the runs that were finished.")]
        return Group(render_batch(self.runs, self.unsolved), *cut_short[: self.interrupted])


def is_a_suites(problem: object) -> bool:
    """A folder counts only if it has a suite's problem, so that one named gemm hides nothing."""
    if not isinstance(problem, str | os.PathLike):
        return False
    path = Path(os.path.expanduser(problem))
    if problem_named(str(path)):
        return True
    is_folder = bool(os.fspath(problem)) and os.path.isdir(path) and not (path / FILENAME).exists()
    return is_folder and any(map(kind_of, files_under(path)))


def run_suite(
    command: Command, problem: str, impls: Sequence[object], baseline: object, options: Options
) -> Result:
    if options.backward:
        raise UsageError("A suite's problem has no backward pass to check. Leave out --backward.")
    impls = [os.fspath(each) if isinstance(each, os.PathLike) else each for each in impls]
    one = problem_named(problem)
    folders = [each for each in impls if isinstance(each, str) and _is_folder(each)]
    if one and not folders:
        if not impls and one[0] is not KERNELBENCH and one[1].is_file():
            impls = [str(path) for _, path in pair_up([one], _files([str(one[1].parent)])).pairs]
        return Session(command, options).run(str(one[1]), impls, baseline)

    if command not in ("check", "bench") or options.compile_only:
        raise UsageError("Folders can be checked or timed. Name one problem and one solution.")
    if not all(isinstance(each, str) for each in impls):
        raise UsageError("With a folder, name the solutions by their files or folders.")
    places = [str(each) for each in impls] or [problem]
    if one:
        pairing = _solutions_of(one, _files(places))
    else:
        problems = [(kind, path) for path in _files([problem]) if (kind := kind_of(path))]
        # A KernelBench problem is its own solution only where that is asked for.
        own = set() if impls else {path for _, path in problems}
        pairing = pair_up(problems, [path for path in _files(places) if path not in own])
    if not pairing.pairs:
        why = "".join(f"\n{path}: {why}" for path, why in list(pairing.strays.items())[:3])
        raise UsageError(
            f"{', '.join(places)} has no solution for {problem}. Name a folder that has.{why}"
        )
    return _run_batch(command, pairing, baseline, options)


def _is_folder(text: str) -> bool:
    return bool(text) and text != "reference" and os.path.isdir(os.path.expanduser(text))


def _files(places: Sequence[str]) -> list[Path]:
    files: list[Path] = []
    for path in (Path(os.path.expanduser(place)) for place in places):
        if not os.path.exists(path):
            raise UsageError(f"There is no file or folder {path}. Name one that has solutions.")
        files += files_under(path) if path.is_dir() else [path]
    return list(dict.fromkeys(files))


def _solutions_of(problem: Found, files: list[Path]) -> Pairing:
    """Those that are named for it or, if none is named for any problem, all of them."""
    if pairs := pair_up([problem], files).pairs:
        return Pairing(pairs)
    kind = problem[0]
    return Pairing([(problem, f) for f in files if kind.has_solution(f) and is_anyones(kind, f)])


def _run_batch(command: Command, pairing: Pairing, baseline: object, options: Options) -> Batch:
    runs = [_not_run("no problem", path, why) for path, why in pairing.strays.items()]
    environment: dict[str, str | None] = {}
    errors: list[UsageError] = []
    for (kind, problem), solution in pairing.pairs:
        try:
            result = Session(command, options).run(str(problem), [str(solution)], baseline)
        except UsageError as error:
            errors.append(error)
            result = Result([_not_run(name_of_problem(kind, problem), solution, str(error))])
        except KeyboardInterrupt as interrupt:
            runs += interrupt.result.runs if isinstance(interrupt, Interrupted) else []
            raise Interrupted(Batch(runs, environment, True, unsolved=pairing.unsolved)) from None
        runs += result.runs
        environment |= result.environment
    if len(errors) == len(pairing.pairs):  # Then it is likely the call that is bad.
        raise errors[0]
    return Batch(runs, environment, unsolved=pairing.unsolved)


def _not_run(problem: str, path: Path, why: str) -> Run:
    """It counts as named, so that the batch cannot exit with 0."""
    return Run(
        problem=problem, case={}, impl=str(path), verdict="unsupported", reason=why, named=True
    )
