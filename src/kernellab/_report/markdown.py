"""A result as Markdown, short enough for a comment on a pull request."""

from collections.abc import Sequence

from kernellab._files.outputs import MARK
from kernellab._model.run import Run
from kernellab._report.changes import escape_markdown, markdown_table
from kernellab._report.summary import Summary, Table, table_of

MOST_ROWS = 100
MOST_CHARACTERS = 60_000  # GitHub takes 65,536.
_MOST_ANSWERS = 10
_MOST_WARNINGS = 5
_LONGEST_TEXT = 300


def as_markdown(runs: Sequence[Run], summary: Summary) -> str:
    several = summary.rankings[:_MOST_ANSWERS] if len(summary.rankings) > 1 else []
    points = [alert.text for alert in summary.alerts]
    points += [f"{r.title}: {r.answer}." for r in several]
    warnings = list(dict.fromkeys(f"{r.impl}: {text}" for r in runs for text in r.warnings))
    points += [f"Warning for {warning}" for warning in warnings[:_MOST_WARNINGS]]
    if len(warnings) > _MOST_WARNINGS:
        points.append(f"And {len(warnings) - _MOST_WARNINGS:,} more warnings.")
    lead = [
        f"**{_text(summary.answer)}**",
        _text(summary.grounds),
        "\n".join(f"- {_item(point)}" for point in points),
        f"*{_text(summary.subject)}*",
    ]
    most = MOST_ROWS
    while True:
        text = (
            "\n\n".join(filter(None, [*lead, *_table(table_of(runs, most))]))
            + f"\n\n<!-- {MARK} -->\n"
        )
        if len(text) <= MOST_CHARACTERS or not most:
            return text
        most //= 2


def _table(table: Table) -> list[str]:
    rows = [[_short(cell) for cell in row] for row in table.rows]
    parts = [markdown_table(table.headers, rows)] if rows else []
    if any(cell.endswith(" *") for row in rows for cell in row):
        parts.append(
            _text("* The fastest beside the baseline, measured again after it was picked.")
        )
    if table.left_out:
        parts.append(f"{table.left_out:,} more runs are left out. Failures are kept first.")
    return parts


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."


def _text(text: str) -> str:
    return escape_markdown(_short(text))


def _item(text: str) -> str:
    """A name such as `- x` or `1. x` would start a list of its own."""
    escaped = _text(text)
    digits = len(escaped) - len(escaped.lstrip("0123456789"))
    starts_list = escaped[digits : digits + 1] in ((".", ")") if digits else ("-", "+"))
    return f"{escaped[:digits]}\\{escaped[digits:]}" if starts_list else escaped
