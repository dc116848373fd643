"""Times the right contestants of one case, and writes what was found into their runs."""

import random

from msgspec.structs import replace

from kernellab._bench.context import parts_of, with_context
from kernellab._bench.rounds import Rounds, Series
from kernellab._bench.sampling import Dropped, Sampler
from kernellab._bench.stopping import rule_of
from kernellab._check.contestant import Contestant
from kernellab._check.examiner import Examiner
from kernellab._check.failures import Failure
from kernellab._frontends.triton.autotune import config_line
from kernellab._model.options import Options
from kernellab._model.run import Interval, Run, config_text
from kernellab._runtimes.protocols import Timer
from kernellab._runtimes.queues import QueueTimer
from kernellab._stats.estimates import central
from kernellab._stats.ratios import read

Runs = dict[Contestant, Run]


class Contest:
    """Its methods raise `Dropped` if a contestant fails while it is timed."""

    def __init__(self, examiner: Examiner, timer: Timer, options: Options) -> None:
        self._task = examiner.rig.task
        self._gauges = None if isinstance(timer, QueueTimer) else examiner.rig.runtime.gauges
        self._examiner, self._options, self._timer = examiner, options, timer
        self._sampler = Sampler(examiner, timer, options)
        self.rounds: Rounds[Contestant] = Rounds(
            self._sampler, timer.resolution_us, rule_of(options), random.Random(options.seed)
        )
        if self._gauges:
            self.rounds.at_look = self._gauges.read

    def bench(self, runs: Runs, baseline: Contestant | None) -> Runs:
        self.rounds.warm_up(list(runs), self._options.warmup)
        series = self.rounds.measure(list(runs), baseline)
        rivals = [contestant for contestant in runs if contestant is not baseline]
        sources = dict.fromkeys(runs, series)
        best = None
        if len(rivals) > 1:
            # The lowest of several noisy times is too low, so the winner's is taken again.
            best = series.fastest(rivals)
            sources[best] = self.rounds.measure([best, *filter(None, [baseline])], baseline)
        return self._figures(runs, sources, baseline, best)

    def tune(self, runs: Runs, baseline: Contestant | None) -> Runs:
        """Only the winner, measured afresh, and the baseline are given times."""
        self.rounds.warm_up(list(runs), self._options.warmup)
        rivals = [contestant for contestant in runs if contestant is not baseline]
        if not rivals:
            return runs
        best, race = self.rounds.race(rivals)
        try:
            self._examiner.repeat(best, self._examiner.first_trials(1)[0])
        except Failure as failure:
            raise Dropped(best, failure) from None
        finalists = [best, *filter(None, [baseline])]
        series = self.rounds.measure(finalists, baseline)
        timed = self._figures(runs, dict.fromkeys(finalists, series), baseline, best)
        for loser in set(rivals) - {best}:
            behind = race.speedup(best, loser).value
            note = f"{behind:.3g}× the winner's time in {len(race.samples[loser])} rounds."
            timed[loser] = replace(runs[loser], notes=[*runs[loser].notes, note])
        config = timed[best].config
        line = config_text(config) if best.impl.tune else config_line(config)
        note = (
            f"The fastest of {len(rivals)} right configurations. To fix it in the source:\n{line}"
        )
        timed[best] = replace(timed[best], notes=[*timed[best].notes, note])
        return timed

    def _figures(
        self,
        runs: Runs,
        sources: dict[Contestant, Series[Contestant]],
        baseline: Contestant | None,
        best: Contestant | None,
    ) -> Runs:
        conditions = self._gauges.conditions() if self._gauges else None
        timed = {}
        for contestant, series in sources.items():
            run = replace(runs[contestant], best=contestant is best, conditions=conditions)
            run = self._with_time(run, contestant, series)
            if baseline:
                run = replace(run, baseline=runs[baseline].impl)
                run = self._with_speedup(run, contestant, series, baseline)
            timed[contestant] = with_context(run, self._task, self._gauges)
        return timed

    def _with_time(self, run: Run, contestant: Contestant, series: Series[Contestant]) -> Run:
        samples, joules = series.samples[contestant], self._sampler.joules[contestant]
        cost = self._sampler.host_cost(contestant)
        warnings = [*run.warnings, *filter(None, [self._timer.warning])]
        if not any(sample.busy_us for sample in samples):
            warnings.append("It starts no work on the card, so its time is only the timer's tick.")
        return replace(
            run,
            timer=self._timer.name,
            cache="sustained" if self._options.sustained else self._options.cache,
            samples_us=series.times_us(contestant),
            time_us=series.time(contestant),
            span_us=central([sample.span_us for sample in samples]),
            wall_us=cost.wall_us,
            host_us=cost.host_us,
            resolution_us=series.resolution_us,
            looks=series.look,
            parts=parts_of(samples),
            peak_bytes=cost.peak_bytes,
            joules=central(joules) if joules else None,
            warnings=warnings,
        )

    def _with_speedup(
        self, run: Run, contestant: Contestant, series: Series[Contestant], baseline: Contestant
    ) -> Run:
        if contestant is baseline:
            return replace(run, speedup=Interval(1.0, 1.0, 1.0))
        speedup, band = series.speedup(contestant, baseline), self._options.band
        return replace(
            run,
            speedup=speedup,
            reading=read(speedup, band),
            band=band,
            baseline_samples_us=series.times_us(baseline),
        )
