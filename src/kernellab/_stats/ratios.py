"""What a ratio says, and ratios of ratios."""

import math
from collections.abc import Sequence
from statistics import geometric_mean

from kernellab._model.run import Interval, Reading


def read(speedup: Interval, band: float) -> Reading:
    """A reading needs the whole interval on one side of the band, or inside it."""
    if speedup.low > 1 + band:
        return "faster"
    if speedup.high < 1 / (1 + band):
        return "slower"
    if speedup.low >= 1 / (1 + band) and speedup.high <= 1 + band:
        return "same"
    return "unclear"


def quotient(above: Interval, below: Interval) -> Interval:
    """The ratio of two independent estimates, whose errors add in quadrature."""
    value = above.value / below.value
    down = math.hypot(math.log(above.value / above.low), math.log(below.high / below.value))
    up = math.hypot(math.log(above.high / above.value), math.log(below.value / below.low))
    return Interval(value, value * math.exp(-down), value * math.exp(up))


def mean_of(ratios: Sequence[Interval]) -> Interval:
    """The geometric mean. Its ends are the means of theirs, which holds even if all err one way."""
    ends = [(ratio.value, ratio.low, ratio.high) for ratio in ratios]
    return Interval(*map(geometric_mean, zip(*ends, strict=True)))
