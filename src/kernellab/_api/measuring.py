"""check, bench, tune and compile."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from kernellab._api.bundles import bundle_in, compilation_of
from kernellab._api.call import calling
from kernellab._api.compiling import Compilation
from kernellab._api.keywords import BenchKeywords, CheckKeywords, CompileKeywords, read_options
from kernellab._files.outputs import FILES, require_outputs
from kernellab._formats.lab_project.project import project_named, with_project_flags
from kernellab._formats.sporkbench.command import exo_folder_named
from kernellab._formats.suites.command import is_a_suites, run_suite
from kernellab._jobs.records import Command
from kernellab._model.problem import Implementation, Problem, as_impl
from kernellab._results.build_folder import require_usable, write_folder
from kernellab._results.result import Interrupted, Result
from kernellab._session.journal import journal_for
from kernellab._session.session import Session

if TYPE_CHECKING:
    from typing_extensions import Unpack

Given = str | Implementation
Several = Given | Sequence[Given] | Mapping[str, Implementation]


def check(
    problem: Problem | str | None = None, *impls: Several, **options: Unpack[CheckKeywords]
) -> Result:
    """Is it right? With no `cases`, awkward sizes are chosen.

    Args:
        problem: A Problem, a bundled name such as "gemm", "file.py:name", or a project's
            folder. Left out, the config.yaml of the current folder.
        impls: Callables, Impls, names or "file.py:name". Left out, all that the problem has.
        options: The command's options: `cases`, `dtype`, `device`, `backward`, `layout`,
            `huge`, `sanitize`, `tuned`, `timeout`, `seed`, `json`, `csv`, `html`, `resume`,
            `on` and `send`.
    """
    return _run("check", problem, impls, dict(options), CheckKeywords)


def bench(
    problem: Problem | str | None = None, *impls: Several, **options: Unpack[BenchKeywords]
) -> Result:
    """Checks, then times what is right against the baseline and the GPU's limits.

    It takes the arguments of `check`, and `baseline`, `cache`, `timer`, `precision`, `band`,
    `budget`, `warmup`, `rounds` and `sustained`.
    """
    return _run("bench", problem, impls, dict(options), BenchKeywords)


def tune(problem: Problem | str, impl: Given, **options: Unpack[BenchKeywords]) -> Result:
    """Finds the fastest right configuration for each case, and keeps it for `bench`.

    The configurations are those of `Impl(tune=...)`, or else of its `@triton.autotune`. The
    winner's run has `best` set. It takes the options of `bench`.
    """
    return _run("tune", problem, [impl], dict(options), BenchKeywords)


def compile(
    problem: Problem | str | None = None, *impls: Several, **options: Unpack[CompileKeywords]
) -> Compilation:
    """What code comes out? It needs no GPU. With no `cases`, it takes the problem's last.

    It takes the arguments of `check`, and `target`, such as "sm_80,sm_100", and `out`, a folder
    for every stage of every binary.
    """
    result = _run("compile", problem, impls, dict(options), CompileKeywords)
    assert isinstance(result, Compilation)
    return result


def _run(
    command: Command,
    problem: object,
    impls: Sequence[Several],
    keywords: dict[str, Any],
    known: type,
) -> Result:
    problem, keywords, flags = with_project_flags(problem, _flat(impls), keywords)
    options = read_options(keywords, known)
    page = partial(_page, problem, impls, keywords)
    writers: dict[str, Callable[[Result], bytes]]
    writers = {"json": Result._as_json, "csv": Result._as_csv, "html": page}
    require_outputs(*((FILES[name], keywords.get(name)) for name in writers))
    if out := keywords.get("out"):
        require_usable(out)

    def save(result: Result) -> Result:
        if out and isinstance(result, Compilation):
            write_folder(out, result.builds, result.environment)
        for name, encode in writers.items():
            if path := keywords.get(name):
                content = encode(result)
                if name == "json" and journal and result.interrupted:
                    content = journal.enclosed_in(content)
                FILES[name].write(path, content)
        if journal:
            journal.remove()
        return result

    def run() -> Result:
        listed, baseline = _flat(impls), keywords.get("baseline")
        if command == "compile" and (bundle := bundle_in(problem)):
            return compilation_of(bundle, listed, options)
        if is_a_suites(problem):
            return run_suite(command, str(problem), listed, baseline, options)
        if project := exo_folder_named(problem) or project_named(problem, flags):
            given = [name for name, value in keywords.items() if value is not None]
            return project.run(command, listed, baseline, options, given)
        return Session(command, options).run(problem, [*listed, *options.backends], baseline)

    json = None if command == "compile" else keywords.get("json")
    with journal_for(json, bool(keywords.get("resume"))) as journal, calling(journal):
        try:
            return save(run())
        except Interrupted as interrupted:
            if interrupted.result.runs:
                save(interrupted.result)
            raise


def _page(
    problem: object,
    impls: Sequence[Several],
    keywords: dict[str, Any],
    result: Result,
) -> bytes:
    from kernellab._api.reporting import page_with_code

    again = partial(_run, "compile", problem, impls, known=CompileKeywords)
    return page_with_code(result, again, keywords)


def _flat(impls: Sequence[Several]) -> list[object]:
    flat: list[object] = []
    for given in impls:
        if isinstance(given, Mapping):
            flat += [as_impl(impl, name) for name, impl in given.items()]
        else:
            flat += given if isinstance(given, list | tuple) else [given]
    return flat
