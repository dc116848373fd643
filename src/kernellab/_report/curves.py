"""What a plot shows: a result's sweeps, and the curves of each."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from kernellab._model.run import Interval, Run
from kernellab._report.standings import subject_of
from kernellab._report.sweeps import Sweep, is_baseline, sweeps_along_axes

MOST_SHOWN_SINGLY = 5

Role = Literal["baseline", "best single", "other", "best at each size"]


@dataclass(frozen=True)
class Curve:
    """It has no point where nothing was timed."""

    label: str
    role: Role
    points: dict[int, Interval]


def sweeps_of(runs: list[Run], environment: Mapping[str, str | None]) -> list[Sweep]:
    """Times of two GPUs, timers or states of the cache are never on one plot."""
    groups: dict[tuple[str, object], list[Run]] = defaultdict(list)
    for run in runs:
        if run.time_us:
            groups[subject_of(run), (run.device, run.timer, run.cache)].append(run)
    return [s for (name, _), own in groups.items() for s in sweeps_along_axes(name, name, own)]


def unit_of(sweep: Sweep) -> str:
    timed = [run for run in sweep.runs if run.time_us]
    if all(run.flops for run in timed):
        return "TFLOP/s"
    return "GB/s" if all(run.bytes for run in timed) else "calls/s"


def size_of(run: Run, sweep: Sweep) -> int:
    return int(run.case.get(sweep.axis, 0))


def axis_label(sweep: Sweep) -> str:
    cases = [run.case for run in sweep.runs]
    return " = ".join(a for a in cases[0] if all(c.get(a) == c.get(sweep.axis) for c in cases))


def curves_of(sweep: Sweep) -> list[Curve]:
    """The baselines, the best single implementation, and the best at each size.

    Where there are few implementations, the others are shown too.
    """
    unit = unit_of(sweep)
    rates: dict[str, dict[int, Interval]] = defaultdict(dict)
    rivals: dict[int, list[Run]] = defaultdict(list)
    baselines = {run.impl for run in sweep.runs if is_baseline(run)}
    for run in sweep.runs:
        if run.time_us:
            rates[run.impl][size_of(run, sweep)] = rate_of(run, unit)
            if run.impl not in baselines:
                rivals[size_of(run, sweep)].append(run)
    curves = [Curve(name, "baseline", rates[name]) for name in rates if name in baselines]
    names = [name for name in rates if name not in baselines]
    if len(names) < 2:
        return [*curves, *(Curve(name, "best single", rates[name]) for name in names)]
    # It must first run the most sizes, and then have the highest geometric mean.
    single = max(
        names, key=lambda n: (len(rates[n]), sum(math.log(r.value) for r in rates[n].values()))
    )
    others = [name for name in names if name != single and len(names) <= MOST_SHOWN_SINGLY]
    # The one that was picked and then measured again stands, even if another now reads higher.
    best = {
        size: rate_of(max(runs, key=lambda run: (run.best, rate_of(run, unit).value)), unit)
        for size, runs in rivals.items()
    }
    return [
        *curves,
        Curve(f"best single: {single}", "best single", rates[single]),
        *(Curve(name, "other", rates[name]) for name in others),
        Curve("best at each size", "best at each size", best),
    ]


def rate_of(run: Run, unit: str) -> Interval:
    assert run.time_us
    work = {"TFLOP/s": (run.flops or 0) / 1e6, "GB/s": (run.bytes or 0) / 1e3}.get(unit, 1e6)
    return Interval(work / run.time_us.value, work / run.time_us.high, work / run.time_us.low)
