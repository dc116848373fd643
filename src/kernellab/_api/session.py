"""One subject of check, bench or tune: arguments to jobs, jobs to cards, runs to a Result."""

import contextlib
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from kernellab._api import compiling
from kernellab._api.call import Call, calling
from kernellab._api.fallback import compile_the_rest
from kernellab._api.result import Interrupted, Result
from kernellab._api.resuming import Ledger
from kernellab._api.subjects import named, require_outside_worker
from kernellab._bench.winners import save_winner
from kernellab._launch.flags import names_a_kernel
from kernellab._model.errors import UsageError
from kernellab._model.options import ALL_CARDS, Options
from kernellab._model.replay import Replay
from kernellab._model.run import FAILURES, Run
from kernellab._report.progress import progress_bar
from kernellab._workers.belongings import belongings_of, headers_in_the_environment
from kernellab._workers.jobs import CaseJob, Command, Entrant, Finished, PlanJob, Planned, Subject
from kernellab._workers.mentions import Mentions
from kernellab._workers.parcel import NotPortable, Parcel, pack
from kernellab._workers.remote.shipment import shipment_of
from kernellab._workers.remote.spread import Unreachable
from kernellab._workers.station import Station

_Plan = Callable[[PlanJob], Planned]
_Finish = Callable[[Sequence[CaseJob]], Iterator[tuple[int, Finished]]]


@dataclass
class _Slot:
    """A case, in the order of the result. `key` finds it in the journal."""

    job: CaseJob
    key: str
    outcome: Finished | None = None


