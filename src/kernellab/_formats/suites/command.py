"""A command on a suite's problem, or on a folder of them: one work item for each solution."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from kernellab._formats.lab_project.config import FILENAME
from kernellab._formats.suites.batch_report import render_batch
from kernellab._formats.suites.kinds import KERNELBENCH, files_under, kind_of, problem_named
from kernellab._formats.suites.pairing import Found, Pairing, is_anyones, name_of_problem, pair_up
from kernellab._model.errors import UsageError
from kernellab._model.options import Request
from kernellab._model.run import Run
from kernellab._results.result import Result, View
from kernellab._session.items import WorkItem
from kernellab._session.session import Session


def takes(request: Request) -> bool:
    """A folder counts only if it has a suite's problem, so that one named gemm hides nothing."""
    problem = request.problem
    if not isinstance(problem, str | os.PathLike):
        return False
    path = Path(os.path.expanduser(problem))
    if problem_named(str(path)):
        return True
    is_folder = bool(os.fspath(problem)) and os.path.isdir(path) and not (path / FILENAME).exists()
    return is_folder and any(map(kind_of, files_under(path)))


def claimed(item: WorkItem) -> WorkItem | None:
    if not (found := problem_named(str(item.problem))):
        return None
    by_place = {path: path.parent for path in _workloads_of(found[1].absolute())}
    return replace(item, loader=f"{__package__}.suite:load", by_place=by_place)


def _workloads_of(definition: Path) -> Iterator[Path]:
    if definition.suffix.lower() == ".json":
        yield from (definition.with_suffix(".jsonl"), definition.with_name("workload.jsonl"))
        for folder in (parent for parent in definition.parents if parent.name == "definitions"):
            own = folder.with_name("workloads") / definition.relative_to(folder)
            own = own.with_suffix(".jsonl")
            yield from [own] if own.exists() else sorted(own.parent.glob("*.jsonl"))


def run(request: Request, session: Session) -> Result:
    command, problem, impls, options = (
        request.command,
        str(request.problem),
        request.impls,
        request.options,
    )

    def item(path: Path, solutions: Sequence[object]) -> WorkItem:
        plain = WorkItem(str(path), solutions, options, request.baseline)
        return claimed(plain) or plain

    if options.backward:
        raise UsageError("A suite's problem has no backward pass to check. Leave out --backward.")
    one = problem_named(problem)
    folders = [each for each in impls if isinstance(each, str) and _is_folder(each)]
    if one and not folders:
        if not impls and one[0] is not KERNELBENCH and one[1].is_file():
            impls = [str(path) for _, path in pair_up([one], _files([str(one[1].parent)])).pairs]
        return session.run(command, [item(one[1], impls)])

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
    items = [
        replace(item(found[1], [str(solution)]), instead=partial(_not_run, found, solution))
        for found, solution in pairing.pairs
    ]
    strays = [_not_run(None, path, why) for path, why in pairing.strays.items()]
    view = View(table=partial(render_batch, unsolved=pairing.unsolved))
    return session.run(command, items, strays, view)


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


def _not_run(found: Found | None, path: Path, why: object) -> Run:
    """It counts as named, so that the batch cannot exit with 0."""
    name = name_of_problem(*found) if found else "no problem"
    return Run(
        problem=name, case={}, impl=str(path), verdict="unsupported", reason=str(why), named=True
    )
