"""Times and ratios as text. Every table and message takes them from here, so they read alike."""

from kernellab._model.run import Interval


def figure(value: float) -> str:
    """Three or four significant digits, and no exponent."""
    return f"{value:,.{0 if value >= 1000 else 1 if value >= 100 else 2 if value >= 1 else 3}f}"


def duration(time_us: float | None) -> str:
    if time_us is None:
        return ""
    return f"{figure(time_us / 1e3)} ms" if time_us >= 10_000 else f"{figure(time_us)} µs"


def _decimals(factor: float) -> int:
    return 3 if factor < 10 else 1


def times(factor: float) -> str:
    return f"{factor:.{_decimals(factor)}f}×"


def ratio(interval: Interval) -> str:
    digits = _decimals(interval.value)
    return f"{times(interval.value)} [{interval.low:.{digits}f}, {interval.high:.{digits}f}]"
