"""Runs the job of one case: checks each entrant, then times those that are right."""

import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import torch
from msgspec.structs import replace

from kernellab._bench.contest import Contest, Runs
from kernellab._bench.sampling import Dropped
from kernellab._check.contestant import Contestant
from kernellab._check.examiner import Examiner
from kernellab._check.failures import Failure, Refused, Wrong
from kernellab._check.plain import call_plainly
from kernellab._model.errors import Unsupported, UsageError
from kernellab._model.run import Run
from kernellab._model.steps import Announce, Step
from kernellab._model.task import Task
from kernellab._runtimes.protocols import Runtime
from kernellab._runtimes.queues import Queue, QueueTimer, Watch, watching
from kernellab._workers.coverage import small_case
from kernellab._workers.expecting import needs_its_code, with_code_read, with_speed_judged
from kernellab._workers.jobs import NO_SUBJECT, CaseJob, Entrant, Event, FollowUp, PlanJob, Update
from kernellab._workers.lineup import Lineup
from kernellab._workers.planning import Planner
from kernellab._workers.saving import save_call

_CONSTANT = (
    "The reference gives the same value everywhere, on all inputs, so this problem proves "
    "nothing. Check the reference."
)


def _once(*remarks: str) -> list[str]:
    return list(dict.fromkeys(remarks))


class Spoiled(Exception):
    """The worker can no longer be trusted."""


