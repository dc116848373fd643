"""When to stop sampling."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from kernellab._model.options import MAX_ROUNDS, Options
from kernellab._model.run import Interval
from kernellab._stats.ratios import read

FIRST_LOOK = 10
_FEWEST_ROUNDS = 5
_WIDTH_AT_THE_BANDS_EDGE = 0.25
_FEWEST_PERIODS, _MOST_PERIODS, _STEADY_PERIODS = 5, 16, 3
_STEADY_WITHIN = 0.005


class Rule(Protocol):
    def looks(self) -> Iterator[tuple[int | None, int]]:
        """Each look's number, None if there is just one, and the rounds that precede it."""

    def is_spent(self, rounds: int, seconds_each: float) -> bool: ...

    def is_met(self, estimate: Interval, *, is_ratio: bool) -> bool: ...


@dataclass(frozen=True)
class UntilPrecise:
    """Stops once the interval is within `width` of the estimate, or the time is spent.

    A ratio that is still unclear is sampled further, until the truth must lie at the very edge of
    the band: its interval is narrow, or is nearly so and has the edge near its middle.
    """

    width: float = 0.01
    band: float = 0.01
    budget_s: float = 1.0

    def looks(self) -> Iterator[tuple[int | None, int]]:
        look, rounds = 1, FIRST_LOOK
        while rounds <= MAX_ROUNDS:
            yield look, rounds
            look, rounds = look + 1, 2 * rounds

    def is_spent(self, rounds: int, seconds_each: float) -> bool:
        return rounds >= _FEWEST_ROUNDS and seconds_each >= self.budget_s

    def is_met(self, estimate: Interval, *, is_ratio: bool) -> bool:
        if not is_ratio or read(estimate, self.band) != "unclear":
            return estimate.relative_width <= self.width
        narrowest = self.width * _WIDTH_AT_THE_BANDS_EDGE
        from_edge = abs(abs(math.log(estimate.value)) - math.log1p(self.band))
        return estimate.relative_width <= narrowest * (2 if from_edge <= narrowest else 1)


@dataclass(frozen=True)
class FixedRounds:
    count: int

    def looks(self) -> Iterator[tuple[int | None, int]]:
        yield None, self.count

    def is_spent(self, rounds: int, seconds_each: float) -> bool:
        return False

    def is_met(self, estimate: Interval, *, is_ratio: bool) -> bool:
        return True


def has_settled(rates: Sequence[float]) -> bool:
    """Whether a GPU has found its clock, by the calls that it made in each period of load."""
    if len(rates) < _FEWEST_PERIODS:
        return False
    last = rates[-_STEADY_PERIODS:]
    return len(rates) >= _MOST_PERIODS or max(last) <= min(last) * (1 + _STEADY_WITHIN)


def rule_of(options: Options) -> Rule:
    if options.rounds is not None:
        return FixedRounds(options.rounds)
    return UntilPrecise(options.precision, options.band, options.budget)
