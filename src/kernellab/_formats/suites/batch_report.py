"""A batch: in full the solutions that need attention, then a row for each, and totals."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from kernellab._model.run import FAILURES, Interval, Run
from kernellab._report import terminal, words
from kernellab._report.tables import table_of
from kernellab._stats.ratios import mean_of, read

_HEADERS = ("problem", "solution", "verdict", "suite says", "cases", "warnings", "speed-up")


def render_batch(runs: Sequence[Run], unsolved: int) -> RenderableType:
    solutions: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in runs:
        if run.named and (run.impl != run.baseline or run.suite_verdict):
            solutions[run.problem, run.impl].append(run)
    remarkable = [
        r for own in solutions.values() for r in own if r.verdict != "right" or r.warnings
    ]
    rows = [[problem, impl, *_cells(own)] for (problem, impl), own in solutions.items()]
    parts = [terminal.render(remarkable), Text()] if remarkable else []
    parts += [table_of(_HEADERS, rows), Text()] if rows else []
    return Group(*parts, Text(_totals(list(solutions.values()), unsolved)))


def _suite_verdict(runs: list[Run]) -> str:
    """It passes a solution only if it gave a verdict on every case that ran."""
    said = {run.suite_verdict for run in runs if run.verdict != "unsupported"}
    return "wrong" if "wrong" in said else "right" if said == {"right"} else ""


def _fails_outside(runs: list[Run]) -> bool:
    return any(run.in_range_only for run in runs)


def _speedup(runs: list[Run]) -> Interval | None:
    ratios = [run.speedup for run in runs if run.speedup]
    return mean_of(ratios) if ratios and words.overall(runs) == "right" else None


def _cells(runs: list[Run]) -> list[str]:
    verdict, theirs, speedup = words.overall(runs), _suite_verdict(runs), _speedup(runs)
    count = sum(run.verdict == verdict for run in runs)
    band = max(run.band or 0 for run in runs)
    warnings = {warning.partition("\n")[0] for run in runs for warning in run.warnings}
    return [
        words.verdict(*runs),
        theirs if theirs != verdict else "",
        f"{count} of {len(runs)}" if len(runs) > 1 else "",
        str(len(warnings) or ""),
        f"{words.ratio(speedup)} {read(speedup, band)}" if speedup else "",
    ]


def _totals(solutions: list[list[Run]], unsolved: int) -> str:
    verdicts = Counter(map(words.overall, solutions))
    listed = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
    right = [runs for runs in solutions if words.overall(runs) == "right"]
    failed = [runs for runs in solutions if words.overall(runs) in FAILURES]
    timed = [runs for runs in right if _speedup(runs)]
    counts = {
        "Failed here, but passed by the suite's own check": sum(
            _suite_verdict(runs) == "right" for runs in failed
        ),
        "Right here, but refused by the suite's own check": sum(
            _suite_verdict(runs) == "wrong" for runs in right
        ),
        "Right only in the suite's own range of inputs": sum(map(_fails_outside, right)),
        "Problems with no solution": unsolved,
    }
    lines = [f"Solutions: {len(solutions)}. {listed}{'.' if listed else ''}"]
    lines += [f"{text}: {count}." for text, count in counts.items() if count]
    if timed:
        faster = sum(all(r.reading == "faster" for r in runs if r.speedup) for runs in timed)
        mean = mean_of([speedup for runs in timed if (speedup := _speedup(runs))])
        lines.append(
            f"Right, and faster than the baseline in every case: {faster}.\n"
            f"Geometric mean of the speed-ups of the {len(timed)} that were timed: "
            f"{words.ratio(mean)}."
        )
    return "\n".join(lines)
