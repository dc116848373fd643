"""One GPU on this machine, and all that a case takes there: sanitizing, warming, a worker."""

import socket
from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from kernellab._jobs.pickling import PythonObjects
from kernellab._jobs.records import CaseJob, Finished, FollowUp, PlanJob, Planned, Update
from kernellab._model.errors import UsageError
from kernellab._runtimes import device_kind
from kernellab._toolchains.sanitizer import find_sanitizer
from kernellab._workers.precompile import warming
from kernellab._workers.sanitizer import sanitized
from kernellab._workers.supervisor import Supervisor
from kernellab._workers.worker import InProcess, LocalWorker, Worker


class Station:
    """With a `objects`, it all happens in this process. `among` stations share the host's cores."""

    def __init__(
        self, device: str | None, objects: PythonObjects | None = None, among: int = 1
    ) -> None:
        kind = device_kind(device) if device else "auto"
        self._start: Callable[[], Worker] = (
            partial(InProcess, objects) if objects else partial(LocalWorker, kind)
        )
        self._supervisor = Supervisor(self._new_worker)
        self._in_process, self._among = objects is not None, among
        self._planned: Planned | None = None
        self._is_stopped = False

    def plan(self, job: PlanJob) -> Planned:
        self._planned = planned = self._supervisor.plan(job)
        if job.options.sanitize and planned.jobs:
            if planned.info.kind != "cuda":
                host = socket.gethostname()
                raise UsageError(f"--sanitize needs a CUDA GPU. Leave it out on {host}.")
            if self._in_process:
                raise UsageError(
                    "sanitize needs its own process. Name the kernel as 'file.py:name'."
                )
            find_sanitizer()
        return planned

    def finish(self, job: CaseJob, watch: Callable[[Finished], None] | None = None) -> Finished:
        """`watch` is given the outcome at the start, and may look at it as it grows."""
        if job.options.sanitize:
            job = sanitized(job)
        outcome = Finished(list(job.states), [])
        if watch:
            watch(outcome)
        if job.action == "tune" and self._planned and not self._in_process:
            with warming(job, self._new_worker, self._planned, self._among):
                self._follow(self._supervisor.run(replace(job, action="screen")), outcome)
        self._follow(self._supervisor.run(replace(job, states=outcome.states)), outcome)
        return outcome

    def stop(self) -> None:
        """Ends its work from another thread. What it still returns is not to be believed."""
        self._is_stopped = True
        self._supervisor.interrupt()

    def close(self) -> None:
        self._supervisor.retire()

    def _new_worker(self) -> Worker:
        if self._is_stopped:
            raise UsageError("The run was stopped.")
        return self._start()

    @staticmethod
    def _follow(events: Iterator[Update | FollowUp], outcome: Finished) -> None:
        for event in events:
            if isinstance(event, FollowUp):
                outcome.follow_ups.append(event.job)
            else:
                outcome.states[event.index] = event.state
