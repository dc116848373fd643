"""A result as CSV: one row for each run."""

import csv
import io
from collections.abc import Sequence
from typing import get_args

from kernellab._model.run import Interval, Property, Run, config_text


def _text(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, str) and (
        value.lstrip()[:1] in tuple("=+-@") or value[:1] in ("\t", "\r")
    ):
        return f"'{value}"
    return value


def _interval(name: str, interval: Interval | None) -> dict[str, float | None]:
    ends = (interval.value, interval.low, interval.high) if interval else (None, None, None)
    return dict(zip((name, f"{name}_low", f"{name}_high"), ends, strict=True))


def _figures(run: Run) -> dict[str, object]:
    return {
        "dtype": run.dtype,
        "layout": run.layout,
        "backward": run.backward,
        "impl": run.impl,
        "config": config_text(run.config),
        "verdict": run.verdict,
        "interpreted": run.interpreted,
        **_interval("time_us", run.time_us),
        "span_us": run.span_us,
        "wall_us": run.wall_us,
        "tflops": run.tflops,
        "gbs": run.gbs,
        "baseline": run.baseline,
        **_interval("speedup", run.speedup),
        "reading": run.reading,
        "bound": run.limit and run.limit.bound,
        "limit_share": run.limit and run.limit.share,
        "peak_bytes": run.peak_bytes,
        "joules": run.joules,
        "rounds": len(run.samples_us),
        "device": run.device,
        "timer": run.timer,
        "cache": run.cache,
        "reason": run.reason,
        "warnings": " ".join(run.warnings),
        "suite_verdict": run.suite_verdict,
        "error_ratio": run.error_ratio,
        **{name: run.properties.get(name) for name in get_args(Property)},
    }


def as_csv(runs: Sequence[Run]) -> str:
    axes = list(dict.fromkeys(name for run in runs for name in run.case))
    fixed = ["problem", *_figures(Run(problem="", case={}, impl="", verdict="right"))]
    file = io.StringIO()
    writer = csv.writer(file)
    headers = [f"case_{axis}" if axis in fixed else axis for axis in axes]
    writer.writerow(map(_text, [fixed[0], *headers, *fixed[1:]]))
    for run in runs:
        writer.writerow(
            map(_text, [run.problem, *map(run.case.get, axes), *_figures(run).values()])
        )
    return file.getvalue()
