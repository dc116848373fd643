"""Each kernel's samples in the order in which they were taken, so that drift and outliers show."""

from dataclasses import dataclass

from kernellab._model.run import Interval, Run
from kernellab._report import words
from kernellab._report.page import scales
from kernellab._report.page.marks import Look, Styles, left_out
from kernellab._report.page.speeds import by_case, shown_runs
from kernellab._report.standings import Ranking, counted

MOST_CASES = 6
MOST_DOTS = 120
_LEAST_SPREAD = 0.02


@dataclass(frozen=True)
class Trace:
    """`dots` and `band` are in percent, from the left and from the bottom."""

    impl: str
    style: str
    time: str
    remark: str
    dots: list[tuple[float, float]]
    band: tuple[float, float]


@dataclass(frozen=True)
class Samples:
    title: str
    cases: dict[str, list[Trace]]
    note: str


def samples(ranking: Ranking, title: str, styles: Styles) -> Samples | None:
    runs, note = shown_runs(ranking)
    looks = styles.looks(ranking, runs)
    cases = list(by_case(ranking, [run for run in runs if run.samples_us]).items())
    shown = {
        case: [_trace(r, r.time_us, looks[r.impl]) for r in own if r.time_us]
        for case, own in scales.evenly(cases, MOST_CASES)
    }
    return (
        Samples(title, shown, note + left_out(len(shown), len(cases), "cases")) if shown else None
    )


def _trace(run: Run, time_us: Interval, look: Look) -> Trace:
    values = run.samples_us
    low, high, spread = min(values), max(values), _LEAST_SPREAD * time_us.value
    y = scales.Scale(min(low, time_us.value - spread), max(high, time_us.value + spread), False, {})
    kept = _extremes(values)
    dots = [(round(100 * (at + 0.5) / len(values), 1), y(values[at])) for at in kept]
    remark = f"{counted(len(values), 'round')}, {words.duration(low)} to {words.duration(high)}"
    remark += f"; {len(kept)} drawn" * (len(kept) < len(values))
    time = f"{words.duration(time_us.value)} ± {time_us.relative_width:.1%}"
    return Trace(*look, time, remark, dots, (y(time_us.low), y(time_us.high)))


def _extremes(values: list[float]) -> list[int]:
    """Of too many, the lowest and the highest of each stretch, so that no outlier is hidden."""
    if len(values) <= MOST_DOTS:
        return list(range(len(values)))
    step = -(-2 * len(values) // MOST_DOTS)
    stretches = [range(at, min(at + step, len(values))) for at in range(0, len(values), step)]
    return sorted({pick(own, key=values.__getitem__) for own in stretches for pick in (min, max)})
