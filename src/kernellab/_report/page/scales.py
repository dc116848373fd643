"""Axes: from a value to its place along one, in percent, and the ticks to label."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")

_MOST_TICKS = 5


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    is_log: bool
    ticks: dict[float, str]

    def __call__(self, value: float) -> float:
        """What lies beyond an end is put at that end."""
        warp = math.log if self.is_log else float
        inside = warp(min(max(value, self.low), self.high)) - warp(self.low)
        return round(100 * inside / ((warp(self.high) - warp(self.low)) or 1), 2)


def evenly(items: Sequence[T], most: int) -> list[T]:
    """At most so many, with the first and the last among them."""
    if len(items) <= most:
        return list(items)
    return [items[-1 - round(at * (len(items) - 1) / max(most - 1, 1))] for at in range(most)][::-1]


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= value < 1e7 else f"{value:.3g}"


def from_zero(highest: float, label: Callable[[float], str] = number) -> Scale:
    ticks = _round_numbers(0, highest)
    return Scale(0, ticks[-1], False, {tick: label(tick) for tick in ticks})


def of_sizes(sizes: Sequence[int]) -> Scale:
    """`sizes` ascend. Ticks are sizes that were measured, far enough apart to read on a phone."""
    low, high = sizes[0], sizes[-1]
    middle = statistics.median(sizes)
    if is_log := low > 0 and middle < ((low * high) ** 0.5 + (low + high) / 2) / 2:
        margin = (high / low) ** 0.04
        bare = Scale(low / margin, high * margin, is_log, {})
    else:
        bare = Scale(low - (high - low) * 0.04, high + (high - low) * 0.04, is_log, {})
    ticks: dict[float, str] = {}
    taken_from = math.inf
    for size in reversed(sizes):
        half_width = 1.5 * len(label := _size(size)) + 1
        if bare(size) + half_width <= taken_from:
            ticks[size], taken_from = label, bare(size) - half_width
    return Scale(bare.low, bare.high, is_log, ticks)


def of_ratios(values: Sequence[float]) -> Scale:
    """Around 1, where twice as fast lies as far from it as half as fast."""
    low, high = min(*values, 0.98), max(*values, 1.02)
    margin = (high / low) ** 0.06
    low, high = low / margin, high * margin
    if high / low < 4:
        ticks = _round_numbers(low, high)
    else:
        step = math.ceil(math.log2(high / low) / _MOST_TICKS)
        powers = range(math.ceil(math.log2(low)), math.floor(math.log2(high)) + 1)
        ticks = [2.0**power for power in powers if power % step == 0]
    return Scale(low, high, True, {t: f"{number(t)}×" for t in ticks if low <= t <= high})


def of_decades(values: Sequence[float]) -> Scale:
    low, high = min(values) / 1.5, max(values) * 1.5
    decades = math.log10(high / low)
    step = math.ceil(decades / _MOST_TICKS)
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)), step)
    ticks = [times * 10.0**power for power in powers for times in ((1, 2, 5), (1,))[decades > 2]]
    return Scale(low, high, True, {tick: number(tick) for tick in ticks if low <= tick <= high})


def _round_numbers(low: float, high: float) -> list[float]:
    from matplotlib.ticker import MaxNLocator

    locator = MaxNLocator(_MOST_TICKS, steps=[1, 2, 5, 10])
    return [float(tick) for tick in locator.tick_values(low, high)]


def _size(size: int) -> str:
    for shift, suffix in ((30, "Gi"), (20, "Mi"), (10, "Ki")):
        if size >= 1 << 16 and size % (1 << shift) == 0:
            return f"{size >> shift}{suffix}"
    return str(size)
