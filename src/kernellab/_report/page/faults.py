"""What is wrong: each failure's reason, and the map of where its output is off."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from kernellab._model.run import FAILURES, MAP_LEVELS, ErrorMap, Run, config_text
from kernellab._report import words

MOST_FAULTS = 24
_MOST_EACH = 2


@dataclass(frozen=True)
class Picture:
    """`shades` maps an opacity to its rectangles: x, y, width and height, in percent."""

    shades: dict[float, list[tuple[float, ...]]]
    aspect: float
    last_row: int | None
    last_column: int
    caption: str


@dataclass(frozen=True)
class Fault:
    run: Run
    where: str
    picture: Picture | None


def faults(runs: Sequence[Run]) -> tuple[list[Fault], int]:
    """Each implementation's first failure comes before any second. Also returns how many failed."""
    failed: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in runs:
        if run.verdict in FAILURES:
            failed[run.problem, run.impl].append(run)
    each = _MOST_EACH if _MOST_EACH * len(failed) <= MOST_FAULTS else 1
    shown = [run for own in failed.values() for run in own[:each]][:MOST_FAULTS]
    return list(map(_fault, shown)), sum(map(len, failed.values()))


def _fault(run: Run) -> Fault:
    where = [run.problem, words.case_label(run, with_dtype=True), config_text(run.config)]
    picture = _picture(run.error_map) if run.error_map else None
    return Fault(run, " ".join(filter(None, where)), picture)


def _picture(found: ErrorMap) -> Picture:
    rows, columns = [1, *found.shape][-2:]
    height, width = found.cell[0] / rows * 100, found.cell[1] / columns * 100
    shades: dict[float, list[tuple[float, ...]]] = defaultdict(list)
    for row, digits in enumerate(found.cells):
        for digit, stretch in itertools.groupby(range(len(digits)), digits.__getitem__):
            if level := int(digit):
                first, *rest = stretch
                left, right = _span(first * width, (1 + len(rest)) * width)
                top, bottom = _span(row * height, height)
                opacity = round(0.3 + 0.7 * (level - 1) / (MAP_LEVELS - 1), 2)
                shades[opacity].append((left, top, right, bottom))
    caption = f"{found.output}[{', '.join(map(str, found.shape))}]. "
    cell = f"{found.cell[0]:,} × {found.cell[1]:,}" if rows > 1 else f"{found.cell[1]:,}"
    caption += f"A cell is {cell} element{'s' * (cell != '1')}"
    layers = math.prod(found.shape[:-2])
    caption += f" of each of {layers:,} slices." if layers > 1 else "."
    aspect = min(max(columns / rows, 0.8), 3) if rows > 1 else 6
    return Picture(shades, round(aspect, 2), rows - 1 if rows > 1 else None, columns - 1, caption)


def _span(start: float, length: float) -> tuple[float, float]:
    """A last cell may cover one row of thousands, and must still be seen."""
    return round(min(start, 98), 2), round(min(start + length, 100), 2)
