"""Which configurations of a large space to try: a random sample, then the leaders' neighbours."""

import itertools
import random
from collections.abc import Collection, Sequence

import numpy as np

from kernellab._model.problem import Config

_STEPS = 4


def batch_sizes(space: int, trials: int) -> list[int]:
    """Half of the trials go to the sample, and the rest to a few steps from there."""
    if space <= trials:
        return [space]
    rest = trials // 2
    return [trials - rest, *filter(None, ((rest + step) // _STEPS for step in range(_STEPS)))]


class Search:
    """Configurations are known by their places in the space."""

    def __init__(self, space: Sequence[Config], seed: int) -> None:
        names = dict.fromkeys(name for config in space for name in config)
        self._axes = [_axis([config.get(name) for config in space]) for name in names]
        # The first is what the function does untuned, so a search never ends behind that.
        self._order = [0, *random.Random(seed).sample(range(1, len(space)), len(space) - 1)]

    def batch(self, size: int, tried: Collection[int], leaders: Sequence[int]) -> list[int]:
        """Each leader in turn adds its nearest. With no leader, the sample goes on."""
        untried = [place for place in self._order if place not in tried]
        queues = [self._by_distance(untried, leader) for leader in dict.fromkeys(leaders)]
        in_turn = itertools.chain.from_iterable(zip(*queues, strict=True)) if queues else untried
        return list(dict.fromkeys(in_turn))[:size]

    def _by_distance(self, places: list[int], origin: int) -> list[int]:
        distances = np.zeros(len(self._order))
        for ranks, is_ordered in self._axes:
            distances += abs(ranks - ranks[origin]) if is_ordered else ranks != ranks[origin]
        return sorted(places, key=distances.tolist().__getitem__)


def _axis(values: list[object]) -> tuple[np.ndarray, bool]:
    """Each value's rank, and whether ranks are ordered. 64 is one step from 128, as 3 is from 4."""
    numbers = [value for value in values if isinstance(value, int | float)]
    is_ordered = len(numbers) == len(values)
    keys: Sequence[object] = numbers if is_ordered else [repr(value) for value in values]
    distinct: Sequence[object] = sorted(set(numbers)) if is_ordered else list(dict.fromkeys(keys))
    rank = {key: place for place, key in enumerate(distinct)}
    return np.array([rank[key] for key in keys]), is_ordered
