"""The time that a program spends in a problem: each case's time, as often as it is run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace
from rich.console import Group, RenderableType
from rich.text import Text

from kernellab._model.run import Run
from kernellab._report import words
from kernellab._report.tables import table_of

HEADING = "Weighted by how often the program runs each case"
HEADERS = ("problem", "calls", "impl", "time", "saves")


def weighted_totals(runs: Sequence[Run]) -> RenderableType | None:
    found = rows(runs)
    return Group(Text(HEADING, style="bold"), table_of(HEADERS, found)) if found else None


def rows(runs: Sequence[Run]) -> list[list[str]]:
    """Only an implementation that was timed at every counted case of the result has a total."""
    groups: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in runs:
        if run.count:
            variant = words.case_label(replace(run, case={}), with_dtype=True)
            groups[run.problem, variant].append(run)
    if not any(run.time_us for own in groups.values() for run in own):
        return []
    return [row for key, own in groups.items() for row in _rows(" ".join(key), own)]


def _rows(problem: str, runs: list[Run]) -> Iterator[list[str]]:
    counts = {words.case_label(run): run.count or 0 for run in runs}
    times: dict[str, dict[str, float]] = {run.impl: {} for run in runs}
    for run in runs:
        if run.time_us:
            times[run.impl][words.case_label(run)] = run.time_us.value * (run.count or 0)
    totals = {impl: sum(own.values()) for impl, own in times.items() if len(own) == len(counts)}
    baselines = {run.baseline for run in runs if run.baseline}
    baseline = baselines.pop() if len(baselines) == 1 else None
    for place, impl in enumerate(times):
        saves = "baseline" if impl == baseline else ""
        if not saves and impl in totals and baseline in totals:
            gain_us = totals[str(baseline)] - totals[impl]
            saves = "-" * (gain_us < 0) + words.duration(abs(gain_us))
        head = ["", ""] if place else [problem, f"{sum(counts.values()):,}"]
        yield [*head, impl, words.duration(totals.get(impl)) or "incomplete", saves]
