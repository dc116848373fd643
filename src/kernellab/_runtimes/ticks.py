"""The resolution of a GPU's events."""

import math
from collections.abc import Iterable

_FINEST_TICK_NS, _COARSEST_TICK_NS = 32, 1024


def tick_us(times_us: Iterable[float]) -> float:
    """The step in which these times come. It differs from GPU to GPU, and none states it."""
    step_ns = math.gcd(*(round(time_us * 1e3) for time_us in times_us))
    return min(max(step_ns, _FINEST_TICK_NS), _COARSEST_TICK_NS) / 1e3
