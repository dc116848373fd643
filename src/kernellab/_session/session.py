"""One subject of check, bench or tune: arguments to jobs, jobs to GPUs, runs to a Result."""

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
from kernellab._api.subjects import named, require_outside_worker
from kernellab._bench.winners import save_winner
from kernellab._files.dependency_scan import Dependencies
from kernellab._files.source_files import headers_in_the_environment, source_files_of
from kernellab._jobs.pickling import NotPortable, PythonObjects, pack
from kernellab._jobs.records import (
    CaseJob,
    Command,
    Finished,
    PlanJob,
    Planned,
    ProblemRef,
    RunState,
)
from kernellab._launch.flags import names_a_kernel
from kernellab._model.errors import UsageError
from kernellab._model.options import ALL_GPUS, Options
from kernellab._model.replay import Replay
from kernellab._model.run import FAILURES, Run
from kernellab._remote.upload import upload_of
from kernellab._report.progress import progress_bar
from kernellab._results.result import Interrupted, Result
from kernellab._session.compile_fallback import compile_the_rest
from kernellab._session.resume import ResumeState
from kernellab._workers.executor import Station
from kernellab._workers.pool import Unreachable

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
        self._dependencies: dict[Path, Dependencies] = {}
        self._resume: ResumeState | None = None
        self._in_process: str | None = None
        self._on_cpu = False

    def run(self, problem: object, impls: Sequence[object], baseline: object) -> Result:
        ref, objects = named(problem, impls, baseline)
        names = (*ref.impls, ref.baseline)
        if self._options.launch and not any(map(names_a_kernel, names)):
            flag = next(iter(self._options.launch)).replace("_", "-")
            raise UsageError(f"--{flag} is for a kernel in a file. Name one, such as add.cu.")
        if self._options.on and self._options.compile_only and self._command != "compile":
            raise UsageError("Only compiling is asked for, and that is done here. Leave out --on.")
        if self._options.on and self._options.save_failed:
            raise UsageError("--save-failed would leave its bundles on the far side. Run it there.")
        with self._keeping_what_is_finished():
            if objects is None:
                return self._in_workers(ref)
            try:
                return self._in_workers(replace(ref, pickled=pack(objects, self._dependencies)))
            except NotPortable as why:
                return self._in_this_process(ref, objects, why)

    def replay(self, replay: Replay) -> Result:
        with self._keeping_what_is_finished():
            return self._in_workers(ProblemRef(None, [], replay=replay))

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
        return bool(self._options.on) or self._options.device == ALL_GPUS

    def _options_here(self) -> Options:
        """For compiling, which never leaves this machine."""
        device = self._options.device
        return replace(self._options, on=None, device=None if device == ALL_GPUS else device)

    def _in_workers(self, ref: ProblemRef) -> Result:
        if self._only_compiles():
            return compiling.build(compiling.plan(ref, self._options_here()))
        with calling() as call:
            self._resume = self._ledger_for(ref, call)
            if self._resume and (whole := self._resume.whole()):
                call.reused += len(whole[0])
                return Result(_runs(whole[0]), whole[1])
            if self._is_spread():
                self._spread_out(ref, call)
            else:
                self._on_one_gpu(ref, call, Station(self._options.device))
        if self._command != "tune" and not ref.replay:
            self._compile_the_rest(ref)
        if self._resume:
            self._resume.close([slot.key for slot in self._slots], self._environment)
        return self._result()

    def _in_this_process(self, ref: ProblemRef, objects: PythonObjects, why: NotPortable) -> Result:
        if self._only_compiles() or self._is_spread():
            what = "Compiling" if self._only_compiles() else "Running elsewhere"
            raise UsageError(
                f"{what} needs a worker, and this cannot be sent to one ({why}). "
                "Name it as 'file.py:name'."
            ) from None
        self._in_process = (
            "It ran in the calling process, with no time limit and no guard pages, "
            f"since it cannot be sent to a worker ({why}). Name it as 'file.py:name'."
        )
        self._resume = None  # Nothing could tell whether such an object has changed.
        with calling() as call:
            self._on_one_gpu(ref, call, Station(self._options.device, objects))
        return self._result()

    def _ledger_for(self, ref: ProblemRef, call: Call) -> ResumeState | None:
        if not call.journal:
            return None
        try:
            sources = source_files_of(ref, self._options.send, self._dependencies.items())
        except UsageError as error:
            print(f"warning: This cannot be resumed. {error}", file=sys.stderr)
            return None
        sources.fixed |= headers_in_the_environment(sources)
        return ResumeState(call.journal, self._command, ref, self._options, sources)

    def _on_one_gpu(self, ref: ProblemRef, call: Call, station: Station) -> None:
        def finish(jobs: Sequence[CaseJob]) -> Iterator[tuple[int, Finished]]:
            slots = {id(slot.job): slot for slot in self._slots}
            for index, job in enumerate(jobs):
                yield index, station.finish(job, partial(setattr, slots[id(job)], "outcome"))

        with contextlib.closing(station):
            self._see_through(ref, call, station.plan, finish)

    def _spread_out(self, ref: ProblemRef, call: Call) -> None:
        options, upload = self._options, None
        if options.on:
            upload = upload_of(source_files_of(ref, options.send, self._dependencies.items()))
        spread = call.spread(options)
        finish = partial(spread.finish, upload=upload, environment=self._environment)
        self._see_through(ref, call, partial(spread.plan, upload=upload), finish)

    def _see_through(self, ref: ProblemRef, call: Call, plan: _Plan, finish: _Finish) -> None:
        resume = self._resume
        with progress_bar() as progress:
            bar = progress.add_task("loading", total=None)
            planned = plan(PlanJob(self._command, ref, self._options))
            self._environment.update(planned.environment)
            self._on_cpu = planned.info.kind == "cpu"
            if resume:
                resume.note(planned, [] if self._options.on else planned.modules)
            screenings = [job for job in planned.jobs if job.action != self._command]
            later = planned.jobs[len(screenings) :]
            seen = {_key(job, state) for job in later for state in job.states}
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
                    if (key := _key(job, job.states[0])) not in seen:
                        seen.add(key)
                        jobs.append(replace(job, ref=ref))

    def _slot_for(self, job: CaseJob) -> _Slot:
        if not self._resume:
            return _Slot(job, "")
        key = self._resume.key_of(job)
        return _Slot(job, key, self._resume.earlier(key))

    def _keep(self, slot: _Slot, outcome: Finished) -> None:
        slot.outcome = replace(outcome, states=list(map(_keep_winner, outcome.states)))
        if self._resume:
            self._resume.add(slot.key, slot.outcome)

    def _compile_the_rest(self, ref: ProblemRef) -> None:
        finished = [(slot, slot.outcome) for slot in self._slots if slot.outcome]
        done = [(slot.job.case, list(outcome.states)) for slot, outcome in finished]
        compile_the_rest(ref, self._options_here(), done, self._on_cpu)
        for (slot, outcome), (_, states) in zip(finished, done, strict=True):
            if states != outcome.states:
                slot.outcome = replace(outcome, states=states)
                if self._resume:
                    self._resume.add(slot.key, slot.outcome)

    def _result(self, interrupted: bool = False) -> Result:
        runs = _runs([slot.outcome for slot in self._slots if slot.outcome])
        if self._in_process:
            runs = [replace(run, notes=[*run.notes, self._in_process]) for run in runs]
        return Result(runs, self._environment, interrupted)


