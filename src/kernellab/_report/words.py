"""Figures and names as short text."""

import re

from kernellab._binaries.symbols import kernel_name as kernel_name
from kernellab._model.cases import case_text
from kernellab._model.run import Interval, Run

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Users' text cannot steer the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def figure(value: float) -> str:
    """Three or four significant digits, and no exponent."""
    return f"{value:,.{0 if value >= 1000 else 1 if value >= 100 else 2 if value >= 1 else 3}f}"


def duration(time_us: float | None) -> str:
    if time_us is None:
        return ""
    return f"{figure(time_us / 1e3)} ms" if time_us >= 10_000 else f"{figure(time_us)} µs"


def span(counts: list[int]) -> str:
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))


def size(nbytes: int) -> str:
    unit, shift = ("GiB", 30) if nbytes >> 30 else ("MiB", 20) if nbytes >> 20 else ("KiB", 10)
    return f"{nbytes / 2**shift:,.0f} {unit}" if nbytes else "0"


def ratio(interval: Interval) -> str:
    digits = 3 if interval.value < 10 else 1
    return f"{interval.value:.{digits}f}× [{interval.low:.{digits}f}, {interval.high:.{digits}f}]"


def rate(run: Run) -> str:
    """Operations where the case is bound by them, and otherwise bytes."""
    if run.limit:
        by_operations = run.limit.bound == "compute"
    else:
        by_operations = bool(run.flops and run.bytes and run.flops > 2 * run.bytes)
    if by_operations and run.tflops:
        value, unit = (run.tflops, "T") if run.tflops >= 0.1 else (run.tflops * 1e3, "G")
        return f"{figure(value)} {unit}FLOP/s"
    return f"{figure(run.gbs)} GB/s" if run.gbs else ""


def case_label(run: Run, *, with_dtype: bool = False) -> str:
    words = [case_text(run.case), run.dtype if with_dtype else None]
    words += [
        run.layout if run.layout != "contiguous" else None,
        "backward" if run.backward else None,
    ]
    return " ".join(word for word in words if word)
