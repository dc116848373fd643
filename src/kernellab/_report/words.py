"""Figures and names as short text."""

import re
from collections.abc import Sequence

from kernellab._binaries.symbols import kernel_name as kernel_name
from kernellab._model.cases import case_text
from kernellab._model.figures import duration as duration
from kernellab._model.figures import figure as figure
from kernellab._model.figures import ratio as ratio
from kernellab._model.figures import times as times
from kernellab._model.run import FAILURES, Property, Run

IN_RANGE_ONLY = " (IN RANGE ONLY)"
_TIMERS = {"cupti": "device time by CUPTI", "events": "CUDA events", "wall": "wall clock"}
_TIMERS |= {"opencl": "kernel time by OpenCL events", "vulkan": "dispatch time by timestamps"}
_TIMERS |= {"torch-events": "torch's events"}
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Users' text cannot steer the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def timer(name: str) -> str:
    return _TIMERS.get(name, name)


def span(counts: list[int]) -> str:
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))


def size(nbytes: int) -> str:
    unit, shift = ("GiB", 30) if nbytes >> 30 else ("MiB", 20) if nbytes >> 20 else ("KiB", 10)
    return f"{nbytes / 2**shift:,.0f} {unit}" if nbytes else "0"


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


def failing(run: Run) -> list[Property]:
    return [name for name, holding in run.properties.items() if holding == "fails"]


def overall(runs: Sequence[Run]) -> str:
    """The verdict that stands for several runs: the worst of those that ran."""
    found = {run.verdict for run in runs}
    order = (*FAILURES, "right", "unchecked", "compiled", "unsupported")
    return next(verdict for verdict in order if verdict in found)


def verdict(*runs: Run) -> str:
    """With all that qualifies it."""
    word = overall(runs)
    own = [run for run in runs if run.verdict == word]
    names = dict.fromkeys(name for run in own for name in failing(run))
    return (
        word
        + " (interpreted)" * any(run.interpreted for run in own)
        + IN_RANGE_ONLY * any(run.in_range_only for run in own)
        + (f", but: {', '.join(names)}" if names else "")
    )


def case_label(run: Run, *, with_dtype: bool = False) -> str:
    words = [case_text(run.case), run.dtype if with_dtype else None]
    words += [
        run.layout if run.layout != "contiguous" else None,
        "backward" if run.backward else None,
    ]
    return " ".join(word for word in words if word)
