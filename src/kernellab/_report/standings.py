"""Who wins and by how much: runs that may be ranked together, summed up over their cases."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from kernellab._model.run import FAILURES, Interval, Reading, Run, config_text
from kernellab._report import words
from kernellab._report.sweeps import is_baseline
from kernellab._report.words import times
from kernellab._stats.ratios import mean_of, read


@dataclass(frozen=True)
class Standing:
    """
    Attributes:
        speedup: The geometric mean over its cases. Its interval is made of the means of the
            ends, which holds even if the cases' errors all point one way.
        failures: How many of its runs of this problem failed. With any, it cannot win.
    """

    impl: str
    runs: list[Run]
    speedup: Interval
    failures: int

    @property
    def reading(self) -> Reading:
        return read(self.speedup, max(run.band or 0 for run in self.runs))

    @property
    def tally(self) -> str:
        counts = Counter(run.reading or "unclear" for run in self.runs)
        if len(counts) == 1:
            return f"{next(iter(counts))} at {counted(len(self.runs), 'case')}"
        return ", ".join(f"{reading} at {count:,}" for reading, count in counts.most_common())


@dataclass(frozen=True)
class Ranking:
    """The timed runs of one problem, type and layout, by one GPU, timer, cache and baseline.

    In `standings`, those that never failed come first, then those that ran the most cases, and
    then the fastest. So leaving out the hard cases wins nothing.
    """

    runs: list[Run]
    standings: list[Standing]
    baseline_fails: bool

    @property
    def title(self) -> str:
        return subject_of(self.runs[0])

    @property
    def baseline(self) -> str | None:
        return self.runs[0].baseline

    @property
    def leader(self) -> Standing | None:
        return next((s for s in self.standings if not s.failures), None)

    @property
    def answer(self) -> str:
        leader, baseline = self.leader, self.baseline
        if not baseline:
            return "No baseline was timed alongside, so nothing is ranked"
        if not leader:
            return f"Nothing that is right throughout was timed against {baseline}"
        impl, factor, reading = leader.impl, times(leader.speedup.value), leader.reading
        # One that ran fewer cases may be faster at those, and then the words claim less.
        is_top = all(s.speedup.value <= leader.speedup.value or s.failures for s in self.standings)
        claim = f"{factor} as fast as {baseline}"
        if reading == "faster" and (rivals := self._rivals(leader)):
            return f"{impl} is {claim}, and too close to {rivals[0].impl} to rank"
        if reading == "faster" and is_top:
            return f"{impl} wins: {claim}"
        if reading == "slower" and is_top and not self.baseline_fails:
            return f"{baseline} wins: {impl} reaches {factor} of its speed"
        if reading == "same":
            return f"{impl} is as fast as {baseline}"
        if reading == "unclear":
            return f"No clear winner: {impl} measures {claim}"
        return f"{impl} is {claim}"

    @property
    def grounds(self) -> str:
        if not (leader := self.leader):
            return ""
        interval = f"95% interval {times(leader.speedup.low)} to {times(leader.speedup.high)}"
        if len(leader.runs) == 1:
            return f"At {words.case_label(leader.runs[0]) or 'its one case'}; {interval}."
        cases = len({words.case_label(run) for run in self.runs})
        which = f"{cases:,}" if cases == len(leader.runs) else f"{len(leader.runs):,} of {cases:,}"
        return f"Geometric mean of {which} cases; {interval}. {leader.tally.capitalize()}."

    def _rivals(self, leader: Standing) -> list[Standing]:
        return [
            other
            for other in self.standings
            if other is not leader and not other.failures and len(other.runs) == len(leader.runs)
            if other.speedup.high >= leader.speedup.low
        ]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def subject_of(run: Run) -> str:
    layout = "" if run.layout == "contiguous" else run.layout
    return " ".join(filter(None, (run.problem, run.dtype, layout, "backward" * run.backward)))


def rankings_of(runs: Sequence[Run]) -> list[Ranking]:
    groups: dict[object, list[Run]] = defaultdict(list)
    for run in runs:
        if run.time_us and run.verdict == "right":
            groups[subject_of(run), run.device, run.timer, run.cache, run.baseline].append(run)
    # A configuration that a tuning tried and threw out is not held against the one that it kept.
    kept = {_state(run) for run in runs if run.time_us}
    failures = Counter(
        (run.problem, run.impl)
        for run in runs
        if run.verdict in FAILURES and (not run.config or _state(run) in kept)
    )
    return [
        Ranking(own, _standings(own, failures), (own[0].problem, own[0].baseline) in failures)
        for own in groups.values()
    ]


def _state(run: Run) -> tuple[str, str, str]:
    return run.problem, run.impl, config_text(run.config)


def _standings(runs: list[Run], failures: Counter[tuple[str, str]]) -> list[Standing]:
    by_impl: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        if run.speedup and not is_baseline(run):
            by_impl[run.impl].append(run)
    standings = []
    for impl, own in by_impl.items():
        mean = mean_of([run.speedup for run in own if run.speedup])
        standings.append(Standing(impl, own, mean, failures[runs[0].problem, impl]))
    return sorted(standings, key=lambda s: (s.failures > 0, -len(s.runs), -s.speedup.value))
