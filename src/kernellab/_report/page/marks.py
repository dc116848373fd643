"""What the page's figures are made of. The templates draw them."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kernellab._model.run import Interval, Run
from kernellab._report.page.scales import Scale
from kernellab._report.standings import Ranking

COLOURS = 6
"""As many as the style sheet has. Each comes with a marker of its own shape."""


class Look(NamedTuple):
    label: str
    style: str


class Styles:
    """An implementation keeps its colour and marker all down the page, as far as they last."""

    def __init__(self, rankings: Sequence[Ranking]) -> None:
        cycle = itertools.cycle(map(str, range(COLOURS)))
        self._own: dict[str, str] = defaultdict(lambda: next(cycle))
        for ranking in rankings:
            for standing in ranking.standings[:COLOURS]:
                self.of(standing.impl)

    def of(self, impl: str) -> str:
        return self._own[impl]

    def looks(self, ranking: Ranking, runs: Sequence[Run]) -> dict[str, Look]:
        """For those that share a figure, where no two may look alike."""
        failing = {standing.impl for standing in ranking.standings if standing.failures}
        looks: dict[str, Look] = {}
        for impl in dict.fromkeys(run.impl for run in runs):
            taken = {look.style for look in looks.values()}
            own = "base" if impl == ranking.baseline else self.of(impl)
            style = next((s for s in (own, *map(str, range(COLOURS))) if s not in taken), own)
            looks[impl] = Look(impl + " (fails elsewhere)" * (impl in failing), style)
        return looks


@dataclass(frozen=True)
class Point:
    x: float
    y: Interval
    hint: str


@dataclass(frozen=True)
class Line:
    """Each of `stretches` is joined up; between them it has a gap."""

    label: str
    style: str
    stretches: list[list[Point]]


@dataclass(frozen=True)
class Chart:
    """`guide` is a line to read the others against: 1×, or the roof."""

    title: str
    x_label: str
    y_label: str
    x: Scale
    y: Scale
    lines: list[Line]
    guide: list[tuple[float, float]] = field(default_factory=list)
    note: str = ""


@dataclass(frozen=True)
class Bar:
    label: str
    style: str
    value: Interval
    figure: str
    remark: str = ""
    is_void: bool = False


@dataclass(frozen=True)
class Bars:
    """Rows on one scale, under headings. Each bar starts at `origin`."""

    title: str
    scale: Scale
    origin: float
    groups: dict[str, list[Bar]]
    note: str = ""


def left_out(shown: int, total: int, plural: str) -> str:
    return f"{shown:,} of {total:,} {plural} are shown. " if shown < total else ""
