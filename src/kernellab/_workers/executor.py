"""Sees jobs through on this machine: a fault costs one verdict, and a fresh worker goes on."""

import socket
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from kernellab._jobs.pickling import NotPortable, PythonObjects
from kernellab._jobs.records import (
    CaseJob,
    Ended,
    Event,
    Finished,
    FollowUp,
    Found,
    Job,
    PlanJob,
    Planned,
    RunState,
    StepJob,
    Update,
)
from kernellab._model.errors import UsageError
from kernellab._runtimes import device_kind
from kernellab._toolchains.sanitizer import find_sanitizer
from kernellab._workers.early import take_early_worker
from kernellab._workers.forkserver import FAKE_GPU, ServerLost
from kernellab._workers.precompile import precompiling
from kernellab._workers.process import WorkerProcess
from kernellab._workers.tools import sanitized
from kernellab._workers.worker import Fault, InProcess, LocalWorker

_Job = TypeVar("_Job", PlanJob, CaseJob)
_MOST_SERVERS_LOST = 2


class LocalExecutor:
    """With `objects`, it all happens in this process.

    Attributes:
        unfinished: What is known so far of the job that is running, for after Ctrl-C.
    """

    def __init__(
        self, device: str | None = None, among: int = 1, objects: PythonObjects | None = None
    ) -> None:
        self.name, self.among = f"{socket.gethostname()} {device}", among
        self.unfinished: Finished | None = None
        self._device, self._objects = device, objects
        self._worker: LocalWorker | InProcess | None = None
        self._purpose: object = None
        self._planned: Planned | None = None
        self._is_stopped, self._servers_lost = False, 0

    def open(self) -> None:
        """A worker starts with the first job."""

    def plan(self, job: PlanJob) -> Planned:
        events: list[Event] = []
        while not events:
            try:
                with suppress(ServerLost):
                    events = list(self._events(self._on_its_device(job)))
            except Fault as fault:
                raise UsageError(fault.reason) from None
        self._planned = planned = next(event for event in events if isinstance(event, Planned))
        if job.options.sanitize and planned.jobs and job.action != "compile":
            if planned.info.kind != "cuda":
                host = socket.gethostname()
                raise UsageError(f"--sanitize needs a CUDA GPU. Leave it out on {host}.")
            if self._objects:
                raise UsageError("sanitize needs its own process. Name the kernel as file.py:name.")
            find_sanitizer()
        return replace(planned, jobs=[replace(each, ref=job.ref) for each in planned.jobs])

    def finish(self, job: CaseJob) -> Finished:
        job, another = self._on_its_device(job), partial(LocalExecutor, self._device)
        if job.options.sanitize and job.action in ("check", "bench", "tune"):
            job = sanitized(job, another)
        self.unfinished = outcome = Finished(list(job.states), [])
        if job.action == "tune" and self._planned and not self._objects:
            with precompiling(job, another, self._planned, self.among):
                self._run(replace(job, action="screen"), outcome)
        self._run(job, outcome)
        self.unfinished = None
        return outcome

    def run_step(self, job: StepJob) -> Iterator[Found]:
        """Raises Fault if the worker is lost."""
        for _ in range(_MOST_SERVERS_LOST + 1):
            with suppress(ServerLost):
                yield from (event for event in self._events(job) if isinstance(event, Found))
                return

    def stop(self) -> None:
        self._is_stopped = True
        if isinstance(worker := self._worker, LocalWorker):
            worker.interrupt()

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if isinstance(worker, LocalWorker):
            worker.close()

    def _run(self, job: CaseJob, outcome: Finished) -> None:
        """Each restart has settled a run, changed the timer or lost a server, so this ends."""
        states = outcome.states
        while any(state.stage != "done" for state in states):
            try:
                for event in self._events(replace(job, states=list(states))):
                    if isinstance(event, Update):
                        states[event.index] = event.state
                    elif isinstance(event, FollowUp):
                        outcome.follow_ups.append(replace(event.job, ref=job.ref))
                    elif isinstance(event, Ended) and event.how == "timer lost":
                        job = replace(job, options=replace(job.options, timer="events"))
                    elif isinstance(event, Ended) and (event.how == "done" or job.action == "call"):
                        return
            except Fault as fault:
                _blame(fault, states)
            except ServerLost:
                continue

    def _on_its_device(self, job: _Job) -> _Job:
        return replace(job, options=replace(job.options, device=self._device or job.options.device))

    def _events(self, job: Job) -> Iterator[Event]:
        try:
            for event in self._worker_for(job).run(job):
                if isinstance(event, Ended) and event.how != "done":
                    self.close()
                    if event.how == "bad":
                        raise event.as_error()
                    if event.how == "not portable":
                        raise NotPortable(event.message)
                if isinstance(event, Ended):
                    self._servers_lost = 0
                yield event
        except Fault:
            self.close()
            raise
        except ServerLost:
            self.close()
            self._servers_lost += 1
            if self._servers_lost > _MOST_SERVERS_LOST:
                raise UsageError(
                    "The fork server is killed each time that this runs. See whether your code "
                    "signals its parent process, or the machine is out of memory."
                ) from None
            raise

    def _worker_for(self, job: Job) -> LocalWorker | InProcess:
        """A worker sees one problem. One that compiles sees one implementation and one target."""
        kind = device_kind(self._device) if self._device else "auto"
        kind = {"compile": FAKE_GPU, "trace": "cuda"}.get(job.action, kind)
        built = (job.target, job.states[0].impl) if isinstance(job, CaseJob) and job.target else ()
        # A library's cubin shows only as it is loaded, so tracing takes a fresh one each time.
        if self._purpose != (job.ref, kind, built) or job.action == "trace":
            self._purpose = job.ref, kind, built
            self.close()
        if self._worker is None and not self._is_stopped:
            is_usual = kind == "auto" and isinstance(job, PlanJob) and not job.options.device
            early = take_early_worker(is_usual and not self._objects)
            self._worker = (
                InProcess(self._objects)
                if self._objects
                else LocalWorker(early or WorkerProcess(kind))
            )
        if self._worker is None or self._is_stopped:
            raise UsageError("The run was stopped.")
        return self._worker


def _blame(fault: Fault, states: list[RunState]) -> None:
    """A fault in the reference, or in the lab's own work, ends the case for all who are left."""
    culprit, is_open = fault.step.index, [s.stage in ("waiting", "checked") for s in states]
    if culprit is not None and (extra := fault.step.extra):
        is_its_own = fault.step.is_its_code
        states[culprit] = states[culprit].without(extra, fault.reason if is_its_own else None)
        return
    if not any(is_open):
        states[:] = [replace(state, stage="done") for state in states]
    if culprit is not None and is_open[culprit]:
        indices, reason = [culprit], fault.reason
    else:
        indices = [index for index in range(len(states)) if is_open[index]]
        reason = f"The case could not be finished, through no fault that it showed. {fault.reason}"
    for index in indices:
        run = replace(states[index].run, verdict=fault.verdict, reason=reason)
        states[index] = replace(states[index], run=run, stage="done")
