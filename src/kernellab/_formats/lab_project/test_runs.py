"""Adds to a check what a project's own pytest suites found."""

import dataclasses
import importlib.util
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from kernellab._formats.lab_project.config import ProjectConfig
from kernellab._formats.lab_project.suites import Outcome, Suite, find_suites, run_suite
from kernellab._model.options import Options
from kernellab._model.run import FAILURES, Run
from kernellab._report.progress import progress_bar
from kernellab._results.result import Interrupted, Result


def with_suites(
    result: Result,
    config: ProjectConfig,
    usual: Sequence[str],
    options: Options,
    flags: Sequence[str],
) -> Result:
    """A test that fails is a run of its own. Those that pass are a note: they earn no verdict."""
    runs = list(result.runs)
    listed = [name for entry in config.kernels.values() for name in entry.backends]
    folders = [path.name for path in config.root.glob("kernels/*")]
    backends = {*usual, *listed, *(run.impl for run in runs)}
    suites = [
        suite
        for suite in find_suites(config.root, {*config.kernels, *folders}, backends)
        if _concerned(suite, result.runs)
    ]
    try:
        with progress_bar() as progress:
            for suite in progress.track(suites, description="the project's tests"):
                concerned = _concerned(suite, result.runs)
                model = runs[concerned[0]]
                target = model.device if result.compile_only else None
                chosen = config.section("tests", suite.kernel or "").name_filter
                own = [*(["-k", chosen] if chosen else []), *flags]
                outcomes = _outcomes(config, suite, target, options, own)
                runs[concerned[0]] = replace(model, notes=[*model.notes, _summary(suite, outcomes)])
                runs += _failures(suite, outcomes, model)
    except KeyboardInterrupt:
        raise Interrupted(dataclasses.replace(result._holding(runs), interrupted=True)) from None
    return result._holding(runs)


def _concerned(suite: Suite, runs: Sequence[Run]) -> list[int]:
    return [
        index
        for index, run in enumerate(runs)
        if suite.kernel in (None, run.problem) and suite.backend in (None, run.impl)
    ]


def _outcomes(
    config: ProjectConfig, suite: Suite, target: str | None, options: Options, flags: Sequence[str]
) -> list[Outcome]:
    if importlib.util.find_spec("pytest") is None:
        return [Outcome(suite.files[0], "unsupported", "Its tests need pytest: pip install pytest")]
    return run_suite(config.root, suite, target, options.timeout, flags)


def _summary(suite: Suite, outcomes: list[Outcome]) -> str:
    counts = Counter("failed" if o.outcome in FAILURES else o.outcome for o in outcomes)
    told = ", ".join(f"{count} {word}" for word, count in sorted(counts.items())) or "no tests"
    return f"{', '.join(suite.files)}: {told}."


def _failures(suite: Suite, outcomes: list[Outcome], model: Run) -> Iterator[Run]:
    for outcome in outcomes:
        if outcome.outcome not in ("passed", "skipped"):
            run = Run(
                problem=model.problem,
                case={"test": outcome.test},
                impl=f"{suite.backend} tests" if suite.backend else "tests",
                verdict="unsupported",
                reason=outcome.reason,
                dtype=model.dtype,
                device=model.device,
                named=True,
                again=f"python -m pytest {shlex.quote(outcome.test)}",
            )
            yield replace(run, verdict=outcome.outcome)
