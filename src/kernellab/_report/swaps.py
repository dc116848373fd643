"""What `swap` found: the checked calls, and then the steps' times."""

import textwrap
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from kernellab._model.run import FAILURES, WHOLE_STEPS, Run
from kernellab._report import terminal, words
from kernellab._report.standings import counted
from kernellab._report.tables import table_of

_MESSAGES = 2
_MODES = {"eager": "Eager", "graph": "In a CUDA graph"}


def is_swap(runs: Sequence[Run]) -> bool:
    """Its runs are call sites, and whole steps."""
    return bool(runs) and all(
        run.cache == WHOLE_STEPS or (run.count and isinstance(run.case.get("at"), str))
        for run in runs
    )


def answer(runs: Sequence[Run]) -> tuple[str, str, str] | None:
    """The subject, the answer and its grounds, if the steps were timed. No mean joins the modes."""
    checks = [run for run in runs if run.cache != WHOLE_STEPS]
    timed = [(run, run.speedup) for run in runs if run.speedup and run.impl != run.baseline]
    if not (checks and timed):
        return None
    first, speedup = timed[0]
    swaps = dict.fromkeys((run.impl, run.problem) for run in checks)
    who = checks[0].impl if len(swaps) == 1 else counted(len(swaps), "kernel")
    claim = {
        "same": "the step is as fast as before",
        "unclear": "the step shows no clear change",
    }.get(str(first.reading), f"the step is {words.times(speedup.value)} as fast")
    grounds = [f"{impl} is right at every call site of {target}." for impl, target in swaps]
    for run, ratio in timed:
        mode = _MODES.get(str(run.case.get("mode")), words.case_label(run))
        grounds.append(f"{mode}: {words.ratio(ratio)} {run.reading}.")
    return terminal._heading([first]), f"With {who}, {claim}", " ".join(grounds)


def render(runs: list[Run]) -> RenderableType:
    parts: list[RenderableType] = []
    checks = [run for run in runs if run.cache != WHOLE_STEPS]
    for target, impl in dict.fromkeys((run.problem, run.impl) for run in checks):
        own = [run for run in checks if (run.problem, run.impl) == (target, impl)]
        parts += [Text(words.printable(f"{impl} for {target}"), style="bold")]
        parts += [table_of(["verdict", "calls", "at", "on"], [*map(_row, own)])]
        parts += [*(Text(words.printable(f"\n{text}")) for text in _messages(own)), Text()]
    if timed := [run for run in runs if run.cache == WHOLE_STEPS]:
        return Group(*parts, terminal.render(timed))
    why = "Triton's interpreter runs it" if all(r.verdict == "right" for r in runs) else None
    return Group(*parts, Text(f"The step was not timed: {why or 'not every call is right'}."))


def _row(run: Run) -> list[str]:
    tensors = " ".join(str(value) for name, value in run.case.items() if name != "at")
    place = str(run.case.get("at", "")).rpartition("/")[2]
    return [
        words.verdict(run),
        f"{run.count or ''}",
        place,
        tensors + " with gradients" * run.backward,
    ]


def _messages(runs: list[Run]) -> Iterator[str]:
    said = [run for run in runs if run.reason or run.notes]
    said.sort(key=lambda run: run.verdict not in FAILURES)
    for run in said[:_MESSAGES]:
        kind = "note" if run.verdict == "right" else run.verdict
        text = "\n".join(filter(None, [run.reason, *run.notes]))
        yield f"{kind}  {' '.join(_row(run)[2:])}\n{textwrap.indent(text, '  ')}"
    if len(said) > _MESSAGES:
        yield f"And {len(said) - _MESSAGES} more; --json keeps every reason."
