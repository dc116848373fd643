"""Lays a table out within the terminal's width. Nothing is left out, and no figure is split.

One that is too wide gives way in steps: shorter headers; the case as a line above its rows; the
configuration as a line under its row; and a long name on a line of its own, as `df` prints it.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions
from rich.text import Text

from kernellab._model.run import FAILURES
from kernellab._report.words import printable

WIDTH = 100
UNLIMITED_WIDTH = 1000
"""A console of this width is a pipe or a string. Its tables take `WIDTH`, and no message wraps."""

RIGHT_ALIGNED = (
    *("time", "±", "wall", "rate", "of limit", "energy", "old", "new", "loss"),
    *("calls", "share", "could save", "saves"),
    *("registers", "spills", "shared", "occupancy"),
)

_ABOVE = ("problem", "case")
_BELOW = ("config", "why")
_BELOW_AT_LAST = ("energy", "suite says", "wall", "rate", "of limit")
_NEVER_SPILLED = (*RIGHT_ALIGNED, "speed-up")
_GAP, _INDENT = 2, 2
_SHORT = 12
_CAVEAT = re.compile("(?<=, )but: .*")
_JOINED = "\ue000×\ue000"
_STYLES = {"right": "green", "unsupported": "yellow", "faster": "green", "slower": "yellow"}
_STYLES |= dict.fromkeys((*FAILURES, "regressed", "lost"), "bold red") | {"improved": "green"}


@dataclass(frozen=True)
class _Column:
    """`cells` begin with the header. A cell that is wider than `width` spills, or wraps."""

    name: str
    cells: list[str]
    width: int

    @classmethod
    def of(cls, name: str, cells: list[str]) -> "_Column":
        return cls(name, cells, max(cell_len(line) for cell in cells for line in cell.split("\n")))

    @property
    def least(self) -> int:
        return self.width if self.name in _NEVER_SPILLED else min(self.width, len(self.name))


@dataclass(frozen=True)
class FittedTable:
    """With `wraps`, long cells wrap in their columns, which suits prose and sides to compare."""

    columns: list[_Column]
    wraps: bool

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        width = WIDTH if options.max_width == UNLIMITED_WIDTH else options.max_width
        if self.columns:
            lines = _wrapped if self.wraps else _spilled
            yield Text("\n").join(lines(self.columns, width, console))


def table_of(
    headers: Sequence[str], rows: Sequence[Sequence[str]], *, wraps: bool = False
) -> FittedTable:
    """Columns that are empty throughout are left out."""

    def plain(text: str) -> str:
        return printable(text) if wraps else printable(text).replace("\n", "\\n")

    every = zip(headers, *rows, strict=True)
    return FittedTable([_Column.of(c[0], list(map(plain, c))) for c in every if any(c[1:])], wraps)


def shortened(line: str, width: int = WIDTH) -> str:
    """For text whose rest can be found elsewhere, as a quoted line of source at its place."""
    return line if len(line) <= width else f"{line[: width - 3]}..."


def _total(widths: Sequence[int]) -> int:
    return sum(widths) + _GAP * (len(widths) - 1)


def _spilled(columns: list[_Column], width: int, console: Console) -> Iterator[Text]:
    def is_wide(least: bool = False) -> bool:
        return indent + _total([c.least if least else c.width for c in columns]) > width

    def take(*names: str) -> list[_Column]:
        taken = [column for column in columns if column.name in names]
        if len(taken) == len(columns):
            return []
        columns[:] = [column for column in columns if column.name not in names]
        return taken

    columns, indent = list(columns), 0
    if is_wide():
        columns = list(map(_with_short_header, columns))
    above = take(*_ABOVE) if is_wide() else []
    indent = _INDENT if above else 0
    below = take(*(c.name for c in columns[-1:] if c.name in _BELOW)) if is_wide() else []
    for name in _BELOW_AT_LAST:
        below[:0] = map(_labelled, take(name)) if is_wide(least=True) else []
    while is_wide() and (narrower := _narrowed(columns)):
        columns = narrower
    heading = ""
    for row in range(len(columns[0].cells)):
        title = "  ".join(filter(None, (column.cells[row] for column in above)))
        if row and title and title != heading:
            yield from Text(heading := title, "bold").wrap(console, width)
        yield from _row(columns, row, indent, width, console)
        if not row:
            yield Text("─" * min(width, indent + _total([column.width for column in columns])))
        elif rest := "; ".join(filter(None, (column.cells[row] for column in below))):
            yield from _indented(Text(rest), indent + _INDENT, width, console)


def _with_short_header(column: _Column) -> _Column:
    """A unit that all rates share becomes their header."""
    header, *cells = column.cells
    units = {cell.partition(" ")[2] for cell in cells if cell}
    if column.name == "rate" and len(units) == 1:
        header, cells = units.pop(), [cell.partition(" ")[0] for cell in cells]
    return _Column.of(column.name, [header.removeprefix("of "), *cells])


def _labelled(column: _Column) -> _Column:
    return replace(column, cells=[cell and f"{column.cells[0]}: {cell}" for cell in column.cells])


def _narrowed(columns: list[_Column]) -> list[_Column] | None:
    """The step that spills the fewest more rows for the room that it gains."""
    lengths = [list(map(cell_len, column.cells)) for column in columns]
    spilled = {
        row
        for c, own in zip(columns, lengths, strict=True)
        for row, n in enumerate(own)
        if n > c.width
    }
    steps = []
    for at, (column, own) in enumerate(zip(columns, lengths, strict=True)):
        if column.width > column.least:
            width = max(column.least, *(n for n in (0, *own) if n < column.width))
            more = sum(n > width and row not in spilled for row, n in enumerate(own))
            steps.append(((more + 0.5) / (column.width - width), at, width))
    if not steps:
        return None
    _, at, width = min(steps)
    return [*columns[:at], replace(columns[at], width=width), *columns[at + 1 :]]


def _row(
    columns: list[_Column], row: int, indent: int, width: int, console: Console
) -> Iterator[Text]:
    """After a cell that spills, the row goes on in the next line."""
    line, start = Text(), indent
    for column in columns:
        cell = _styled(column.cells[row], is_header=not row)
        at = start + (column.width - cell.cell_len) * (column.name in RIGHT_ALIGNED)
        start += column.width + _GAP
        if not cell:
            continue
        is_too_long = at + cell.cell_len > width
        if line and (is_too_long or line.cell_len + _GAP > at):
            yield line
            line = Text()
        if is_too_long:
            yield from _indented(cell, min(at, indent + _INDENT), width, console)
        else:
            line += Text(" " * (at - line.cell_len)) + cell
    if line:
        yield line


def _indented(text: Text, indent: int, width: int, console: Console) -> Iterator[Text]:
    for line in text.wrap(console, max(width - indent, _SHORT)):
        line.rstrip()
        yield Text(" " * indent) + line


def _wrapped(columns: list[_Column], width: int, console: Console) -> Iterator[Text]:
    widths = [column.width for column in columns]
    while _total(widths) > width and max(widths) > _SHORT:
        widths[widths.index(max(widths))] -= 1
    for row in range(len(columns[0].cells)):
        cells = [
            _lines(_styled(column.cells[row], is_header=not row), room, console)
            for column, room in zip(columns, widths, strict=True)
        ]
        for parts in itertools.zip_longest(*cells, fillvalue=Text()):
            padded = (p + Text(" " * (n - p.cell_len)) for p, n in zip(parts, widths, strict=True))
            line = Text(" " * _GAP).join(padded)
            line.rstrip()
            yield line
        if not row:
            yield Text("─" * min(width, _total(widths)))


def _lines(text: Text, width: int, console: Console) -> list[Text]:
    """A count stays with what it counts, as in "2 × BAR"."""
    text.plain = text.plain.replace(" × ", _JOINED)
    lines = list(text.wrap(console, width))
    for line in lines:
        line.plain = line.plain.replace(_JOINED, " × ")
    return lines


def _styled(text: str, is_header: bool) -> Text:
    first, last = text.partition(" ")[0].rstrip(","), text.rpartition(" ")[2]
    styled = Text.assemble(
        (text, "bold" if is_header else _STYLES.get(first) or _STYLES.get(last, ""))
    )
    styled.highlight_regex(_CAVEAT, "yellow")
    return styled
