"""Fork servers seen from outside: listing them, stopping them, and telling that one is stuck."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass

import psutil

from kernellab._model.errors import UsageError
from kernellab._workers.server import READY_NAME
from kernellab._workers.server_folder import ServerFolder, describe_trouble, folder_path

ANSWER_SECONDS = 10.0
_IMPORT_SECONDS = 600.0
_PARTING_SECONDS = 2.0
_SUSPENDED = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)


@dataclass(frozen=True)
class RunningServer:
    pid: int
    kind: str
    memory_bytes: int


def server_process(key: str, pid: int) -> psutil.Process | None:
    """None if it has ended, even if another process has its number by now."""
    with contextlib.suppress(psutil.Error):
        if key in (process := psutil.Process(pid)).cmdline():
            return process
    return None


def running_servers() -> list[RunningServer]:
    found = []
    with _folder() as folder:
        for key, pid in folder.servers() if folder else ():
            with contextlib.suppress(psutil.Error, ValueError):
                if process := server_process(key, pid):
                    words = process.cmdline()
                    kind = words[words.index(key) - 1]
                    found.append(RunningServer(pid, kind, process.memory_info().rss))
    return found


def stop_servers() -> tuple[int, int]:
    """How many have ended, and how many will once their workers have."""
    processes: list[psutil.Process] = []
    with _folder() as folder:
        for key, pid in folder.servers() if folder else ():
            assert folder
            processes += filter(None, [server_process(key, pid)])
            folder.remove(key, pid)
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill() if process.status() in _SUSPENDED else process.terminate()
    busy = 0
    for process in _left_of(processes):
        with contextlib.suppress(psutil.Error):
            if process.children():
                busy += 1
            else:
                process.kill()
                _left_of([process])
    return len(processes) - busy, busy


class Watchdog:
    """Watches a server that owes an answer. It may take minutes to import, and then none."""

    def __init__(self, key: str, pid: int) -> None:
        self._key, self._pid = key, pid
        self._waited_s = self._ready_s = 0.0

    def gives_up_after(self, seconds: float) -> bool:
        """Kills it if it is stuck. Waits are added up, as a clock would run on during Ctrl-Z."""
        self._waited_s += seconds
        is_stuck = self._waited_s > _IMPORT_SECONDS
        if process := server_process(self._key, self._pid):
            with contextlib.suppress(psutil.Error):
                self._ready_s += seconds * (process.name() == READY_NAME)
                is_stuck |= self._ready_s > ANSWER_SECONDS or process.status() in _SUSPENDED
                if is_stuck:
                    process.kill()
                    _left_of([process])
        return is_stuck


@contextlib.contextmanager
def _folder() -> Iterator[ServerFolder | None]:
    try:
        with ServerFolder() if folder_path().exists() else contextlib.nullcontext() as folder:
            yield folder
    except OSError as error:
        raise UsageError(describe_trouble(error)) from None


def _left_of(processes: list[psutil.Process]) -> list[psutil.Process]:
    """psutil.wait_procs would wait on for a zombie, which only its parent can reap."""
    deadline = time.monotonic() + _PARTING_SECONDS
    while (processes := list(filter(_is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(0.01)
    return processes


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
