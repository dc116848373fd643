"""Two aligned listings as lines of text."""

import itertools
import linecache
from collections.abc import Iterator, Sequence

from kernellab._codegen.alignment import Row
from kernellab._codegen.differences import Difference
from kernellab._codegen.listing import Instruction, Place
from kernellab._report.tables import WIDTH, shortened

_CONTEXT = 2
_SHORT_LINES = 40
_COLUMN = 60
_LONGEST_SOURCE = 70


def listing(
    difference: Difference, whole: bool, with_source: bool, narrow: bool = False
) -> Iterator[str]:
    """Unless it is `whole`, a long one is cut down to a part of the main loop.

    `with_source` says that the files which the code names are as they were when it was compiled.
    A `narrow` listing quotes each line of source once, above its instructions. Later ones have
    only its place beside them.
    """
    rows = difference.alignment.rows
    changed = [index for index, row in enumerate(rows) if not row.same]
    near = {i for index in changed for i in range(index - _CONTEXT, index + _CONTEXT + 1)}
    shown = sorted(near.intersection(range(len(rows))))
    is_cut = not whole and len(shown) > _SHORT_LINES
    if is_cut:
        looped = {one.address for loop in difference.right.loops[:1] for one in loop}
        right = difference.right.instructions
        starts = (
            at
            for at, index in enumerate(shown)
            if (place := rows[index].right) is not None and right[place].address in looped
        )
        start = min(next(starts, 0), len(shown) - _SHORT_LINES)
        shown = shown[start : start + _SHORT_LINES]
    quoted: set[Place | None] | None = set() if narrow else None
    for _, run in itertools.groupby(enumerate(shown), lambda pair: pair[1] - pair[0]):
        yield "@@"
        yield from _hunk(difference, [rows[index] for _, index in run], with_source, quoted)
    if is_cut:
        left_out = len(set(changed).difference(shown))
        yield f"... and {left_out:,} more that differ. --verbose shows them all."


def _hunk(
    difference: Difference, rows: Sequence[Row], with_source: bool, quoted: set[Place | None] | None
) -> Iterator[str]:
    left, right = difference.left.instructions, difference.right.instructions
    places: dict[str, Place | None] = {}
    for same, run in itertools.groupby(rows, lambda row: row.same):
        group = list(run)
        lines = [("-", left[row.left]) for row in group if not same and row.left is not None]
        lines += [
            (" " if same else "+", right[row.right]) for row in group if row.right is not None
        ]
        for sign, instruction in lines:
            side = "-" if sign == "-" else "+"
            is_new, places[side] = places.get(side) != instruction.place, instruction.place
            source = _source(instruction, with_source) if is_new else ""
            line = f"{sign} {instruction.address:04x}  {instruction!s:<{_COLUMN}}  "
            if quoted is not None and source:
                if instruction.place in quoted and len(f"{line}{instruction.place}") <= WIDTH:
                    source = str(instruction.place)
                else:
                    yield shortened(f"@ {source}")
                    quoted.add(instruction.place)
                    source = ""
            yield f"{line}{source}".rstrip()


def _source(instruction: Instruction, with_text: bool) -> str:
    if not (place := instruction.place):
        return ""
    text = linecache.getline(place.file, place.line).strip() if with_text else ""
    return f"{place}  {text if len(text) <= _LONGEST_SOURCE else text[:_LONGEST_SOURCE] + '...'}"