def _runs(outcomes: list[Finished]) -> list[Run]:
    """After Ctrl-C, what was checked and not yet timed keeps its verdict."""
    states = [state for outcome in outcomes for state in outcome.states]
    passed = Counter(e.impl for e in states if e.stage == "screened" and e.run.verdict == "right")

    def noted(state: RunState) -> Run:
        run, count = state.run, passed[state.impl]
        note = f"It is also right at {count} awkward size{'s' * (count != 1)}."
        return replace(run, notes=[*run.notes, note]) if count and run.verdict == "right" else run

    return [noted(state) for state in states if state.stage in ("checked", "done")]


def _screened(outcome: Finished) -> Finished:
    states = [
        e if e.run.verdict in FAILURES else replace(e, stage="screened") for e in outcome.states
    ]
    return Finished(states, [])


def _without_failed(jobs: list[CaseJob], screenings: list[Finished]) -> list[CaseJob]:
    """Nothing wrong is given a time."""
    runs = [(e.impl, e.run) for outcome in screenings for e in outcome.states]
    failed = {(impl, run.dtype, run.layout) for impl, run in runs if run.verdict in FAILURES}

    def rest(job: CaseJob) -> list[RunState]:
        return [e for e in job.states if (e.impl, e.run.dtype, e.run.layout) not in failed]

    return [replace(job, states=rest(job)) for job in jobs if rest(job)]


def _key(job: CaseJob, state: RunState) -> tuple[object, ...]:
    return (state.impl, str(job.case), job.case.dtype, job.case.layout)


def _keep_winner(state: RunState) -> RunState:
    run = state.run
    if state.winner_key and run.best and run.config:
        try:
            save_winner(state.winner_key, run)
        except UsageError as error:
            warning = f"The winner was not kept. {error} KERNELLAB_CACHE names the folder."
            return replace(state, run=replace(run, warnings=[*run.warnings, warning]))
    return state