class Session:
    def __init__(self, command: Command, options: Options) -> None:
        require_outside_worker(command)
        self._command, self._options = command, options
        self._slots: list[_Slot] = []
        self._environment: dict[str, str | None] = {}
        self._mentions: dict[Path, Mentions] = {}
        self._ledger: Ledger | None = None
        self._in_process: str | None = None
        self._on_cpu = False

    def run(self, problem: object, impls: Sequence[object], baseline: object) -> Result:
        subject, parcel = named(problem, impls, baseline)
        names = (*subject.impls, subject.baseline)
        if self._options.launch and not any(map(names_a_kernel, names)):
            flag = next(iter(self._options.launch)).replace("_", "-")
            raise UsageError(f"--{flag} is for a kernel in a file. Name one, such as add.cu.")
        if self._options.on and self._options.compile_only and self._command != "compile":
            raise UsageError("Only compiling is asked for, and that is done here. Leave out --on.")
        if self._options.on and self._options.save_failed:
            raise UsageError("--save-failed would leave its bundles on the far side. Run it there.")
        with self._keeping_what_is_finished():
            if parcel is None:
                return self._in_workers(subject)
            try:
                return self._in_workers(replace(subject, pickled=pack(parcel, self._mentions)))
            except NotPortable as why:
                return self._in_this_process(subject, parcel, why)

    def replay(self, replay: Replay) -> Result:
        with self._keeping_what_is_finished():
            return self._in_workers(Subject(None, [], replay=replay))

    @contextlib.contextmanager
    def _keeping_what_is_finished(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt as interrupt:
            if self._only_compiles() and isinstance(interrupt, Interrupted):
                raise
            raise Interrupted(self._result(interrupted=True)) from None
        except Unreachable as error:
            print(f"kernellab: {error} With --json, --resume goes on from here.", file=sys.stderr)
            raise Interrupted(self._result(interrupted=True)) from None

    def _only_compiles(self) -> bool:
        return self._command == "compile" or self._options.compile_only

    def _is_spread(self) -> bool:
        return bool(self._options.on) or self._options.device == ALL_CARDS

    def _options_here(self) -> Options:
        """For compiling, which never leaves this machine."""
        device = self._options.device
        return replace(self._options, on=None, device=None if device == ALL_CARDS else device)

    def _in_workers(self, subject: Subject) -> Result:
        if self._only_compiles():
            return compiling.build(compiling.plan(subject, self._options_here()))
        with calling() as call:
            self._ledger = self._ledger_for(subject, call)
            if self._ledger and (whole := self._ledger.whole()):
                call.reused += len(whole[0])
                return Result(_runs(whole[0]), whole[1])
            if self._is_spread():
                self._spread_out(subject, call)
            else:
                self._on_one_card(subject, call, Station(self._options.device))
        if self._command != "tune" and not subject.replay:
            self._compile_the_rest(subject)
        if self._ledger:
            self._ledger.close([slot.key for slot in self._slots], self._environment)
        return self._result()

    def _in_this_process(self, subject: Subject, parcel: Parcel, why: NotPortable) -> Result:
        if self._only_compiles() or self._is_spread():
            what = "Compiling" if self._only_compiles() else "Running elsewhere"
            raise UsageError(
                f"{what} needs a worker, and this cannot be sent to one ({why}). "
                "Name it as 'file.py:name'."
            ) from None
        self._in_process = (
            "It ran in the calling process, with no time limit and no unmapped pages, "
            f"since it cannot be sent to a worker ({why}). Name it as 'file.py:name'."
        )
        self._ledger = None  # Nothing could tell whether such an object has changed.
        with calling() as call:
            self._on_one_card(subject, call, Station(self._options.device, parcel))
        return self._result()

    def _ledger_for(self, subject: Subject, call: Call) -> Ledger | None:
        if not call.journal:
            return None
        try:
            belongings = belongings_of(subject, self._options.send, self._mentions.items())
        except UsageError as error:
            print(f"warning: This cannot be resumed. {error}", file=sys.stderr)
            return None
        belongings.fixed |= headers_in_the_environment(belongings)
        return Ledger(call.journal, self._command, subject, self._options, belongings)

    def _on_one_card(self, subject: Subject, call: Call, station: Station) -> None:
        def finish(jobs: Sequence[CaseJob]) -> Iterator[tuple[int, Finished]]:
            slots = {id(slot.job): slot for slot in self._slots}
            for index, job in enumerate(jobs):
                yield index, station.finish(job, partial(setattr, slots[id(job)], "outcome"))

        with contextlib.closing(station):
            self._see_through(subject, call, station.plan, finish)

    def _spread_out(self, subject: Subject, call: Call) -> None:
        options, shipment = self._options, None
        if options.on:
            shipment = shipment_of(belongings_of(subject, options.send, self._mentions.items()))
        spread = call.spread(options)
        finish = partial(spread.finish, shipment=shipment, environment=self._environment)
        self._see_through(subject, call, partial(spread.plan, shipment=shipment), finish)

    def _see_through(self, subject: Subject, call: Call, plan: _Plan, finish: _Finish) -> None:
        ledger = self._ledger
        with progress_bar() as progress:
            bar = progress.add_task("loading", total=None)
            planned = plan(PlanJob(self._command, subject, self._options))
            self._environment.update(planned.environment)
            self._on_cpu = planned.card.kind == "cpu"
            if ledger:
                ledger.note(planned, [] if self._options.on else planned.modules)
            screenings = [job for job in planned.jobs if job.action != self._command]
            later = planned.jobs[len(screenings) :]
            seen = {_key(job, entrant) for job in later for entrant in job.entrants}
            jobs = screenings or later
            while jobs:
                slots = list(map(self._slot_for, jobs))
                self._slots += slots
                left = [slot for slot in slots if not slot.outcome]
                call.reused += len(slots) - len(left)
                total = len(self._slots)
                progress.update(bar, completed=total - len(left), total=total)
                progress.update(bar, description=str(left[0].job.case) if left else "")
                for count, (index, outcome) in enumerate(finish([s.job for s in left]), start=1):
                    self._keep(left[index], _screened(outcome) if jobs is screenings else outcome)
                    following = left[min(count, len(left) - 1)].job.case
                    progress.update(bar, advance=1, description=str(following))
                if jobs is screenings:
                    jobs = _without_failed(later, [s.outcome for s in slots if s.outcome])
                    continue
                jobs = []
                for job in (j for slot in slots if slot.outcome for j in slot.outcome.follow_ups):
                    if (key := _key(job, job.entrants[0])) not in seen:
                        seen.add(key)
                        jobs.append(replace(job, subject=subject))

    def _slot_for(self, job: CaseJob) -> _Slot:
        if not self._ledger:
            return _Slot(job, "")
        key = self._ledger.key_of(job)
        return _Slot(job, key, self._ledger.earlier(key))

    def _keep(self, slot: _Slot, outcome: Finished) -> None:
        slot.outcome = replace(outcome, entrants=list(map(_keep_winner, outcome.entrants)))
        if self._ledger:
            self._ledger.add(slot.key, slot.outcome)

    def _compile_the_rest(self, subject: Subject) -> None:
        finished = [(slot, slot.outcome) for slot in self._slots if slot.outcome]
        done = [(slot.job.case, list(outcome.entrants)) for slot, outcome in finished]
        compile_the_rest(subject, self._options_here(), done, self._on_cpu)
        for (slot, outcome), (_, entrants) in zip(finished, done, strict=True):
            if entrants != outcome.entrants:
                slot.outcome = replace(outcome, entrants=entrants)
                if self._ledger:
                    self._ledger.add(slot.key, slot.outcome)

    def _result(self, interrupted: bool = False) -> Result:
        runs = _runs([slot.outcome for slot in self._slots if slot.outcome])
        if self._in_process:
            runs = [replace(run, notes=[*run.notes, self._in_process]) for run in runs]
        return Result(runs, self._environment, interrupted)


def _runs(outcomes: list[Finished]) -> list[Run]:
    """After Ctrl-C, what was checked and not yet timed keeps its verdict."""
    entrants = [entrant for outcome in outcomes for entrant in outcome.entrants]
    passed = Counter(e.impl for e in entrants if e.state == "screened" and e.run.verdict == "right")

    def noted(entrant: Entrant) -> Run:
        run, count = entrant.run, passed[entrant.impl]
        note = f"It is also right at {count} awkward size{'s' * (count != 1)}."
        return replace(run, notes=[*run.notes, note]) if count and run.verdict == "right" else run

    return [noted(entrant) for entrant in entrants if entrant.state in ("checked", "done")]


def _screened(outcome: Finished) -> Finished:
    entrants = [
        e if e.run.verdict in FAILURES else replace(e, state="screened") for e in outcome.entrants
    ]
    return Finished(entrants, [])


def _without_failed(jobs: list[CaseJob], screenings: list[Finished]) -> list[CaseJob]:
    """Nothing wrong is given a time."""
    runs = [(e.impl, e.run) for outcome in screenings for e in outcome.entrants]
    failed = {(impl, run.dtype, run.layout) for impl, run in runs if run.verdict in FAILURES}

    def rest(job: CaseJob) -> list[Entrant]:
        return [e for e in job.entrants if (e.impl, e.run.dtype, e.run.layout) not in failed]

    return [replace(job, entrants=rest(job)) for job in jobs if rest(job)]


def _key(job: CaseJob, entrant: Entrant) -> tuple[object, ...]:
    return (entrant.impl, str(job.case), job.case.dtype, job.case.layout)


def _keep_winner(entrant: Entrant) -> Entrant:
    run = entrant.run
    if entrant.winner_key and run.best and run.config:
        try:
            save_winner(entrant.winner_key, run)
        except UsageError as error:
            warning = f"The winner was not kept. {error} KERNELLAB_CACHE names the folder."
            return replace(entrant, run=replace(run, warnings=[*run.warnings, warning]))
    return entrant
