"""One call of check, bench or tune: arguments to jobs, jobs to a worker, runs to a Result."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from kernellab._api import compiling
from kernellab._api.fallback import compile_the_rest
from kernellab._api.result import Interrupted, Result
from kernellab._bench.winners import save_winner
from kernellab._launch.flags import names_a_kernel
from kernellab._model.cases import Case
from kernellab._model.errors import UsageError
from kernellab._model.options import Options
from kernellab._model.replay import Replay
from kernellab._model.run import Run
from kernellab._report.progress import progress_bar
from kernellab._runtimes import device_kind
from kernellab._toolchains.sanitizer import find_sanitizer
from kernellab._workers.jobs import CaseJob, Command, Entrant, FollowUp, PlanJob, Planned, Subject
from kernellab._workers.local import InProcess, LocalWorker, Worker
from kernellab._workers.nursery import IN_WORKER
from kernellab._workers.parcel import NotPortable, Parcel, pack
from kernellab._workers.sanitizing import sanitized
from kernellab._workers.supervisor import Supervisor
from kernellab._workers.warming import warming


class Session:
    def __init__(self, command: Command, options: Options) -> None:
        if os.environ.get(IN_WORKER):
            raise UsageError(
                f"The file calls kl.{command} while the lab imports it. "
                'Put that call under `if __name__ == "__main__":`.'
            )
        self._command, self._options = command, options
        self._entrants: list[list[Entrant]] = []
        self._cases: list[Case] = []
        self._environment: dict[str, str | None] = {}
        self._in_process: str | None = None

    def run(self, problem: object, impls: Sequence[object], baseline: object) -> Result:
        problem, baseline, *impls = map(_path_as_text, (problem, baseline, *impls))
        subject = Subject(_name(problem), [_name(impl) for impl in impls], _name(baseline))
        kind = device_kind(self._options.device) if self._options.device else "auto"
        if self._options.launch and not any(map(names_a_kernel, (*impls, baseline))):
            flag = next(iter(self._options.launch)).replace("_", "-")
            raise UsageError(f"--{flag} is for a kernel in a file. Name one, such as add.cu.")
        try:
            if all(isinstance(given, str) for given in (problem, *impls, baseline or "")):
                return self._in_workers(subject, kind)
            from kernellab._check.settings import TorchSettings

            parcel = Parcel(problem, list(impls), baseline, TorchSettings.current())
            try:
                return self._in_workers(replace(subject, pickled=pack(parcel)), kind)
            except NotPortable as why:
                if self._only_compiles():
                    raise UsageError(
                        f"Compiling needs a worker, and this cannot be sent to one ({why}). "
                        "Name it as 'file.py:name'."
                    ) from None
                self._in_process = (
                    "It ran in the calling process, with no time limit and no unmapped pages, "
                    f"since it cannot be sent to a worker ({why}). Name it as 'file.py:name'."
                )
                self._see_through(subject, partial(InProcess, parcel))
            return self._result()
        except KeyboardInterrupt as interrupt:
            if self._only_compiles() and isinstance(interrupt, Interrupted):
                raise
            raise Interrupted(self._result(interrupted=True)) from None

    def _only_compiles(self) -> bool:
        return self._command == "compile" or self._options.compile_only

    def _in_workers(self, subject: Subject, kind: str) -> Result:
        if self._only_compiles():
            return compiling.build(compiling.plan(subject, self._options))
        self._see_through(subject, partial(LocalWorker, kind))
        if self._command != "tune":
            done = list(zip(self._cases, self._entrants, strict=True))
            compile_the_rest(subject, self._options, done)
        return self._result()

    def _see_through(self, subject: Subject, new_worker: Callable[[], Worker]) -> None:
        with progress_bar() as progress, Supervisor(new_worker) as supervisor:
            bar = progress.add_task("loading", total=None)
            planned = supervisor.plan(PlanJob(self._command, subject, self._options))
            self._environment = dict(planned.environment)
            self._require_sanitizer(planned)
            jobs, seen = deque(planned.jobs), {_key(j, e) for j in planned.jobs for e in j.entrants}
            while jobs:
                job, done = jobs.popleft(), len(self._entrants)
                progress.update(
                    bar, completed=done, total=done + 1 + len(jobs), description=str(job.case)
                )
                if self._options.sanitize:
                    job = sanitized(job)
                self._cases.append(job.case)
                self._entrants.append(list(job.entrants))
                follow_ups = []
                if job.action == "tune" and not self._in_process:
                    with warming(job, new_worker, planned.free_bytes):
                        follow_ups += self._follow(supervisor, replace(job, action="screen"))
                follow_ups += self._follow(supervisor, job)
                for follow_up in follow_ups:
                    if (key := _key(follow_up, follow_up.entrants[0])) not in seen:
                        seen.add(key)
                        jobs.append(follow_up)

    def _follow(self, supervisor: Supervisor, job: CaseJob) -> list[CaseJob]:
        """Takes the current case's entrants through a job, and returns its follow-ups."""
        entrants, follow_ups = self._entrants[-1], []
        for event in supervisor.run(replace(job, entrants=entrants)):
            if isinstance(event, FollowUp):
                follow_ups.append(event.job)
            else:
                entrants[event.index] = _keep_winner(event.entrant)
        return follow_ups

    def replay(self, replay: Replay) -> Result:
        kind = device_kind(str(self._options.device))
        try:
            self._see_through(Subject(None, [], replay=replay), partial(LocalWorker, kind))
        except KeyboardInterrupt:
            raise Interrupted(self._result(interrupted=True)) from None
        return self._result()

    def _require_sanitizer(self, planned: Planned) -> None:
        if not self._options.sanitize:
            return
        if planned.card.kind != "cuda":
            raise UsageError("--sanitize needs a CUDA card. Leave it out on this machine.")
        if self._in_process:
            raise UsageError("sanitize needs its own process. Name the kernel as 'file.py:name'.")
        find_sanitizer()

    def _result(self, interrupted: bool = False) -> Result:
        """After Ctrl-C, what was checked and not yet timed keeps its verdict."""
        runs: list[Run] = [e.run for group in self._entrants for e in group if e.state != "waiting"]
        if self._in_process:
            runs = [replace(run, notes=[*run.notes, self._in_process]) for run in runs]
        return Result(runs, self._environment, interrupted)


def _path_as_text(given: object) -> object:
    return os.fspath(given) if isinstance(given, os.PathLike) else given


def _name(given: object) -> str | None:
    return given if isinstance(given, str) else None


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
