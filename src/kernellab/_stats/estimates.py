"""Interquartile means, with intervals that stay valid however often they were looked at."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats

from kernellab._model.run import Interval

ALPHA = 0.05
_TRIM = 0.25
_FEWEST_TO_TRIM = 8
_WIDEST_LOG = 20.0


def central(samples: Sequence[float]) -> float:
    """The interquartile mean."""
    return float(stats.trim_mean(samples, _TRIM))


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
    value = math.exp(stats.trim_mean(logs, _TRIM))
    width = _log_half_width(logs, look, resolution / min(*above, *below))
    return Interval(value, value * math.exp(-width), value * math.exp(width))


def _log_half_width(logs: np.ndarray, look: int | None, tick: float) -> float:
    """The Tukey-McLaughlin interval; Student's where too few samples would be left."""
    trim = _TRIM if len(logs) >= _FEWEST_TO_TRIM else 1e-9  # scipy fails on exactly 0.
    low, high = stats.mstats.trimmed_mean_ci(logs, (trim, trim), alpha=alpha_at(look))
    # Samples that all fall on one tick of the timer have no spread, yet are not exact.
    return min(max(float(high - low) / 2, tick / 4), _WIDEST_LOG)
