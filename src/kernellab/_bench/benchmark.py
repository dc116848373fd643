"""Times the right implementations of one case, and writes what was found into their runs."""

import random

from msgspec.structs import replace

from kernellab._bench.context import parts_of, with_context
from kernellab._bench.rounds import Key, Rounds, Series
from kernellab._bench.sampling import Dropped, Sampler
from kernellab._bench.stopping import rule_of
from kernellab._check.bound_impl import BoundImpl
from kernellab._check.checker import Checker
from kernellab._check.failures import Failure
from kernellab._frontends.triton.autotune import config_line
from kernellab._model.literals import literal
from kernellab._model.options import Options
from kernellab._model.run import Interval, Run
from kernellab._runtimes.protocols import Clock
from kernellab._runtimes.queues import QueueTimer
from kernellab._stats.estimates import central
from kernellab._stats.ratios import read

Runs = dict[BoundImpl, Run]


def with_samples(run: Run, series: Series[Key], key: Key, timer: Clock) -> Run:
    samples = series.samples[key]
    warnings = [*run.warnings, *filter(None, [timer.warning])]
    if not any(sample.busy_us for sample in samples):
        warnings.append("It starts no work on the GPU, so its time is only the timer's tick.")
    return replace(
        run,
        timer=timer.name,
        samples_us=series.times_us(key),
        time_us=series.time(key),
        span_us=central([sample.span_us for sample in samples]),
        resolution_us=series.resolution_us,
        looks=series.look,
        parts=parts_of(samples),
        warnings=warnings,
    )


def with_speedup(run: Run, series: Series[Key], key: Key, baseline: Key, band: float) -> Run:
    if key == baseline:
        return replace(run, speedup=Interval(1.0, 1.0, 1.0))
    speedup = series.speedup(key, baseline)
    return replace(
        run,
        speedup=speedup,
        reading=read(speedup, band),
        band=band,
        baseline_samples_us=series.times_us(baseline),
    )


class Benchmark:
    """Its methods raise `Dropped` if an implementation fails while it is timed."""

    def __init__(self, checker: Checker, options: Options, queue: QueueTimer | None = None) -> None:
        self._task = checker.buffers.task
        self._telemetry = None if queue else checker.buffers.runtime.telemetry
        self._checker, self._options = checker, options
        self._sampler = Sampler(checker, options, queue)
        self.rounds: Rounds[BoundImpl] = Rounds(
            self._sampler, 0.0, rule_of(options), random.Random(options.seed)
        )
        if self._telemetry:
            self.rounds.at_look = self._telemetry.read

    def warm_up(self, runs: Runs) -> None:
        self.rounds.resolution_us = self._sampler.settle_method(runs)
        self.rounds.warm_up(list(runs), self._options.warmup)

    def bench(self, runs: Runs, baseline: BoundImpl | None) -> Runs:
        self.warm_up(runs)
        series = self.rounds.measure(list(runs), baseline)
        rivals = [bound for bound in runs if bound is not baseline]
        sources = dict.fromkeys(runs, series)
        best = None
        if len(rivals) > 1:
            # The lowest of several noisy times is too low, so the winner's is taken again.
            best = series.fastest(rivals)
            sources[best] = self.rounds.measure([best, *filter(None, [baseline])], baseline)
        return self._figures(runs, sources, baseline, best)

    def tune(self, runs: Runs, baseline: BoundImpl | None) -> Runs:
        """Only the winner, measured afresh, and the baseline are given times."""
        self.warm_up(runs)
        rivals = [bound for bound in runs if bound is not baseline]
        if not rivals:
            return runs
        best, race = self.rounds.race(rivals)
        try:
            self._checker.repeat(best, self._checker.source.first(1)[0])
        except Failure as failure:
            raise Dropped(best, failure) from None
        finalists = [best, *filter(None, [baseline])]
        series = self.rounds.measure(finalists, baseline)
        timed = self._figures(runs, dict.fromkeys(finalists, series), baseline, best)
        for loser in set(rivals) - {best}:
            timed[loser] = replace(runs[loser], behind=race.speedup(best, loser).value)
        config = timed[best].config
        given = {name: literal(value) for name, value in best.keywords.items()}
        keywords = ", ".join(f"{name}={given.get(name) or config[name]}" for name in config)
        line = keywords if best.impl.tune else config_line(config)
        note = f"The fastest right configuration. To fix it in the source:\n{line}"
        timed[best] = replace(timed[best], notes=[*timed[best].notes, note])
        return timed

    def _figures(
        self,
        runs: Runs,
        sources: dict[BoundImpl, Series[BoundImpl]],
        baseline: BoundImpl | None,
        best: BoundImpl | None,
    ) -> Runs:
        conditions = self._telemetry.conditions() if self._telemetry else None
        timed = {}
        for bound, series in sources.items():
            run = replace(runs[bound], best=bound is best, conditions=conditions)
            run = self._with_time(run, bound, series)
            if baseline:
                run = replace(run, baseline=runs[baseline].impl)
                run = with_speedup(run, series, bound, baseline, self._options.band)
            timed[bound] = with_context(run, self._task, self._telemetry)
        return timed

    def _with_time(self, run: Run, bound: BoundImpl, series: Series[BoundImpl]) -> Run:
        joules, cost = self._sampler.joules[bound], self._sampler.host_cost(bound)
        run = with_samples(run, series, bound, self._sampler.clock)
        assert run.time_us
        time_us = run.time_us.value
        return replace(
            run,
            cache=self._sampler.method,
            parts=run.parts or parts_of(self._sampler.launches(bound, time_us)),
            notes=[*run.notes, *self._sampler.notes(bound, time_us)],
            wall_us=cost.wall_us,
            host_us=cost.host_us,
            peak_bytes=cost.peak_bytes,
            joules=central(joules) if joules else None,
        )
