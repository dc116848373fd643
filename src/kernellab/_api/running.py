"""Runs a request in a session, and writes the files that it asks for."""

import sys
from collections import defaultdict
from collections.abc import Callable

from msgspec.structs import replace

from kernellab import _formats
from kernellab._files.outputs import FILES, RULE, require_outputs
from kernellab._model.binary import TARGETS
from kernellab._model.cases import expand_cases
from kernellab._model.errors import UsageError
from kernellab._model.options import ALL_GPUS, Options, Request
from kernellab._model.run import Run
from kernellab._report.exported_source import as_source
from kernellab._report.standings import rankings_of
from kernellab._report.words import case_label
from kernellab._results.build_folder import require_usable, write_folder
from kernellab._results.code_diffs import Code, code_of
from kernellab._results.result import Compilation, Interrupted, Result
from kernellab._session.items import require_outside_worker
from kernellab._session.journal import Journal, journal_for
from kernellab._session.session import Session

_MOST_COMPILED = 2
_SAME_CODE = ("backward", "tuned", "timeout", "backends")


def run(request: Request, work: Callable[[Request, Session], Result] | None = None) -> Result:
    """`work` takes the place of the problem's format. It has no journal and no code to show."""
    require_outside_worker(request.command)
    forms = ((FILES[name], getattr(request, name)) for name in ("json", "csv", "html"))
    require_outputs(*forms, (RULE, request.options.export))
    if request.out:
        require_usable(request.out)
    json = None if work or request.command == "compile" else request.json
    with journal_for(json, request.resume) as journal, Session(journal) as session:
        try:
            result = (work or _formats.run)(request, session)
        except Interrupted as interrupted:
            if interrupted.result.runs:
                _save(request, interrupted.result, journal, shows_code=False)
            raise
        _save(request, result, journal, shows_code=not work)
    if request.resume:
        cases = f"{session.reused:,} finished case{'s' * (session.reused != 1)}"
        said = f"Resumed, with {cases}." if session.reused else "There was nothing to resume."
        print(said, file=sys.stderr)
    return result


def _save(request: Request, result: Result, journal: Journal | None, shows_code: bool) -> None:
    if request.out and isinstance(result, Compilation):
        write_folder(request.out, result.builds, result.environment)
    if (export := result.export) and export.outcome != "not-written":
        RULE.write(export.path, as_source(export, result.runs, result.environment).encode())
    if request.json:
        content = result._as_json()
        is_resumable = journal and result.interrupted
        FILES["json"].write(
            request.json, journal.enclosed_in(content) if journal and is_resumable else content
        )
    if request.csv:
        FILES["csv"].write(request.csv, result._as_csv())
    if request.html:
        code = _compiled_again(request, result) if shows_code else None
        FILES["html"].write(request.html, result._as_page(code))
    if journal:
        journal.remove()


def _compiled_again(request: Request, result: Result) -> Code | None:
    """Compiles the last case at which two implementations were timed on a CUDA GPU.

    Elsewhere, what `compile` makes is not the code that was timed. Several problems would take
    too long.
    """
    chosen = []
    for ranking in rankings_of(result.runs):
        cases: dict[str, list[Run]] = defaultdict(list)
        for run in ranking.runs:
            if run.timer in ("cupti", "events") and (run.named or run.impl != run.baseline):
                cases[case_label(run)].append(run)
        chosen += [own[0] for own in cases.values() if len(own) > 1][-1:]
    if not chosen:
        return None
    if len({run.problem for run in result.runs}) > 1:
        return Code(notes=["Several problems are not compiled for diffs. Use `report --code DIR`."])
    try:
        compiled = [_compiled_at(request, result, run) for run in chosen[:_MOST_COMPILED]]
    except UsageError as error:
        return Code(notes=[f"The code could not be compiled for a diff. {error}"])
    except KeyboardInterrupt:
        return Code(notes=["Compiling the code for a diff was interrupted."])
    builds = [build for each in compiled if isinstance(each, Compilation) for build in each.builds]
    code = code_of(result.runs, result.environment, builds, compiled[0].environment)
    return Code(code.diffs, ["It was compiled again after it was timed.", *code.notes])


def _compiled_at(request: Request, result: Result, run: Run) -> Result:
    given, target = request.options, f"sm_{result.environment.get('sm')}"
    options = replace(
        Options(cases=expand_cases(run.case), layout=[run.layout]),
        **{name: getattr(given, name) for name in (*_SAME_CODE, *given.launch)},
        device=None if given.on or given.device == ALL_GPUS else given.device,
        target=[target] if target in TARGETS else [],
    )
    again = Request(
        command="compile", problem=request.problem, impls=request.impls, options=options
    )
    try:
        typed = replace(again, options=replace(options, dtype=[str(run.dtype)]))
        return _formats.run(typed, Session())
    except UsageError:  # A run has a type even where the signature has no T to set.
        return _formats.run(again, Session())
