"""A tuning that takes several passes: the jobs of each, and the outcomes merged case by case."""

from collections.abc import Iterator, Sequence
from typing import get_args

from msgspec.structs import replace

from kernellab._bench.search import Search, batch_sizes
from kernellab._jobs.records import CaseJob, Finished, RunState
from kernellab._model.run import Interval, Property, Run

Pass = dict[int, CaseJob]
"""Jobs by the places of their cases. Each outcome is given to its case before the next pass."""

_CARRIED = 3


def key_of(state: RunState) -> str:
    """A configuration, as it is known at every case."""
    return repr(state.run.config)


def behind(run: Run) -> float | None:
    """Its time over the winner's. None unless it is right and was timed."""
    if run.verdict != "right":
        return None
    return 1.0 if run.best else run.behind


class CaseTuning:
    """
    Attributes:
        offered, tried: The configurations' states as planned, and as they are now.
        ratio: What the last of `comparing` found: that configuration's time over its rival's.
    """

    def __init__(self, job: CaseJob) -> None:
        self.job = job
        self.offered = {key_of(state): state for state in job.states if state.winner_key}
        self.tried: dict[str, RunState] = {}
        self.ratio: Interval | None = None
        self._others = Finished([state for state in job.states if not state.winner_key], [])

    @property
    def outcome(self) -> Finished:
        own = [self.tried[key] for key in self.offered if key in self.tried]
        own += [state for key, state in self.tried.items() if key not in self.offered]
        states = sorted([*own, *self._others.states], key=lambda state: state.impl)
        return Finished(states, self._others.follow_ups)

    @property
    def ranking(self) -> list[str]:
        """Those that were timed, the winner first."""
        runs = {key: s.run for key, s in self.tried.items() if key in self.offered}
        timed = {key: (not run.best, b) for key, run in runs.items() if (b := behind(run))}
        return sorted(timed, key=timed.__getitem__)

    @property
    def winner(self) -> str | None:
        return next((key for key in self.ranking if self.tried[key].run.best), None)

    def racing(self, keys: Sequence[str]) -> CaseJob:
        """These race the best so far, which link the times of this pass to the earlier ones."""
        entrants = {*self.ranking[:_CARRIED], *keys}
        states = [s for s in self.job.states if not s.winner_key or key_of(s) in entrants]
        return replace(self.job, states=states, is_part=len(states) < len(self.job.states))

    def comparing(self, key: str) -> CaseJob | None:
        """A `bench` of one configuration, with the whole check, against the fastest other one."""
        self.ratio = None
        others = {k: b for k in self.ranking if k != key and (b := behind(self.tried[k].run))}
        if not others:
            return None
        rival = self.offered[min(others, key=others.__getitem__)]
        states = [
            replace(self.offered[key], winner_key=None, tried=["code"]),
            replace(rival, winner_key=None, baseline=0, tried=["code", *get_args(Property)]),
        ]
        return replace(self.job, action="bench", states=states, is_part=True)

    def take(self, job: CaseJob, outcome: Finished) -> None:
        if job.action == "bench":
            self._take_comparison(outcome)
        else:
            self._take_race(outcome)

    def _take_race(self, outcome: Finished) -> None:
        new = {key_of(state): state for state in outcome.states if state.winner_key}
        links = (
            now / before
            for key in self.ranking
            if key in new and (now := behind(new[key].run))
            if (before := behind(self.tried[key].run))
        )
        scale = next(links, None)
        for key, state in self.tried.items():
            if key not in new and (before := behind(state.run)):
                run = replace(state.run, behind=scale and scale * before)
                self.tried[key] = replace(state, run=run)
        self.tried |= new
        others = [state for state in outcome.states if not state.winner_key]
        self._others = Finished(others, self._others.follow_ups or outcome.follow_ups)

    def _take_comparison(self, outcome: Finished) -> None:
        """Only a winner has a time in the result. A failure counts for either."""
        own, rival = outcome.states
        for state in (state for state in outcome.states if state.run.verdict != "right"):
            self._change(state, replace(state.run, again=self._run_of(state).again))
        if own.run.verdict != "right" or rival.run.verdict != "right":
            return
        run, new = self._run_of(own), own.run
        run = replace(run, properties=new.properties, property_reasons=new.property_reasons)
        if not (up := new.speedup):
            self._change(own, replace(run, cause=new.cause or "other", warnings=new.warnings))
            return
        self.ratio = Interval(1 / up.value, 1 / up.high, 1 / up.low)
        if run.best:
            self._change(rival, replace(self._run_of(rival), behind=up.value))
        else:
            run = replace(run, behind=(behind(self._run_of(rival)) or 1) / up.value)
        self._change(own, run)

    def _run_of(self, state: RunState) -> Run:
        return self.tried[key_of(state)].run

    def _change(self, state: RunState, run: Run) -> None:
        self.tried[key_of(state)] = replace(self.tried[key_of(state)], run=run)


def searching(cases: Sequence[CaseTuning], trials: int, seed: int, alike: bool) -> Iterator[Pass]:
    """With `alike`, all cases try the same configurations. Otherwise each searches for itself."""
    places = list(range(len(cases)))
    groups = [places] if alike else [[place] for place in places]
    searches = [_searching({p: cases[p] for p in group}, trials, seed) for group in groups]
    while jobs := {place: job for each in searches for place, job in next(each, {}).items()}:
        yield jobs


def _searching(cases: dict[int, CaseTuning], trials: int, seed: int) -> Iterator[Pass]:
    space = {key: s.run.config for case in cases.values() for key, s in case.offered.items()}
    if not space:
        yield {place: case.job for place, case in cases.items()}
        return
    keys, search = list(space), Search(list(space.values()), seed)
    places = {key: place for place, key in enumerate(keys)}
    tried: set[int] = set()
    for size in batch_sizes(len(space), trials):
        leaders = [places[key] for case in cases.values() for key in case.ranking[:1]]
        batch = search.batch(size, tried, leaders)
        jobs = {}
        for place, case in cases.items():
            own = [keys[at] for at in batch if keys[at] in case.offered]
            if not tried:  # Pruning may have left this case none of the sample.
                jobs[place] = case.racing(own or list(case.offered)[:1])
            elif own := [key for key in own if key not in case.tried][: trials - len(case.tried)]:
                jobs[place] = case.racing(own)
        tried.update(batch)
        if jobs:
            yield jobs
