"""Hands tasks to whichever executor is free, and to another if that one is lost.

A task runs whole on one executor. What a lost one had done of it is dropped.
"""

import contextlib
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import methodcaller
from typing import Any, Protocol, TypeVar

from kernellab._jobs.records import CaseJob, Finished, PlanJob, Planned
from kernellab._model.errors import UsageError

TRIES = 2
PATIENCE_SECONDS = 300.0
_POLL_SECONDS = 0.1
_PARTING_SECONDS = 10.0
_T = TypeVar("_T")


class Lost(Exception):
    """The connection or the machine went away. That alone says nothing about a kernel."""


class LostWhileRunning(Lost):
    """Only this kind of loss can be a kernel's doing."""


class Unreachable(Exception):
    """No executor is left, and there was one."""


class Executor(Protocol):
    """Runs jobs on one device. One thread uses it, and only `stop` may come from another.

    Attributes:
        among: How many executors may share its machine.
    """

    name: str
    among: int

    def open(self) -> None:
        """Waits until it can take a job, after a loss too. UsageError says that it never will."""

    def plan(self, job: PlanJob) -> Planned: ...

    def finish(self, job: CaseJob) -> Finished: ...

    def stop(self) -> None:
        """Ends its work. What it still returns is not to be believed."""

    def close(self) -> None: ...


def cores() -> int:
    return len(os.sched_getaffinity(0))


@dataclass
class _Batch:
    """Tasks that one caller waits for. Each gives its place, and its value or its exception."""

    outcomes: queue.SimpleQueue[tuple[int, Any]] = field(default_factory=queue.SimpleQueue)
    is_abandoned: bool = False


class Pool(contextlib.AbstractContextManager["Pool"]):
    """Each executor has a thread, unless there is one and it runs `inline`, in the caller's."""

    def __init__(self, executors: Sequence[Executor], inline: bool = False) -> None:
        self._executors, self._inline = executors, inline
        self._tasks: queue.SimpleQueue[tuple[_Batch, int, Callable[[Executor], object]] | None]
        self._tasks = queue.SimpleQueue()
        self._open: set[Executor] = set()
        self._gone: queue.SimpleQueue[Exception] = queue.SimpleQueue()
        self._left, self._has_answered, self._is_closed = len(executors), False, False
        self._last_error = ""
        self._threads = [
            threading.Thread(target=self._serve, args=[executor], daemon=True)
            for executor in ([] if inline else executors)
        ]
        for thread in self._threads:
            thread.start()

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        for executor in self._executors:
            self._tasks.put(None)
            executor.close() if self._inline else executor.stop()
        deadline = time.monotonic() + _PARTING_SECONDS
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def plan(self, job: PlanJob) -> Planned:
        [(_, planned)] = self.map([methodcaller("plan", job)])
        assert isinstance(planned, Planned)
        return planned

    def finish(
        self, jobs: Sequence[CaseJob], environment: dict[str, str | None]
    ) -> Iterator[tuple[int, Finished]]:
        """Each job's place and outcome, as it ends. Other machines add to the `environment`."""
        ended = self.map([methodcaller("finish", job) for job in jobs])
        return ((index, outcome) for index, outcome in ended if outcome)

    def submit(self, tasks: Sequence[Callable[[Executor], object]]) -> _Batch:
        batch = _Batch()
        for index, task in enumerate(tasks):
            self._tasks.put((batch, index, task))
        return batch

    def drain(self) -> None:
        """Waits for the tasks that have started, and drops the others."""
        self._is_closed = True
        for _ in self._threads:
            self._tasks.put(None)
        for thread in self._threads:
            thread.join()

    def map(self, tasks: Sequence[Callable[[Executor], _T]]) -> Iterator[tuple[int, _T | None]]:
        """Each task's place and value, as it ends. None if its executor was lost each time."""
        if self._inline:
            yield from enumerate(task(self._executors[0]) for task in tasks)
            return
        batch, left = self.submit(tasks), len(tasks)
        while_running, before_running = [0] * left, [0] * left
        try:
            while left:
                index, outcome = self._next(batch)
                if isinstance(outcome, LostWhileRunning):
                    while_running[index] += 1
                elif isinstance(outcome, Lost):
                    before_running[index] += 1
                elif isinstance(outcome, Exception):
                    raise outcome
                if before_running[index] > TRIES * (len(self._executors) + 1):
                    raise self._giving_up(f"The machine is lost each time that it loads. {outcome}")
                if isinstance(outcome, Lost) and while_running[index] < TRIES:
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

    def _serve(self, executor: Executor) -> None:
        try:
            while not self._is_closed:
                _open(executor)
                self._open.add(executor)
                self._work(executor)
                self._open.discard(executor)
        except Exception as error:
            self._gone.put(error)
        finally:
            executor.close()

    def _work(self, executor: Executor) -> None:
        """Returns once the executor is lost, or the work is over."""
        while not self._is_closed and (taken := self._tasks.get()):
            batch, index, task = taken
            try:
                if not batch.is_abandoned:
                    batch.outcomes.put((index, task(executor)))
            except Exception as error:
                batch.outcomes.put((index, error))
                if isinstance(error, Lost):
                    return


def _open(executor: Executor) -> None:
    for tries_left in reversed(range(TRIES + 1)):
        try:
            return executor.open()
        except Lost as lost:
            if not tries_left:
                raise UsageError(str(lost)) from None
    return None
