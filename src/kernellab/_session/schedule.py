"""The jobs of one work item: planned, handed to a pool in waves, and kept as they end."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from kernellab._bench.winners import save_winner
from kernellab._jobs.records import CaseJob, Finished, PlanJob, Planned, RunState
from kernellab._model.errors import UsageError
from kernellab._model.export import Export
from kernellab._model.options import Options
from kernellab._model.run import FAILURES, Build
from kernellab._report.progress import progress_bar
from kernellab._session.resume import ResumeState
from kernellab._workers.pool import Pool


@dataclass(eq=False)
class Slot:
    """A job and its outcome. `key` finds it in the journal."""

    job: CaseJob
    key: str = ""
    outcome: Finished | None = None


class Schedule:
    """
    Attributes:
        slots: In the order of the result.
        reused: How many of them were taken from the journal.
        export: What a tuning found to export.
    """

    def __init__(self, resume: ResumeState | None = None) -> None:
        self.slots: list[Slot] = []
        self.environment: dict[str, str | None] = {}
        self.resume, self.reused = resume, 0
        self.export: Export | None = None

    def run(
        self, pool: Pool, job: PlanJob, keep: Callable[[CaseJob], bool] | None = None
    ) -> Planned:
        """Only the jobs to `keep` run, and those that follow from them."""
        with progress_bar() as self._progress:
            self._bar = self._progress.add_task("loading", total=None)
            planned = pool.plan(job)
            self.environment.update(planned.environment)
            if self.resume:
                self.resume.note(planned, [] if job.options.on else planned.modules)
            screenings = [each for each in planned.jobs if each.action != job.action]
            jobs = list(filter(keep, planned.jobs[len(screenings) :]))
            seen = {_key(each, state) for each in jobs for state in each.states}
            slots = self._wave(pool, self._add(screenings), _screened)
            jobs = _without_failed(jobs, slots)
            if job.action == "tune" and _takes_passes(jobs, job.options):
                slots = self._tune(pool, jobs, job.options)
            else:
                slots = self._add(jobs)
            while slots:
                finished, slots = self._wave(pool, slots), []
                for slot in finished:
                    follow_ups = slot.outcome.follow_ups if slot.outcome else []
                    new = {_key(f, f.states[0]): replace(f, ref=job.ref) for f in follow_ups}
                    # Another configuration stands by its first, and a smaller case at the end.
                    after = slot if slot.job.target else None
                    slots += self._add([f for key, f in new.items() if key not in seen], after)
                    seen |= new.keys()
        return planned

    def keep(self, slot: Slot, outcome: Finished) -> None:
        slot.outcome = outcome
        if self.resume:
            self.resume.add(slot.key, outcome)

    def _tune(self, pool: Pool, jobs: list[CaseJob], options: Options) -> list[Slot]:
        """The journal holds the passes. These slots have no key, and hold them merged."""
        from kernellab._session.exporting import Exporting
        from kernellab._session.tuning import CaseTuning, searching

        slots, cases = [Slot(job) for job in jobs], [CaseTuning(job) for job in jobs]
        self.slots += slots
        passes = searching(cases, options.trials, options.seed, alike=bool(options.export))
        exporting = Exporting(cases, options) if options.export else None
        reused: set[int] = set()
        for one in itertools.chain(passes, exporting.passes() if exporting else ()):
            places = {self._slot(job): place for place, job in one.items()}
            known = [part for part in places if part.outcome]
            for part in itertools.chain(known, self._finishing(pool, list(places))):
                assert part.outcome
                cases[at := places[part]].take(part.job, part.outcome)
                slots[at].outcome = cases[at].outcome
            reused.update(places[part] for part in known)
        self.reused += len(reused)
        self.export = exporting.export if exporting else None
        return slots

    def _slot(self, job: CaseJob) -> Slot:
        if not self.resume:
            return Slot(job)
        return Slot(job, key := self.resume.key_of(job), self.resume.earlier(key))

    def _add(self, jobs: list[CaseJob], after: Slot | None = None) -> list[Slot]:
        slots = [self._slot(job) for job in jobs]
        self.reused += sum(bool(slot.outcome) for slot in slots)
        at = self.slots.index(after) + 1 if after else len(self.slots)
        self.slots[at:at] = slots
        return slots

    def _wave(
        self, pool: Pool, slots: list[Slot], then: Callable[[Finished], Finished] | None = None
    ) -> list[Slot]:
        for _ in self._finishing(pool, slots, then):
            pass
        return slots

    def _finishing(
        self, pool: Pool, slots: list[Slot], then: Callable[[Finished], Finished] | None = None
    ) -> Iterator[Slot]:
        """Those that had no outcome, as each gets one."""
        left, total = [slot for slot in slots if not slot.outcome], len(self.slots)
        doing = [str(slot.job.case) for slot in left] + [""]
        self._progress.update(self._bar, completed=total - len(left), total=total)
        self._progress.update(self._bar, description=doing[0])
        ended = pool.finish([slot.job for slot in left], self.environment)
        for count, (index, outcome) in enumerate(ended, start=1):
            self.keep(left[index], (then or _with_winners_kept)(outcome))
            self._progress.update(self._bar, advance=1, description=doing[count])
            yield left[index]


def _takes_passes(jobs: list[CaseJob], options: Options) -> bool:
    offered = (state.run.offered or 0 for job in jobs for state in job.states)
    return bool(jobs) and (bool(options.export) or max(offered) > options.trials)


def builds_of(outcomes: list[Finished]) -> list[Build]:
    """After Ctrl-C, what was checked and not yet timed keeps its verdict."""
    states = [state for outcome in outcomes for state in outcome.states]
    passed = Counter(s.impl for s in states if s.stage == "screened" and s.run.verdict == "right")

    def noted(state: RunState) -> Build:
        run, count = state.run, passed[state.impl]
        if count and run.verdict == "right":
            note = f"It is also right at {count} awkward size{'s' * (count != 1)}."
            run = replace(run, notes=[*run.notes, note])
        return Build(run, state.binaries)

    return [noted(state) for state in states if state.stage in ("checked", "judged", "done")]


def _screened(outcome: Finished) -> Finished:
    states = [
        state if state.run.verdict in FAILURES else replace(state, stage="screened")
        for state in outcome.states
    ]
    return Finished(states, [])


def _without_failed(jobs: list[CaseJob], screenings: list[Slot]) -> list[CaseJob]:
    """Nothing wrong is given a time."""
    states = [state for slot in screenings if slot.outcome for state in slot.outcome.states]
    failed = {(s.impl, s.run.dtype, s.run.layout) for s in states if s.run.verdict in FAILURES}

    def rest(job: CaseJob) -> list[RunState]:
        return [s for s in job.states if (s.impl, s.run.dtype, s.run.layout) not in failed]

    return [replace(job, states=rest(job)) for job in jobs if rest(job)]


def _key(job: CaseJob, state: RunState) -> tuple[object, ...]:
    build = (job.target, repr(state.run.config)) if job.target else ()
    return (state.impl, str(job.case), job.case.dtype, job.case.layout, *build)


def _with_winners_kept(outcome: Finished) -> Finished:
    states = list(outcome.states)
    for index, state in enumerate(states):
        if state.winner_key and (run := state.run).best and run.config:
            try:
                save_winner(state.winner_key, run)
            except UsageError as error:
                warning = f"The winner was not kept. {error} KERNELLAB_CACHE names the folder."
                states[index] = replace(state, run=replace(run, warnings=[*run.warnings, warning]))
    return replace(outcome, states=states)
