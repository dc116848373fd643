"""A sweep as a picture: throughput against size, with intervals."""

from __future__ import annotations

import io
import itertools
import logging
import math
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernellab._files.outputs import MARK, PLOT, Output
from kernellab._report import words
from kernellab._report.curves import Curve, Role, axis_label, curves_of, size_of, unit_of
from kernellab._report.sweeps import Sweep

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FORMATS = ("svg", "png")
_LONGEST_LABEL = 90
_WIDE_RANGE = 32
# Users' names are not read as mathematics, and stay text in the SVG.
_SETTINGS: Any = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "kernellab"}
# Colours that colour-blind readers tell apart, and a marker and a kind of line besides.
_STYLES: dict[Role, list[tuple[str, str]]] = {
    "baseline": [("#000000", "x--"), ("#888888", "+--"), ("#444444", "1--")],
    "best single": [("#0072B2", "o-")],
    "other": [("#009E73", "s-"), ("#CC79A7", "D-"), ("#56B4E9", "v-"), ("#E69F00", "p-")],
    "best at each size": [("#D55E00", "^:")],
}


MAX_PLOTS = 200


def draw(sweep: Sweep, formats: Sequence[str] = FORMATS) -> dict[str, bytes]:
    """By the suffix of its file. Something in the sweep must have a time."""
    import matplotlib

    files = {suffix: io.BytesIO() for suffix in formats}
    with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = _figure(sweep)
        for suffix, file in files.items():
            figure.savefig(file, format=suffix, dpi=130, metadata={"Date": None, "Creator": MARK})
    return {suffix: file.getvalue() for suffix, file in files.items()}


def _figure(sweep: Sweep) -> Figure:
    from matplotlib.figure import Figure

    curves, sizes = curves_of(sweep), sorted({size_of(run, sweep) for run in sweep.runs})
    figure = Figure(figsize=(7.5, 4.2 + 0.2 * len(curves)), layout="constrained")
    axes = figure.add_subplot()
    styles = {role: itertools.cycle(own) for role, own in _STYLES.items()}
    handles = [_line(axes, curve, sizes, *next(styles[curve.role])) for curve in curves]
    if sizes[0] > 0 and sizes[-1] >= _WIDE_RANGE * sizes[0]:
        axes.set_xscale("log", base=2)
    if len(sizes) == 1:
        axes.set_xticks(sizes if sweep.axis else [])
    axes.xaxis.set_major_formatter("{x:,.0f}")
    timed = next(run for run in sweep.runs if run.time_us)
    method = ", ".join(filter(None, [timed.device, timed.timer, timed.cache]))
    axes.set_title("\n".join(map(_text, filter(None, [sweep.title, method]))), fontsize=11)
    axes.set(xlabel=_text(axis_label(sweep)), ylabel=unit_of(sweep))
    axes.set_ylim(0, 1.08 * max(p.value for curve in curves for p in curve.points.values()))
    axes.grid(alpha=0.3)
    labels = [f" {_text(curve.label)}" for curve in curves]  # One that starts with _ is hidden.
    figure.legend(handles, labels, loc="outside lower center", frameon=False)
    return figure


def _line(axes: Axes, curve: Curve, sizes: list[int], color: str, style: str) -> Any:
    """It has a gap where the curve has no point."""
    points = [curve.points.get(size) for size in sizes]
    values = [p.value if p else math.nan for p in points]
    below = [max(p.value - p.low, 0) if p else 0 for p in points]
    above = [max(p.high - p.value, 0) if p else 0 for p in points]
    return axes.errorbar(sizes, values, [below, above], fmt=style, color=color, fillstyle="none")


def _text(text: str) -> str:
    return words.printable(text).replace("\n", " ")[:_LONGEST_LABEL]


def plot_files(sweeps: list[Sweep], folder: Path) -> list[tuple[Output, Path, bytes]]:
    sweeps = [sweep for sweep in sweeps if any(run.time_us for run in sweep.runs)]
    if len(sweeps) > MAX_PLOTS:
        said = f"Only the first {MAX_PLOTS} of {len(sweeps):,} plots are written."
        logging.getLogger("kernellab").warning(said)
    files, taken = [], set[str]()
    for sweep in sweeps[:MAX_PLOTS]:
        first = re.sub(r"[^A-Za-z0-9_-]+", "_", sweep.name).strip("_-")[:120] or "plot"
        stems = itertools.chain([first], (f"{first}_{n}" for n in itertools.count(2)))
        stem = next(stem for stem in stems if stem.lower() not in taken)
        taken.add(stem.lower())
        files += [(PLOT, folder / f"{stem}.{form}", image) for form, image in draw(sweep).items()]
    return files