@dataclass
class CaseRunner:
    """`isolated` says that a fault would cost only a worker, not the user's own process."""

    job: CaseJob
    lineup: Lineup
    runtime: Runtime
    announce: Announce
    emit: Callable[[Event], None]
    isolated: bool
    _entrants: list[Entrant] = field(init=False)
    _right: Runs = field(default_factory=dict)
    _examiner: Examiner | None = None

    def __post_init__(self) -> None:
        self._entrants = list(self.job.entrants)
        self._threads = threading.active_count()
        self._task = Task.of(self.lineup.problem, self.job.case, backward=self.job.options.backward)

    def run(self) -> None:
        if self.job.action == "warm":
            self._warm()
            return
        # torch.compile would turn to kernels for any size, and at last to eager code.
        if self.isolated and (dynamo := sys.modules.get("torch._dynamo")):
            dynamo.reset()
        for index, entrant in enumerate(self.job.entrants):
            if not entrant.in_reserve:
                self._admit(index)
        for index, entrant in enumerate(self.job.entrants):
            if entrant.in_reserve and self._needs_reserve():
                self._admit(index)
        while self._right and self.job.action != "screen":
            self._time()
        for index, entrant in enumerate(self._entrants):
            if self.job.action in ("check", "bench") and entrant.run.verdict == "right":
                self._read_code(index, entrant.run)

    def _read_code(self, index: int, run: Run) -> None:
        """It comes last, so that it can cost neither a verdict nor a time."""
        contestant = self._contestant(index)
        if not needs_its_code(run, contestant, self.runtime.card):
            return
        self.announce(Step("reading its code", index))
        try:
            self._record(index, with_code_read(run, contestant, self.runtime), "done")
        except (Failure, Unsupported, UsageError, torch.OutOfMemoryError) as error:
            warning = f"Its code could not be read. {error}"
            self._record(index, replace(run, warnings=[*run.warnings, warning]), "done")
            if isinstance(error, Failure) and error.spoils_worker:
                raise Spoiled from None

    def _contestant(self, index: int) -> Contestant:
        entrant = self._entrants[index]
        entry = self.lineup.entries[entrant.impl]
        return Contestant(index, entry, entrant.run.config, self._task)

    def _examining(self) -> Examiner:
        if self._examiner is None:
            self._examiner = self.lineup.examiner(
                self._task, self.runtime, self.job.options.seed, self.announce
            )
        return self._examiner

    def _warm(self) -> None:
        for index in range(len(self._entrants)):
            self.announce(Step("compiling", index))
            try:
                call_plainly(self._contestant(index), self.runtime)
            except torch.OutOfMemoryError:
                continue
            except Failure as failure:  # The check will find it again, and say more.
                if failure.spoils_worker:
                    raise Spoiled from None

    def _needs_reserve(self) -> bool:
        """Something is right, and there is no baseline beside it."""
        runs = [entrant.run for entrant in self._entrants if not entrant.in_reserve]
        return self._baseline() is None and (not runs or any(r.verdict == "right" for r in runs))

    def _baseline(self) -> Contestant | None:
        ranks = {c: self._entrants[c.entrant].baseline for c in self._right}
        ranked = {c: rank for c, rank in ranks.items() if rank is not None}
        return min(ranked, key=ranked.__getitem__, default=None)

    def _admit(self, index: int) -> None:
        entrant = self._entrants[index]
        if entrant.state == "done":
            return
        contestant, run = None, entrant.run
        try:
            contestant = self._contestant(index)
            # Only a call shows this worker the queue that an earlier one saw it use.
            if entrant.state == "waiting" or run.device != self.runtime.card.name:
                run = self._checked(contestant)
        except torch.OutOfMemoryError:
            why = "The lab's own buffers do not fit in memory at this case."
            self._fail(index, Refused(why, "out-of-memory"))
        except Failure as failure:
            if contestant and isinstance(failure, Wrong) and (out := self.job.options.save_failed):
                run = self._entrants[index].run
                notes = save_call(self._examining(), contestant, failure, out)
                self._record(index, replace(run, notes=[*run.notes, *notes]), entrant.state)
            self._fail(index, failure, interpreted=bool(contestant and contestant.interpreted))
        else:
            to_time = self.job.action != "check" and not run.interpreted
            self._record(index, run, "checked" if to_time else "done")
            if to_time:
                self._right[contestant] = run

    def _use_queue(self, contestant: Contestant, queue: Queue, notes: Sequence[str]) -> None:
        contestant.queue, entrant = queue, self._entrants[contestant.entrant]
        if self.job.options.sanitize:
            notes = [*notes, "compute-sanitizer does not see what runs on Vulkan."]
        run = replace(entrant.run, device=queue.device, notes=_once(*entrant.run.notes, *notes))
        if run != entrant.run:
            self._record(contestant.entrant, run, entrant.state)

    def _checked(self, contestant: Contestant) -> Run:
        examiner = self._examining()
        is_candidate = self._entrants[contestant.entrant].winner_key is not None
        with watching(Watch(partial(self._use_queue, contestant))):
            notes = examiner.check(contestant, may_fault=self.isolated, briefly=is_candidate)
        run = self._entrants[contestant.entrant].run
        oracle, case = examiner.oracle, self.job.case
        unchecked = examiner.unchecked.get(contestant.entrant)
        degenerate = case.chosen_by_lab and 1 in (case.values[a] for a in self._axes())
        return replace(
            run,
            verdict="unchecked" if unchecked else "right",
            reason=unchecked,
            cause=examiner.left_out.get(contestant.entrant),
            in_range_only=contestant.entrant in examiner.in_range_only,
            interpreted=contestant.interpreted,
            checked_against=oracle.truth.name,
            notes=_once(*run.notes, *notes, *filter(None, [oracle.note])),
            warnings=_once(
                *run.warnings,
                *examiner.warnings,
                *([_CONSTANT] if oracle.is_constant() and not degenerate else []),
            ),
        )

    def _axes(self) -> list[str]:
        return self.lineup.problem._parsed.axes

    def _time(self) -> None:
        self.announce(Step("preparing to time"))
        options, baseline = self.job.options, self._baseline()
        # Times of two clocks are never ranked together.
        queue = next(iter(self._right)).queue
        runs = {c: run for c, run in self._right.items() if c.queue == queue}
        try:
            timer = QueueTimer(queue, options) if queue else self.runtime.timer(options.timer)
            options = replace(options, sustained=options.sustained and not queue)
            contest = Contest(self._examining(), timer, options)
            measure = contest.tune if self.job.action == "tune" else contest.bench
            timed = measure(runs, baseline if baseline in runs else None)
            if self.job.action == "bench":
                by_place = {self._entrants[c.entrant].impl: c for c in timed}
                timed = with_speed_judged(timed, by_place, self.lineup, contest, self.runtime.card)
        except Dropped as dropped:
            del self._right[dropped.contestant]
            self._fail(dropped.contestant.entrant, dropped.failure)
            return
        except (torch.OutOfMemoryError, Refused):
            note = "It was not timed: the lab's own buffers do not fit in memory."
            timed = {
                c: replace(run, warnings=[*run.warnings, note], cause="out-of-memory")
                for c, run in runs.items()
            }
        for contestant, run in timed.items():
            self._record(contestant.entrant, run, "done")
            del self._right[contestant]

    def _fail(self, index: int, failure: Failure, interpreted: bool = False) -> None:
        run = replace(self._entrants[index].run, error_map=failure.error_map, cause=failure.cause)
        ran = interpreted and not isinstance(failure, Refused)
        run = replace(run, verdict=failure.verdict, reason=str(failure), interpreted=ran)
        self._record(index, run, "done")
        if failure.cause == "too-large":
            self._follow_up_smaller(self._entrants[index])
        # A thread that it left behind could write to the next contestant's buffers.
        if failure.spoils_worker or threading.active_count() > self._threads:
            raise Spoiled

    def _follow_up_smaller(self, entrant: Entrant) -> None:
        requires = self.lineup.entries[entrant.impl].impl.requires
        small = small_case(self.lineup.problem, self.job.case, requires, self.runtime.card)
        if small and small != self.job.case and not entrant.winner_key:
            check = PlanJob("check", NO_SUBJECT, self.job.options)
            planner = Planner(check, self.lineup, self.runtime, self.announce)
            self.emit(FollowUp(planner.job(small, [entrant.impl])))

    def _record(self, index: int, run: Run, state: str) -> None:
        if self._examiner and index in self._examiner.suite_verdicts:
            run = replace(run, suite_verdict=self._examiner.suite_verdicts[index])
        self._entrants[index] = replace(self._entrants[index], run=run, state=state)
        self.emit(Update(index, self._entrants[index]))
