"""The messages about expectations and findings, under a table."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence

from kernellab._codegen.expectations import NOT_HERE
from kernellab._model.expectation import Outcome
from kernellab._model.run import Run, config_text
from kernellab._report.words import case_label

_MESSAGES_EACH = 2


def describe_miss(outcome: Outcome) -> str:
    return f"Expected: it {outcome.expected}.\n{outcome.detail}"


def expectation_messages(runs: Sequence[Run]) -> Iterator[str]:
    """For each implementation: what its code shows, what held, and last what was missed."""
    by_impl = defaultdict(list)
    for run in runs:
        if run.verdict in ("right", "compiled"):
            by_impl[run.impl].append(run)
    for own in by_impl.values():
        yield from _findings(own)
        yield from _outcomes(own)


def _message(kind: str, runs: Sequence[Run], lines: Sequence[str]) -> str:
    run, cases = runs[0], len({(case_label(run), run.dtype) for run in runs})
    places = ", ".join(dict.fromkeys(r.device for r in runs if r.verdict == "compiled"))
    config = config_text(run.config) if len(runs) == 1 else ""
    heading = [kind, run.impl, case_label(run) if cases == 1 else f"{cases} cases", places, config]
    return "  ".join(filter(None, heading)) + "\n" + textwrap.indent("\n".join(lines), "  ")


def _findings(runs: Sequence[Run]) -> Iterator[str]:
    alike = defaultdict(list)
    for run in runs:
        if run.findings:
            alike[tuple(run.findings)].append(run)
    for findings, concerned in list(alike.items())[:_MESSAGES_EACH]:
        yield _message("slower", concerned, [f"{finding}." for finding in findings])
    if len(alike) > _MESSAGES_EACH:
        yield f"{runs[0].impl} has findings at more cases; --json keeps them all."


def _outcomes(runs: Sequence[Run]) -> Iterator[str]:
    seen: dict[str, list[tuple[Run, Outcome]]] = defaultdict(list)
    for run in runs:
        for outcome in run.expectations:
            seen[outcome.expected].append((run, outcome))
    held, missed = [], []
    skipped: dict[str, list[str]] = defaultdict(list)
    for expected, pairs in seen.items():
        states = {outcome.state for _, outcome in pairs}
        if "missed" in states:
            missed.append([pair for pair in pairs if pair[1].state == "missed"])
        elif "held" in states:
            held.append(expected.partition(" when ")[0])
        elif (why := pairs[-1][1].detail) != NOT_HERE:
            skipped[why].append(expected.partition(" when ")[0])
    if held:
        judged = [run for run in runs if any(o.state == "held" for o in run.expectations)]
        yield _message("held", judged, [f"It {'; '.join(held)}."])
    if skipped:
        lines = [f"That it {'; '.join(each)}. {why}" for why, each in skipped.items()]
        yield _message("skipped", runs, lines)
    for pairs in missed:
        for run, outcome in pairs[:_MESSAGES_EACH]:
            yield _message("missed", [run], [describe_miss(outcome)])
        if len(pairs) > _MESSAGES_EACH:
            yield f"It is missed {len(pairs) - _MESSAGES_EACH} more times; --json keeps each."
