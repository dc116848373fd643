"""The messages about expectations and findings, under a table."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from kernellab._codegen.expectations import NOT_HERE
from kernellab._model.expectation import Outcome
from kernellab._model.run import Run, config_text
from kernellab._report.words import case_label

_MESSAGES_EACH = 2


def describe_miss(outcome: Outcome) -> str:
    return f"Expected: it {outcome.expected}.\n{outcome.detail}"


def expectation_messages(runs: Sequence[Run]) -> Iterator[str]:
    """For each implementation: what its code shows, what held, and last what was missed."""
    by_impl: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        if run.verdict in ("right", "compiled"):
            by_impl[run.impl].append(run)
    yield from _skipped(by_impl)
    for own in by_impl.values():
        yield from _findings(own)
        yield from _outcomes(own)


def _message(kind: str, runs: Sequence[Run], lines: Sequence[str]) -> str:
    run, cases = runs[0], len({(case_label(run), run.dtype) for run in runs})
    places = ", ".join(dict.fromkeys(r.device for r in runs if r.verdict == "compiled"))
    config = config_text(run.config) if len(runs) == 1 else ""
    heading = [kind, run.impl, case_label(run) if cases == 1 else f"{cases} cases", places, config]
    return "  ".join(filter(None, heading)) + "\n" + textwrap.indent("\n".join(lines), "  ")


def _skipped(by_impl: Mapping[str, Sequence[Run]]) -> Iterator[str]:
    """What applies, and was judged at no case."""
    by_reason: dict[str, dict[str, None]] = defaultdict(dict)
    for impl, runs in by_impl.items():
        outcomes = [outcome for run in runs for outcome in run.expectations]
        settled = {o.expected for o in outcomes if o.state != "skipped" or o.detail == NOT_HERE}
        for outcome in outcomes:
            if outcome.expected not in settled:
                by_reason[outcome.detail][impl] = None
    for reason, impls in by_reason.items():
        yield f"skipped  expectations of {', '.join(impls)}\n  {reason}"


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
    for expected, pairs in seen.items():
        states = {outcome.state for _, outcome in pairs}
        if "missed" in states:
            missed.append([pair for pair in pairs if pair[1].state == "missed"])
        elif "held" in states:
            held.append(expected.partition(" when ")[0])
    if held:
        judged = [run for run in runs if any(o.state == "held" for o in run.expectations)]
        yield _message("held", judged, [f"It {'; '.join(held)}."])
    for pairs in missed:
        for run, outcome in pairs[:_MESSAGES_EACH]:
            yield _message("missed", [run], [describe_miss(outcome)])
        if len(pairs) > _MESSAGES_EACH:
            yield f"It is missed {len(pairs) - _MESSAGES_EACH} more times; --json keeps each."
