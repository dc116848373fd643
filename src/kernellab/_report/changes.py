"""A comparison of two results, for the terminal and as Markdown."""

import re
from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from kernellab._bench.regressions import Change
from kernellab._model.run import Run
from kernellab._report import words
from kernellab._report.tables import table_of

_HEADERS = ("problem", "case", "impl", "verdict", "old", "new", "speed-up", "outcome", "why")


def _time(run: Run | None) -> str:
    return words.duration(run.time_us.value) if run and run.time_us else ""


def _row(change: Change, with_verdict: bool) -> list[str]:
    run = change.run
    return [
        *(run.problem, words.case_label(run, with_dtype=True), run.impl),
        words.verdict(change.new) if with_verdict and change.new else "",
        *(_time(change.old), _time(change.new)),
        *(words.ratio(change.speedup) if change.speedup else "", change.outcome, change.why),
    ]


def _rows(changes: Sequence[Change]) -> list[list[str]]:
    """The new verdicts are given if any says more than the outcome does, as "right, but: nan"."""
    runs = (change.new for change in changes if change.new)
    with_verdict = any(words.verdict(run) != run.verdict for run in runs)
    return [_row(change, with_verdict) for change in changes]


def render_changes(changes: Sequence[Change], summary: str, notes: Sequence[str]) -> RenderableType:
    lines = [Text(words.printable(line)) for line in ("", *notes, summary)]
    return Group(table_of(_HEADERS, _rows(changes)), *lines)


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~#@$])", r"\\\1", " ".join(words.printable(text).split()))


def markdown_table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [map(escape_markdown, row) for row in (headers, ["---"] * len(headers), *rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def changes_as_markdown(changes: Sequence[Change], summary: str, notes: Sequence[str]) -> str:
    rows = _rows(changes)
    used = [at for at, name in enumerate(_HEADERS) if name != "verdict" or any(r[at] for r in rows)]
    headers, *cells = ([row[at] for at in used] for row in (_HEADERS, *rows))
    table = markdown_table(headers, cells)
    return "\n\n".join([f"**{summary}**", table, *map(escape_markdown, notes)]) + "\n"
