"""Interquartile means, with intervals that stay valid however often they were looked at.

scipy.stats has both, and the tests hold these to it. Each release of scipy takes only a few
releases of numpy, so installing it could replace the user's.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from kernellab._model.run import Interval

ALPHA = 0.05
TICK_SHARE = 0.25
"""No interval is narrower than this part of the timer's tick."""

_TRIM = 0.25
_FEWEST_TO_TRIM = 8
_WIDEST_LOG = 20.0


def central(samples: Sequence[float] | np.ndarray) -> float:
    """The interquartile mean."""
    cut = int(_TRIM * len(samples))
    return float(np.sort(samples)[cut : len(samples) - cut].mean())


def alpha_at(look: int | None) -> float:
    """The risk that the `look`th interval may take, or all of it if the count was fixed.

    The shares 1/2, 1/6, 1/12... add up to 1, so all the intervals of a run hold at once, and
    so does the one that a stopping rule picks.
    """
    return ALPHA if look is None else ALPHA / (look * (look + 1))


def time_interval(
    samples: Sequence[float], *, look: int | None = None, resolution: float = 0.0
) -> Interval:
    value = central(samples)
    width = _log_half_width(np.log(samples), look, resolution / value)
    return Interval(value, value * math.exp(-width), value * math.exp(width))


def ratio_interval(
    above: Sequence[float],
    below: Sequence[float],
    *,
    look: int | None = None,
    resolution: float = 0.0,
) -> Interval:
    """The ratio within rounds, in which drift that both share cancels."""
    logs = np.log(above) - np.log(below)
    value = math.exp(central(logs))
    width = _log_half_width(logs, look, resolution / min(*above, *below))
    return Interval(value, value * math.exp(-width), value * math.exp(width))


def _log_half_width(logs: np.ndarray, look: int | None, tick: float) -> float:
    """The Tukey-McLaughlin interval; Student's where too few samples would be left."""
    count = len(logs)
    cut = int(_TRIM * count) if count >= _FEWEST_TO_TRIM else 0
    kept, ordered = count - 2 * cut, np.sort(logs)
    winsorised = ordered.clip(ordered[cut], ordered[-1 - cut])
    error = winsorised.std(ddof=1) / ((1 - 2 * _TRIM if cut else 1) * math.sqrt(count))
    width = float(critical_t(kept - 1, alpha_at(look)) * error)
    # Samples that all fall on one tick of the timer have no spread, yet are not exact.
    return min(max(width, TICK_SHARE * tick), _WIDEST_LOG)


@functools.cache
def critical_t(degrees: int, alpha: float) -> float:
    """What Student's |t| exceeds with probability `alpha`.

    It bisects the finite series of Abramowitz and Stegun, 26.7.3 and 26.7.4.
    """
    steps = np.arange(2 + degrees % 2, degrees - 1, 2)
    low, high = 0.0, math.pi / 2
    for _ in range(52):
        angle = (low + high) / 2
        sine, cosine = math.sin(angle), math.cos(angle)
        within = sine * (1 + float(np.cumprod((steps - 1) / steps * cosine**2).sum()))
        if degrees % 2:
            within = (angle + (degrees > 1) * cosine * within) * 2 / math.pi
        low, high = (angle, high) if within < 1 - alpha else (low, angle)
    return math.sqrt(degrees) * math.tan(high)
