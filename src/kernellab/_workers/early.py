"""A command's first worker, which opens the GPU while the command is still importing."""

import contextlib
import threading

from kernellab._model.errors import UsageError
from kernellab._workers.forkserver import fork_server_for
from kernellab._workers.process import WorkerProcess
from kernellab._workers.surroundings import Surroundings

_HEAD_START_SECONDS = 0.05
"""Beside a thread that imports, it would wait 5 ms for the GIL after each system call."""


class _EarlyWorker(threading.Thread):
    """It has a thread, since a server that is still importing takes seconds to answer."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self._arrived: list[WorkerProcess] = []
        self._is_dismissed = False

    def run(self) -> None:
        with contextlib.suppress(UsageError, OSError):  # The next worker will meet it too.
            self._arrived.append(WorkerProcess("auto", is_early=True))
        if self._is_dismissed:
            self.dismiss()

    def take(self) -> WorkerProcess | None:
        self.join()
        if self._arrived and self._arrived[0].surroundings == Surroundings.current():
            return self._arrived.pop()
        return None

    def dismiss(self) -> None:
        self._is_dismissed = True
        with contextlib.suppress(IndexError):
            self._arrived.pop().close()


_waiting: list[_EarlyWorker] = []


def start_early_worker() -> None:
    take_early_worker(suits=False)
    fork_server_for("auto")
    _waiting.append(early := _EarlyWorker())
    early.start()
    early.join(_HEAD_START_SECONDS)


def take_early_worker(suits: bool) -> WorkerProcess | None:
    """Only the first who needs a worker can have it. Kept on, its context would disturb others."""
    try:
        early = _waiting.pop()
    except IndexError:
        return None
    try:
        return early.take() if suits else None
    finally:
        early.dismiss()
