"""Hands cases to whichever seat is free, and to another if that one is lost.

A case runs whole on one GPU. What a lost seat had done of it is dropped, so nothing counts twice.
"""

import contextlib
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from kernellab._jobs.records import CaseJob, Finished, PlanJob, Planned
from kernellab._model.errors import UsageError
from kernellab._remote.attempts import LostWhileRunning, as_asked, attempt, who, with_blame
from kernellab._remote.executor import Lost, Seat
from kernellab._remote.upload import Upload

PATIENCE_SECONDS = 300.0
_TRIES = 2
_POLL_SECONDS = 0.1
_PARTING_SECONDS = 10.0
_T = TypeVar("_T")


class Unreachable(Exception):
    """No seat is left, and there was one."""


@dataclass
class _Batch:
    """Tasks that one caller waits for. Each gives its place, and its value or its exception."""

    outcomes: queue.SimpleQueue[tuple[int, Any]] = field(default_factory=queue.SimpleQueue)
    is_abandoned: bool = False


class Spread:
    def __init__(self, seats: Sequence[Seat]) -> None:
        self._seats = seats
        self._tasks: queue.SimpleQueue[tuple[_Batch, int, Callable[[Seat], object]] | None]
        self._tasks = queue.SimpleQueue()
        self._open: set[Seat] = set()
        self._gone: queue.SimpleQueue[Exception] = queue.SimpleQueue()
        self._left, self._has_answered, self._is_closed = len(seats), False, False
        self._last_error = ""
        self._threads = [threading.Thread(target=self._serve, args=[s], daemon=True) for s in seats]
        for thread in self._threads:
            thread.start()

    def plan(self, job: PlanJob, upload: Upload | None) -> Planned:
        [(_, planned)] = self._each([lambda seat: seat.plan(job, upload)])
        assert isinstance(planned, Planned)
        jobs = [as_asked(each, job.options) for each in planned.jobs]
        return replace(planned, jobs=jobs)

    def finish(
        self, jobs: Sequence[CaseJob], upload: Upload | None, environment: dict[str, str | None]
    ) -> Iterator[tuple[int, Finished]]:
        """Gives each job's place and outcome as it ends. Other versions join the `environment`."""
        run = partial(attempt, upload=upload, environment=environment)
        troubled = []
        for index, outcome in self._each([partial(run, job=job) for job in jobs]):
            if outcome:
                yield index, outcome
            else:
                troubled.append(index)
        for index in troubled:
            yield index, self._one_by_one(jobs[index], run)

    def close(self) -> None:
        self._is_closed = True
        for seat in self._seats:
            self._tasks.put(None)
            seat.stop()
        deadline = time.monotonic() + _PARTING_SECONDS
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def _one_by_one(self, job: CaseJob, run: Callable[..., Finished]) -> Finished:
        """Finds whose doing the losses are, while nothing else runs that could be to blame."""

        def alone(**changes: object) -> Finished | None:
            [(_, outcome)] = self._each([partial(run, job=job, **changes)])
            return outcome

        waiting = [who(state) for state in job.states if state.stage == "waiting"]
        own = f"Its machine was lost each of {_TRIES} times that it ran alone."
        blamed = {one: own for one in waiting if not alone(only=one)}
        if outcome := alone(blamed=blamed):
            return outcome
        shared = (
            "The case could not be finished, through no fault that it showed. Its machine was "
            "lost each time."
        )
        return Finished(with_blame(job.states, dict.fromkeys(waiting, shared) | blamed), [])

    def _each(self, tasks: Sequence[Callable[[Seat], _T]]) -> Iterator[tuple[int, _T | None]]:
        """None stands for a task whose seat was lost each time that it ran."""
        batch, left = _Batch(), len(tasks)
        while_running, before_running = [0] * left, [0] * left
        for index, task in enumerate(tasks):
            self._tasks.put((batch, index, task))
        try:
            while left:
                index, outcome = self._next(batch)
                if isinstance(outcome, LostWhileRunning):
                    while_running[index] += 1
                elif isinstance(outcome, Lost):
                    before_running[index] += 1
                elif isinstance(outcome, Exception):
                    raise outcome
                if before_running[index] > _TRIES * (len(self._seats) + 1):
                    raise self._giving_up(f"The machine is lost each time that it loads. {outcome}")
                if isinstance(outcome, Lost) and while_running[index] < _TRIES:
                    print(f"warning: {outcome} Its case runs again.", file=sys.stderr)
                    self._tasks.put((batch, index, tasks[index]))
                    continue
                left, self._has_answered = left - 1, True
                yield index, None if isinstance(outcome, Lost) else outcome
        finally:
            batch.is_abandoned = True

    def _next(self, batch: _Batch) -> tuple[int, Any]:
        since = time.monotonic()
        while True:
            with contextlib.suppress(queue.Empty):
                return batch.outcomes.get(timeout=_POLL_SECONDS)
            while not self._gone.empty():
                error, self._left = self._gone.get(), self._left - 1
                if not isinstance(error, UsageError):
                    raise error
                self._last_error = str(error)
                if self._left:
                    print(f"warning: {error} The others go on.", file=sys.stderr)
            if not self._left and batch.outcomes.empty():
                raise self._giving_up(self._last_error)
            if self._open:
                since = time.monotonic()
            elif time.monotonic() - since > PATIENCE_SECONDS:
                raise self._giving_up(f"No GPU has been free for {PATIENCE_SECONDS:g} s.")

    def _giving_up(self, why: str) -> Exception:
        return Unreachable(why) if self._has_answered else UsageError(why)

    def _serve(self, seat: Seat) -> None:
        try:
            while not self._is_closed:
                _open(seat)
                self._open.add(seat)
                self._work(seat)
                self._open.discard(seat)
        except Exception as error:
            self._gone.put(error)
        finally:
            seat.close()

    def _work(self, seat: Seat) -> None:
        """Returns once the seat is lost, or the work is over."""
        while not self._is_closed and (taken := self._tasks.get()):
            batch, index, task = taken
            try:
                if not batch.is_abandoned:
                    batch.outcomes.put((index, task(seat)))
            except Exception as error:
                batch.outcomes.put((index, error))
                if isinstance(error, Lost):
                    return


def _open(seat: Seat) -> None:
    for tries_left in reversed(range(_TRIES + 1)):
        try:
            return seat.open()
        except Lost as lost:
            if not tries_left:
                raise UsageError(str(lost)) from None
    return None
