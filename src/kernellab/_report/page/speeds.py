"""The figures of speed: the standings, throughput and speed-ups. Each is bounded in size."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from kernellab._model.run import Interval, Run
from kernellab._report import words
from kernellab._report.curves import axis_label, rate_of, size_of, unit_of
from kernellab._report.page import scales
from kernellab._report.page.marks import Bar, Bars, Chart, Line, Look, Point, Styles, left_out
from kernellab._report.standings import Ranking, Standing
from kernellab._report.sweeps import Sweep, is_baseline, sweeps_along_axes
from kernellab._report.words import times

MOST_IMPLS = 6
MOST_SIZES = 48
MOST_SWEEPS = 4
MOST_LONE_CASES = 12
MOST_STANDINGS = 10
MOST_COMPARISONS = 300

Figure = Chart | Bars


def standings(ranking: Ranking, styles: Styles) -> Bars | None:
    shown = ranking.standings[:MOST_STANDINGS]
    if not shown:
        return None
    bars = [_standing(standing, styles) for standing in shown]
    base = Bar(str(ranking.baseline), "base", Interval(1, 1, 1), "1×", "the baseline")
    bars.insert(sum(not s.failures and s.speedup.value > 1 for s in shown), base)
    scale = scales.Scale(0, _highest([bar.value for bar in bars]), False, {})
    note = left_out(len(shown), len(ranking.standings), "implementations")
    return Bars("", scale, 0, {"": bars}, note)


def _standing(standing: Standing, styles: Styles) -> Bar:
    remark = "not ranked, since it fails elsewhere" if standing.failures else standing.tally
    style, mean = styles.of(standing.impl), standing.speedup
    return Bar(standing.impl, style, mean, times(mean.value), remark, standing.failures > 0)


def leaders(rankings: Sequence[Ranking]) -> Bars | None:
    """One row for each of many problems, the greatest speed-up first."""
    led = [(ranking, ranking.leader) for ranking in rankings if ranking.leader]
    led.sort(key=lambda pair: -pair[1].speedup.value)
    bars = [
        Bar(r.title, "0", s.speedup, times(s.speedup.value), f"{s.impl}, {s.reading}")
        for r, s in scales.evenly(led, MOST_COMPARISONS)
    ]
    if not bars:
        return None
    note = "Each problem's best, against its baseline. "
    note += left_out(len(bars), len(rankings), "comparisons")
    return Bars("", scales.of_ratios([bar.value.value for bar in bars]), 1, {"": bars}, note)


def shown_runs(ranking: Ranking) -> tuple[list[Run], str]:
    """Those of the baseline and the first in the standings, and what to say of the rest."""
    base = [run.impl for run in ranking.runs if is_baseline(run)][:1]
    ranked = [standing.impl for standing in ranking.standings]
    impls = list(dict.fromkeys([*base, *ranked, *(run.impl for run in ranking.runs)]))
    kept = impls[: len(base) + MOST_IMPLS]
    runs = sorted((r for r in ranking.runs if r.impl in kept), key=lambda r: kept.index(r.impl))
    return runs, left_out(len(kept), len(impls), "implementations")


def by_case(ranking: Ranking, runs: Sequence[Run]) -> dict[str, list[Run]]:
    """In the order in which the cases ran."""
    groups: dict[str, list[Run]] = {words.case_label(run): [] for run in ranking.runs}
    for run in runs:
        groups[words.case_label(run)].append(run)
    return {case: own for case, own in groups.items() if own}


def speeds(ranking: Ranking, title: str, styles: Styles) -> tuple[list[Figure], list[Figure]]:
    """Throughput and speed-ups: as lines along a sweep, and as bars for cases that are in none."""
    runs, note = shown_runs(ranking)
    sweeps = sweeps_along_axes(title, title, runs)
    long = [s for s in sweeps if len({size_of(run, s) for run in s.runs}) > 1]
    in_long = {id(run) for sweep in long for run in sweep.runs}
    lone = by_case(ranking, [run for run in runs if id(run) not in in_long])
    by_memory = all(run.bytes and run.limit and run.limit.bound == "memory" for run in runs)
    unit = "GB/s" if by_memory else unit_of(Sweep("", "", "", runs))
    looks = styles.looks(ranking, runs)
    rates: list[Figure] = []
    ratios: list[Figure] = []
    against = f"speed-up over {ranking.baseline}"
    for sweep in scales.evenly(long, MOST_SWEEPS):
        said = note + left_out(min(len(long), MOST_SWEEPS), len(long), "sweeps")
        rates += _chart(sweep, unit, lambda run: rate_of(run, unit), looks, said, is_ratio=False)
        ratios += _chart(sweep, against, _speedup, looks, said, is_ratio=True)
    cases = dict(scales.evenly(list(lone.items()), MOST_LONE_CASES))
    said = note + left_out(len(cases), len(lone), "cases")
    rates += _bars(f"{title}, {unit}", cases, lambda run: rate_of(run, unit), looks, said, False)
    ratios += _bars(f"{title}, {against}", cases, _speedup, looks, said, True)
    return rates, ratios


def _speedup(run: Run) -> Interval | None:
    return None if is_baseline(run) else run.speedup


def _chart(
    sweep: Sweep,
    y_label: str,
    measure: Callable[[Run], Interval | None],
    looks: Mapping[str, Look],
    note: str,
    is_ratio: bool,
) -> list[Figure]:
    every_size = sorted({size_of(run, sweep) for run in sweep.runs})
    sizes = dict.fromkeys(scales.evenly(every_size, MOST_SIZES))
    points: dict[str, dict[int, Point]] = defaultdict(dict)
    for run in sweep.runs:
        if (size := size_of(run, sweep)) in sizes and (value := measure(run)):
            ends = f"{words.figure(value.low)} to {words.figure(value.high)}"
            hint = f"{run.impl} at {size}: {words.figure(value.value)} ({ends})"
            points[run.impl][size] = Point(size, value, hint)
    lines = []
    for impl, own in points.items():
        stretches = itertools.groupby(sizes, own.__contains__)
        joined = [[own[size] for size in stretch] for has, stretch in stretches if has]
        lines.append(Line(*looks[impl], joined))
    if not lines:
        return []
    values = [point.y for own in points.values() for point in own.values()]
    x, y = scales.of_sizes(list(sizes)), _scale(values, is_ratio)
    guide = [(x.low, 1.0), (x.high, 1.0)] if is_ratio else []
    note += left_out(len(sizes), len(every_size), "sizes")
    return [Chart(sweep.title, axis_label(sweep), y_label, x, y, lines, guide, note)]


def _bars(
    title: str,
    cases: Mapping[str, list[Run]],
    measure: Callable[[Run], Interval | None],
    looks: Mapping[str, Look],
    note: str,
    is_ratio: bool,
) -> list[Figure]:
    groups: dict[str, list[Bar]] = defaultdict(list)
    for case, runs in cases.items():
        for run in runs:
            if run.time_us and (value := measure(run)):
                figure = times(value.value) if is_ratio else words.figure(value.value)
                remark = (run.reading or "") if is_ratio else words.duration(run.time_us.value)
                groups[case].append(Bar(*looks[run.impl], value, figure, remark))
    values = [bar.value for bars in groups.values() for bar in bars]
    return [Bars(title, _scale(values, is_ratio), is_ratio, groups, note)] if values else []


def _highest(values: Sequence[Interval]) -> float:
    """One very wide interval runs off the chart, rather than flattening all the rest."""
    return max(min(v.high, 1.5 * v.value) for v in values)


def _scale(values: Sequence[Interval], is_ratio: bool) -> scales.Scale:
    if is_ratio:
        return scales.of_ratios([_highest(values), *(max(v.low, v.value / 1.5) for v in values)])
    return scales.from_zero(_highest(values))
