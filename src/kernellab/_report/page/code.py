"""A diff of two implementations' code, cut down to what a page shows."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from kernellab._codegen.differences import Difference
from kernellab._report import differences as report
from kernellab._report.listings import listing

MOST_DIFFS = 6
_MOST_KERNELS = 2
_WITH_SOURCE = re.compile(r"(.*?\S)  +(\S.*?:\d+(?:  .*)?)")


@dataclass(frozen=True)
class Kernel:
    """`lines` has each line's sign, its text, and the source line that it begins."""

    where: str
    figures: list[list[str]]
    loops: list[list[str]]
    extent: str
    lines: list[tuple[str, str, str]]


@dataclass(frozen=True)
class CodeDiff:
    names: tuple[str, str]
    verdict: str
    findings: list[str]
    kernels: list[Kernel]
    notes: list[str]


def code_diff(
    names: tuple[str, str],
    verdict: str,
    differences: Sequence[Difference],
    notes: list[str],
    with_source: bool,
) -> CodeDiff:
    differing = [difference for difference in differences if not difference.same]
    if (more := len(differing) - _MOST_KERNELS) > 0:
        notes = [*notes, f"{more:,} more kernels differ. `kernellab diff` shows them."]
    kernels = [_kernel(difference, names, with_source) for difference in differing[:_MOST_KERNELS]]
    return CodeDiff(names, verdict, report.headlines(differences, names), kernels, notes)


def _kernel(difference: Difference, names: tuple[str, str], with_source: bool) -> Kernel:
    rows = list(report._rows(difference))
    figures = list(itertools.takewhile(lambda row: not row[0].startswith("innermost loop"), rows))
    lines = list(map(_line, listing(difference, False, with_source)))
    extent = report._extent(difference, names)
    return Kernel(difference.where, figures, rows[len(figures) :], extent, lines)


def _line(line: str) -> tuple[str, str, str]:
    if line[0] not in "+- ":
        return "@", line.replace("--verbose", "`kernellab diff --verbose`"), ""
    address, _, rest = line[2:].partition("  ")
    found = _WITH_SOURCE.fullmatch(rest)
    return line[0], f"{line[:2]}{address}  {found[1] if found else rest}", found[2] if found else ""
