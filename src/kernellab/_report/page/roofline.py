"""The roofline: each run under the limits that were measured on its GPU."""

from collections import defaultdict
from statistics import median

from kernellab._report import words
from kernellab._report.curves import rate_of
from kernellab._report.page import scales
from kernellab._report.page.marks import Chart, Line, Point, Styles, left_out
from kernellab._report.page.speeds import MOST_SIZES, by_case, shown_runs
from kernellab._report.standings import Ranking


def roofline(ranking: Ranking, title: str, styles: Styles) -> Chart | None:
    runs, note = shown_runs(ranking)
    runs = [run for run in runs if run.limit and run.limit.bandwidth_gbs > 0]
    cases = list(by_case(ranking, runs).values())
    points: dict[str, list[Point]] = defaultdict(list)
    for run in (run for own in scales.evenly(cases, MOST_SIZES) for run in own):
        if run.limit and run.flops and run.bytes and min(run.flops, run.bytes) > 0:
            share = f"{run.limit.share:.0%} of the {run.limit.bound} limit"
            hint = f"{run.impl} at {words.case_label(run)}: {words.rate(run)}, {share}"
            points[run.impl].append(Point(run.flops / run.bytes, rate_of(run, "TFLOP/s"), hint))
    if not points:
        return None
    # A worker that replaces another measures the limits again.
    limits = [run.limit for run in runs if run.limit]
    slope = median(limit.bandwidth_gbs for limit in limits) / 1e3
    peaks = [limit.matrix_tflops for limit in limits if limit.matrix_tflops]
    peak = median(peaks) if peaks else None
    every = [point for own in points.values() for point in own]
    ridge = [peak / slope] if peak else []
    x = scales.of_decades([*(p.x for p in every), *(at * by for at in ridge for by in (0.5, 2))])
    roof = [(at, min(at * slope, peak or at * slope)) for at in (x.low, *ridge, x.high)]
    y = scales.of_decades([*(p.y.value for p in every), *(height for _, height in roof)])
    looks = styles.looks(ranking, runs)
    lines = [Line(*looks[impl], [[p] for p in own]) for impl, own in points.items()]
    flat = f", and levels off at the vendor's matmul, {peak:,.0f} TFLOP/s" if peak else ""
    note += left_out(min(len(cases), MOST_SIZES), len(cases), "cases")
    note += f"The roof rises with a copy's {slope * 1e3:,.0f} GB/s{flat}."
    return Chart(title, "FLOP for each byte", "TFLOP/s", x, y, lines, roof, note)
