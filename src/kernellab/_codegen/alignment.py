"""Aligns two listings, so that the names of registers and the addresses make no difference."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kernellab._codegen.listing import Instruction

# What the compiler is free to name: stack slots, registers of each file, barriers, scoreboards.
_NAME = re.compile(r"\[R1(?:\+0x[0-9a-f]+)?\]|(?<![\w.])(?:U?R|U?P|S?B)\d+\b")
_LABEL = re.compile(r"`\([^)]*\)|\.L\w+")
_NUMBER = re.compile(r"[+-]*\b(?:0x[0-9a-f]+|\d[\d.e+-]*)")
# The longest common subsequence needs a bit for each pair of instructions.
_MOST_PAIRS = 10**9


class Row(NamedTuple):
    """The indices of two instructions that correspond, or of one that has no counterpart."""

    left: int | None
    right: int | None
    same: bool


@dataclass(frozen=True)
class Alignment:
    """`rewired` says that only the registers differ, and by more than their names."""

    rows: list[Row]
    rewired: bool = False

    @property
    def same(self) -> bool:
        return all(row.same for row in self.rows)


def align(left: Sequence[Instruction], right: Sequence[Instruction]) -> Alignment:
    """Two listings are the same only if one renaming, one to one, turns one into the other."""
    ours, theirs = _shapes(left), _shapes(right)
    if ours == theirs:
        rows = list(_wired_alike(left, right))
        return Alignment(rows, rewired=not all(row.same for row in rows))
    # Without its constants, an instruction is found again where only an offset has changed.
    numbers: dict[str, int] = {}
    keys = {
        shape: numbers.setdefault(_without_constants(shape), len(numbers))
        for shape in dict.fromkeys((*ours, *theirs))
    }
    from rapidfuzz.distance import Indel, Levenshtein

    measure = Indel if len(left) * len(right) <= _MOST_PAIRS else Levenshtein
    blocks = measure.opcodes([keys[s] for s in ours], [keys[s] for s in theirs])
    rows = []
    for tag, start, end, other_start, other_end in blocks.as_list():
        here, there = range(start, end), range(other_start, other_end)
        if tag == "equal":
            rows += [Row(i, j, ours[i] == theirs[j]) for i, j in zip(here, there, strict=True)]
        else:
            rows += [*(Row(i, None, False) for i in here), *(Row(None, j, False) for j in there)]
    return Alignment(rows)


def _file_of(name: str) -> str:
    return "[slot]" if name[0] == "[" else name.rstrip("0123456789")


def _shapes(code: Sequence[Instruction]) -> list[str]:
    text = "\n".join(f"{i.opcode} {i.guard} {i.operands}" for i in code)
    text = _NAME.sub(lambda found: _file_of(found[0]), _LABEL.sub("label", text))
    return text.split("\n") if code else []


def _without_constants(shape: str) -> str:
    opcode, _, rest = shape.partition(" ")
    return f"{opcode} {_NUMBER.sub('', rest)}"


def _wired_alike(left: Sequence[Instruction], right: Sequence[Instruction]) -> Iterator[Row]:
    def names(instruction: Instruction) -> list[str]:
        return _NAME.findall(_LABEL.sub("", f"{instruction.guard} {instruction.operands}"))

    pairs = [list(zip(names(a), names(b), strict=True)) for a, b in zip(left, right, strict=True)]
    renaming: dict[str, str] = {}
    taken = set()
    for (old, new), _ in Counter(pair for row in pairs for pair in row).most_common():
        if old not in renaming and new not in taken:
            renaming[old] = new
            taken.add(new)
    for index, row in enumerate(pairs):
        renamed = all(renaming.get(old) == new for old, new in row)
        yield Row(index, index, renamed and left[index].targets == right[index].targets)
