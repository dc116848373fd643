"""Sees jobs through: a fault costs one verdict, and the rest goes on in a fresh worker."""

from collections.abc import Callable, Iterator
from types import TracebackType

from msgspec.structs import replace

from kernellab._jobs.pickling import NotPortable
from kernellab._jobs.records import (
    CaseJob,
    Ended,
    Event,
    FollowUp,
    Job,
    PlanJob,
    Planned,
    RunState,
    Update,
)
from kernellab._model.errors import UsageError
from kernellab._workers.worker import Fault, LocalWorker, Worker


class Supervisor:
    def __init__(self, new_worker: Callable[[], Worker]) -> None:
        self._new_worker = new_worker
        self._worker: Worker | None = None

    def __enter__(self) -> "Supervisor":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.retire()

    def retire(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.close()

    def interrupt(self) -> None:
        """Ends the worker from another thread than the one that waits for it."""
        if isinstance(worker := self._worker, LocalWorker):
            worker.interrupt()

    def plan(self, job: PlanJob) -> Planned:
        try:
            events = list(self._events(job))
        except Fault as fault:
            raise UsageError(fault.reason) from None
        planned = next(event for event in events if isinstance(event, Planned))
        return replace(planned, jobs=[replace(each, ref=job.ref) for each in planned.jobs])

    def run(self, job: CaseJob) -> Iterator[Update | FollowUp]:
        """Each restart has settled an implementation or changed the timer, so this comes to an end."""
        states, options = list(job.states), job.options
        while any(e.stage != "done" for e in states):
            try:
                for event in self._events(replace(job, states=states, options=options)):
                    if isinstance(event, Update):
                        states[event.index] = event.state
                        yield event
                    elif isinstance(event, FollowUp):
                        yield FollowUp(replace(event.job, ref=job.ref))
                    elif isinstance(event, Ended) and event.how == "timer lost":
                        options = replace(options, timer="events")
                    elif isinstance(event, Ended) and (event.how == "done" or job.action == "warm"):
                        return
            except Fault as fault:
                for update in _blamed(fault, states):
                    states[update.index] = update.state
                    yield update

    def _events(self, job: Job) -> Iterator[Event]:
        self._worker = self._worker or self._new_worker()
        try:
            for event in self._worker.run(job):
                if isinstance(event, Ended) and event.how != "done":
                    self.retire()
                    if event.how == "bad":
                        raise UsageError(event.message)
                    if event.how == "not portable":
                        raise NotPortable(event.message)
                yield event
        except Fault:
            self.retire()
            raise


def _blamed(fault: Fault, states: list[RunState]) -> list[Update]:
    """A fault in the reference, or in the lab's own work, ends the case for all who are left."""
    culprit = fault.step.index
    if culprit is not None and states[culprit].stage != "done":
        indices, reason = [culprit], fault.reason
    else:
        indices = [i for i, e in enumerate(states) if e.stage != "done"]
        reason = f"The case could not be finished, through no fault that it showed. {fault.reason}"
    updates = []
    for index in indices:
        run = replace(states[index].run, verdict=fault.verdict, reason=reason)
        updates.append(Update(index, replace(states[index], run=run, stage="done")))
    return updates
