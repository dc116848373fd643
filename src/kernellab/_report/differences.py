"""What `diff` prints: the findings first, then for each kernel its figures and its listing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.console import RenderableType
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from kernellab._codegen.differences import Difference
from kernellab._codegen.findings import TOPICS
from kernellab._codegen.outline import loop_mixes, outline
from kernellab._report import words
from kernellab._report.listings import listing
from kernellab._report.tables import table_of

_SHOWN_KERNELS = 4
_SIGNS = {"-": Style(color="red"), "+": Style(color="green"), "@": Style(color="cyan")}


def headlines(differences: Sequence[Difference], names: tuple[str, str]) -> list[str]:
    """What holds for one side only comes first. Each topic is said once for each side."""
    said: dict[tuple[bool, int, int], list[tuple[str, str]]] = defaultdict(list)
    for difference in differences:
        for side, own in enumerate(() if difference.same else difference.findings):
            other = difference.findings[1 - side]
            for topic, text in own.items():
                if side == 0 or other.get(topic) != text:
                    who = "Both" if other.get(topic) == text else names[side]
                    key = (topic in other, TOPICS.index(topic), -side)
                    said[key].append((f"{who}: {text}", difference.where))
    lines = []
    for _, found in sorted(said.items()):
        (text, where), more = found[0], len(found) - 1
        where += f", and {more} more" if more else ""
        lines.append(f"{text}. In {where}." if len(differences) > 1 else f"{text}.")
    return lines


def details(
    differences: Sequence[Difference], names: tuple[str, str], whole: bool, with_source: bool
) -> Iterator[RenderableType]:
    differing = [difference for difference in differences if whole or not difference.same]
    for difference in differing[: None if whole else _SHOWN_KERNELS]:
        yield Text()
        yield Text(words.printable(difference.where), style="bold")
        yield table_of(["", *map(words.printable, names)], list(_rows(difference)), wraps=True)
        yield Text()
        yield Text(words.printable(_extent(difference, names)))
        # Segments are not laid out, which for a long listing would take longer than all else.
        lines = map(words.printable, listing(difference, whole, with_source, narrow=True))
        yield Segments([Segment(f"{line}\n", _SIGNS.get(line[0])) for line in lines])
    if not whole and (more := len(differing) - _SHOWN_KERNELS) > 0:
        yield Text(f"\n... and {more} more that differ. --verbose shows them all.")


def _rows(difference: Difference) -> Iterator[list[str]]:
    left, right = difference.left, difference.right
    yield from _side_by_side(outline(left), outline(right), "")
    mixes = zip_longest(loop_mixes(left), loop_mixes(right), fillvalue=dict[str, str]())
    for number, (ours, theirs) in enumerate(mixes, 1):
        yield [f"innermost loop {number}", ours.pop("source", "-"), theirs.pop("source", "-")]
        yield from _side_by_side(ours, theirs, "  ")


def _side_by_side(ours: dict[str, str], theirs: dict[str, str], indent: str) -> list[list[str]]:
    both = (name for name in {**ours, **theirs} if ours.get(name) or theirs.get(name))
    return [[indent + name, ours.get(name) or "-", theirs.get(name) or "-"] for name in both]


def _extent(difference: Difference, names: tuple[str, str]) -> str:
    alignment = difference.alignment
    counts = len(difference.left.instructions), len(difference.right.instructions)
    if difference.same:
        return "The same."
    if alignment.same:
        lead = "The instructions are the same" if counts[0] else "There is no machine code to list"
        return f"{lead}. What differs: {', '.join(difference.beside_instructions)}."
    legend = f"- is {names[0]}, + is {names[1]}."
    if alignment.rewired:
        return f"Only registers or jumps differ, but by more than their names. {legend}"
    common = sum(row.same for row in alignment.rows)
    return f"Of {counts[0]:,} and {counts[1]:,} instructions, {common:,} are in common. {legend}"
