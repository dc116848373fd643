"""The fork server's loop. It forks and reaps workers, and never sees a job or a user's code.

| Request                       | Answer                                    |
| `fork`, with 3 descriptors    | The worker's process id, or minus `errno` |
| `reap PID`                    | Its exit status, once it has been killed  |
| `drop PID`                    | 0. It is killed, and nobody waits for it  |

The loop never blocks on a worker. Its answer may be `later`, and then the client asks again.
"""

import contextlib
import os
import select
import signal
import socket
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from kernellab._workers.server_folder import is_own

LATER = b"later"
READY_NAME = "kernellab-fork"
"""Its process's name once it has imported everything."""

_TICK_SECONDS = 0.2
_DYING_TICK_SECONDS = 0.005
_DYING_SECONDS = 10.0

_Stamp = tuple[int, int, int] | None


class ImportedFiles:
    """The files of every module in this process, as they were when it had imported them."""

    def __init__(self, started_ns: int) -> None:
        files = {getattr(m, "__dict__", {}).get("__file__") for m in list(sys.modules.values())}
        self._stamps = {f: _stamp(f) for f in files if isinstance(f, str) and os.path.isabs(f)}
        meanwhile = range(started_ns, time.time_ns())
        self._were_changing = any(s and s[0] in meanwhile for s in self._stamps.values())

    def have_changed(self) -> bool:
        return self._were_changing or any(_stamp(f) != s for f, s in self._stamps.items())


def _stamp(file: str) -> _Stamp:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size, status.st_ino


class Server:
    """Serves the command that started it. With a `listener` it serves later ones too.

    Args:
        address: The listener's file. If that goes, no more commands are taken.
        work: What a worker does with the descriptors of its request.
    """

    def __init__(
        self,
        first: socket.socket,
        listener: socket.socket | None,
        address: Path,
        files: ImportedFiles,
        work: Callable[[int, int, int], NoReturn],
    ) -> None:
        self._listener, self._address, self._files, self._work = listener, address, files, work
        self._clients: dict[socket.socket, set[int]] = {first: set()}
        self._dying: dict[int, float] = {}
        self._is_stopping = False

    def run(self, idle_s: float) -> None:
        signal.signal(signal.SIGTERM, self._stop)
        busy_at = time.monotonic()
        while self._listener or self._clients or self._is_clearing():
            ready = self._ready()
            if self._clients:
                busy_at = time.monotonic()
            self._dying = {pid: at for pid, at in self._dying.items() if _status(pid) is None}
            for each in ready:
                self._accept(each) if each is self._listener else self._serve(each)
            is_idle = not self._clients and time.monotonic() - busy_at > idle_s
            if self._listener and (is_idle or self._is_stopping or not self._address.exists()):
                self._retire()
            if self._is_stopping:
                for client in [client for client, own in self._clients.items() if not own]:
                    self._part_with(client)

    def _stop(self, *_: object) -> None:
        self._is_stopping = True

    def _sockets(self) -> list[socket.socket]:
        return [*self._clients, *filter(None, [self._listener])]

    def _ready(self) -> list[socket.socket]:
        sockets, poll = {each.fileno(): each for each in self._sockets()}, select.poll()
        for descriptor in sockets:
            poll.register(descriptor, select.POLLIN)
        wait_s = _DYING_TICK_SECONDS if self._is_clearing() else _TICK_SECONDS
        return [sockets[descriptor] for descriptor, _ in poll.poll(1e3 * wait_s)]

    def _is_clearing(self) -> bool:
        """A worker that was killed may still hold GPU memory. One may also never end."""
        return any(time.monotonic() - at < _DYING_SECONDS for at in self._dying.values())

    def _accept(self, listener: socket.socket) -> None:
        try:
            client = listener.accept()[0]
        except OSError:  # It has no descriptors left.
            return self._retire()
        if not is_own(client):
            return client.close()
        if self._files.have_changed():
            self._retire()
            return client.close()
        self._clients[client] = set()
        return None

    def _retire(self) -> None:
        with contextlib.suppress(OSError):
            self._address.unlink()
        if self._listener:
            self._listener.close()
        self._listener = None

    def _serve(self, client: socket.socket) -> None:
        descriptors: list[int] = []
        try:
            request, descriptors = socket.recv_fds(client, 64, 3)[:2]
            client.send(self._answer(self._clients[client], request.split(), descriptors))
        except (OSError, ValueError):  # It is gone, however that happened.
            self._part_with(client)
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def _answer(self, workers: set[int], request: list[bytes], descriptors: list[int]) -> bytes:
        if request == [b"fork"] and len(descriptors) == 3:
            if self._is_clearing():
                return LATER
            try:
                workers.add(pid := self._fork(descriptors))
            except OSError as error:
                return b"%d" % -(error.errno or 1)
            return b"%d" % pid
        verb, number = request
        if (pid := int(number)) not in workers:
            raise ValueError(request)
        kill_worker(pid)
        if verb == b"drop":
            self._dying[pid], status = time.monotonic(), 0
        elif (found := _status(pid)) is None:
            return LATER
        else:
            status = found
        workers.remove(pid)
        return b"%d" % status

    def _fork(self, descriptors: list[int]) -> int:
        with warnings.catch_warnings():  # The threads are those of numpy's idle pool.
            warnings.simplefilter("ignore", DeprecationWarning)
            pid = os.fork()
        if not pid:
            try:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                for each in self._sockets():
                    each.close()
                self._work(*descriptors)
            finally:
                os._exit(1)
        return pid

    def _part_with(self, client: socket.socket) -> None:
        for pid in self._clients.pop(client):
            kill_worker(pid)
            self._dying[pid] = time.monotonic()
        client.close()


def kill_worker(pid: int) -> None:
    """And all that it started."""
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            kill(pid, signal.SIGKILL)


def _status(pid: int) -> int | None:
    ended, status = os.waitpid(pid, os.WNOHANG)
    return os.waitstatus_to_exitcode(status) if ended else None
