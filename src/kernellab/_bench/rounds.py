"""The one timing loop: shuffled rounds, in which each implementation is sampled once."""

import math
import random
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from kernellab._bench.stopping import Rule
from kernellab._model.run import Interval
from kernellab._runtimes.protocols import Timed
from kernellab._stats.estimates import TICK_SHARE, central, ratio_interval, time_interval

Key = TypeVar("Key", bound=Hashable)

_HOPELESS = 1.5
_ROUNDS_TO_BE_HOPELESS = 3


@dataclass
class Series(Generic[Key]):
    """The samples of each implementation. Those at the same position are from the same round."""

    resolution_us: float
    samples: dict[Key, list[Timed]] = field(default_factory=dict)
    look: int | None = None

    def times_us(self, key: Key) -> list[float]:
        return [max(sample.busy_us, self.resolution_us) for sample in self.samples[key]]

    def time(self, key: Key) -> Interval:
        return time_interval(self.times_us(key), look=self.look, resolution=self.resolution_us)

    def speedup(self, key: Key, over: Key) -> Interval:
        pairs = zip(self.times_us(over), self.times_us(key), strict=False)
        above, below = zip(*pairs, strict=True)
        return ratio_interval(above, below, look=self.look, resolution=self.resolution_us)

    def is_at_resolution(self, estimate: Interval, *keys: Key) -> bool:
        """Whether the timer's tick is all that limits it, so that more rounds would not help."""
        shortest_us = min(min(self.times_us(key)) for key in keys)
        floor = TICK_SHARE * self.resolution_us / shortest_us
        return math.log(estimate.high / estimate.value) <= floor * (1 + 1e-9)

    def fastest(self, keys: Sequence[Key]) -> Key:
        return min(keys, key=lambda key: central(self.times_us(key)))


@dataclass
class Rounds(Generic[Key]):
    """`sample` takes an implementation and the number of the round."""

    sample: Callable[[Key, int], Timed]
    resolution_us: float
    rule: Rule
    shuffler: random.Random = field(default_factory=random.Random)
    at_look: Callable[[], None] = lambda: None
    clock: Callable[[], float] = time.perf_counter

    def warm_up(self, keys: Sequence[Key], count: int) -> None:
        for turn in range(count):
            self._round(keys, turn)

    def measure(self, keys: Sequence[Key], baseline: Key | None) -> Series[Key]:
        """Samples until each speed-up over the baseline, or else each time, is precise enough."""
        others = [key for key in keys if key != baseline]

        def unsettled(series: Series[Key], running: list[Key]) -> list[Key]:
            if baseline is None or not others:
                met = (self._is_settled(series, series.time(key), key) for key in keys)
            else:
                met = (
                    self._is_settled(series, series.speedup(key, baseline), key, baseline)
                    for key in others
                )
            return [] if all(met) else running

        return self._run(keys, unsettled, drop_hopeless=False)[0]

    def race(self, keys: Sequence[Key]) -> tuple[Key, Series[Key]]:
        """Finds the fastest, and drops each of the others once it is known to be slower.

        The winner's samples were chosen for being low, so they are no measure of it.
        """

        def unsettled(series: Series[Key], running: list[Key]) -> list[Key]:
            leader = series.fastest(running)
            ratios = {key: series.speedup(key, leader) for key in running if key != leader}
            rivals = [key for key, ratio in ratios.items() if ratio.high >= 1]
            if all(self._is_settled(series, ratios[key], key, leader) for key in rivals):
                return []
            return [leader, *rivals]

        series, finalists = self._run(keys, unsettled, drop_hopeless=True)
        return series.fastest(finalists), series

    def _is_settled(self, series: Series[Key], estimate: Interval, *keys: Key) -> bool:
        """The estimate is the time of one implementation, or the ratio of two."""
        is_met = self.rule.is_met(estimate, is_ratio=len(keys) > 1)
        return is_met or series.is_at_resolution(estimate, *keys)

    def _run(
        self,
        keys: Sequence[Key],
        unsettled: Callable[[Series[Key], list[Key]], list[Key]],
        drop_hopeless: bool,
    ) -> tuple[Series[Key], list[Key]]:
        series = Series(self.resolution_us, {key: [] for key in keys})
        running, done, start = list(keys), 0, self.clock()
        for series.look, rounds in self.rule.looks():
            spent = False
            while done < rounds and not spent:
                for key, sample in self._round(running, done).items():
                    series.samples[key].append(sample)
                done += 1
                if drop_hopeless and done == _ROUNDS_TO_BE_HOPELESS:
                    bar = _HOPELESS * min(max(series.times_us(key)) for key in running)
                    running = [key for key in running if min(series.times_us(key)) <= bar]
                spent = self.rule.is_spent(done, (self.clock() - start) / len(keys))
            self.at_look()
            if spent or not (rest := unsettled(series, running)):
                break
            running = rest
        return series, running

    def _round(self, keys: Sequence[Key], turn: int) -> dict[Key, Timed]:
        order = self.shuffler.sample(keys, len(keys))
        return {key: self.sample(key, turn) for key in order}
