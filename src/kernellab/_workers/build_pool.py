"""Runs builds side by side, each in a worker that has seen no other implementation or target."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

import psutil
from msgspec.structs import replace

from kernellab._jobs.records import CaseJob, FollowUp, RunState
from kernellab._workers.supervisor import Supervisor
from kernellab._workers.worker import LocalWorker

_MOST_WORKERS = 16
_WORKER_BYTES = 1 << 30

Place = tuple[int, ...]
"""A job's place in the plan. One that follows from another comes directly after it."""


class BuildPool:
    """`finished` holds each job with its one implementation as it ended, also after Ctrl-C."""

    def __init__(
        self, new_worker: Callable[[], LocalWorker], advance: Callable[[int, int], None]
    ) -> None:
        self.finished: dict[Place, CaseJob] = {}
        self._new_worker, self._advance = new_worker, advance
        self._own = threading.local()
        self._supervisors: list[Supervisor] = []
        self._workers: list[LocalWorker] = []
        self._pending: list[Future[None]] = []
        self._stopping = False

    def run(self, jobs: list[CaseJob]) -> None:
        room = psutil.virtual_memory().available // _WORKER_BYTES
        count = max(1, min(_MOST_WORKERS, len(os.sched_getaffinity(0)), room))
        self._threads = ThreadPoolExecutor(count)
        try:
            for index, job in enumerate(jobs):
                self._submit((index,), job)
            while running := [future for future in self._pending[:] if not future.done()]:
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    future.result()
                self._advance(len(self.finished), len(self._pending))
            for future in self._pending:
                future.result()
        finally:
            self._stopping = True
            for worker in self._workers:
                worker.interrupt()
            self._threads.shutdown(cancel_futures=True)
            for supervisor in self._supervisors:
                supervisor.retire()

    def _submit(self, place: Place, job: CaseJob) -> None:
        self._pending.append(self._threads.submit(self._build, place, job))

    def _start_worker(self) -> LocalWorker:
        if self._stopping:
            raise KeyboardInterrupt
        self._workers.append(worker := self._new_worker())
        return worker

    def _supervisor_for(self, job: CaseJob) -> Supervisor:
        own, purpose = self._own, (job.states[0].impl, job.target)
        if not hasattr(own, "supervisor"):
            own.supervisor = Supervisor(self._start_worker)
            self._supervisors.append(own.supervisor)
        elif own.purpose != purpose:
            own.supervisor.retire()
        own.purpose = purpose
        supervisor: Supervisor = own.supervisor
        return supervisor

    def _build(self, place: Place, job: CaseJob) -> None:
        state: RunState = job.states[0]
        for count, event in enumerate(self._supervisor_for(job).run(job)):
            if isinstance(event, FollowUp):
                self._submit((*place, count), event.job)
            else:
                state = event.state
        if not self._stopping:
            self.finished[place] = replace(job, states=[state])
