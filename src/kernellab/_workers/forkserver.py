"""The lab's side of the fork server, which makes a fresh worker cost a fraction of a second."""

import atexit
import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
import time

from kernellab._model.errors import UsageError
from kernellab._workers import server_key as keys
from kernellab._workers.server import LATER
from kernellab._workers.server_folder import ServerFolder, describe_trouble

FAKE_GPU = "fake"
"""The kind of worker that compiles: it has neither a GPU nor Triton's interpreter."""

IDLE_SECONDS = 600.0
_TRIES = 4
_WATCH_SECONDS = 0.25
_AGAIN_SECONDS = 0.001
_PARTING_SECONDS = 15.0
_SHOWN_LOG_BYTES = 4000

# Imports leave no garbage, and looking for it takes a tenth of their time.
_START = (
    "import gc, sys; gc.disable(); own = [folder for folder in sys.path if folder]; "
    "sys.path[:] = own; import json; sys.path[:] = dict.fromkeys(json.loads(sys.argv[1]) + own); "
    "import kernellab._workers.main as main; getattr(main, sys.argv[2])(*sys.argv[3:])"
)


class ServerLost(Exception):
    """It died, was stuck or was out of date. That says nothing about what its workers ran."""


def worker_command(function: str, *arguments: object, path: list[str] | None = None) -> list[str]:
    """Starts Python on a function of the module `main`."""
    listed = json.dumps(path or keys.current_folder_last(list(map(str, sys.path))))
    return [sys.executable, "-u", "-c", _START, listed, function, *map(str, arguments)]


class ForkServer:
    """This process's connection to a server, which it starts if none is there.

    A private server differs from a shared one only in having no socket for later commands. Either
    ends this process's workers when the connection closes.
    """

    def __init__(self, kind: str, key: str, is_shared: bool) -> None:
        self.wanted, self.is_open, self.is_dismissed = (key, is_shared), True, False
        self._kind, self._key, self._lock = kind, key, threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._log: int | None = None
        self._has_answered = False
        self._is_private = not (is_shared and self._attach())
        if self._is_private:
            self._start()
        self._control.settimeout(_WATCH_SECONDS)

    def fork(self, descriptors: list[int]) -> int:
        if (pid := self._ask(b"fork", descriptors)) < 0:
            raise UsageError(f"Cannot start a worker: {os.strerror(-pid)}. End other programs.")
        return pid

    def reap(self, pid: int) -> int:
        """Ends a worker and all that it started. A signal gives a negative status."""
        return self._ask(b"reap %d" % pid, [])

    def drop(self, pid: int) -> int:
        """The same without the wait, which the next `fork` makes up for. It gives 0."""
        return self._ask(b"drop %d" % pid, [])

    def close(self) -> None:
        self.is_open = False
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)
        self._control.close()
        if self._is_private and (process := self._process):
            with contextlib.suppress(subprocess.TimeoutExpired):
                # One that is still importing has no worker to end.
                process.wait(_PARTING_SECONDS if self._has_answered else 0)
            process.kill()
            process.wait()

    def disown(self) -> None:
        """In a fork of this process, whose copy of the connection would keep the workers alive."""
        self.is_open, self._process = False, None
        self._control.close()

    def has_failed(self) -> bool:
        """Whether this process started it, and it ended of an error of its own."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            return bool(self._process and self._process.wait(_WATCH_SECONDS) > 0)
        return False

    def take_log(self) -> str:
        """What it printed as it started, if this process started it."""
        log, self._log = self._log, None
        if log is None:
            return ""
        with open(log, "rb") as file:
            file.seek(0)
            return file.read()[-_SHOWN_LOG_BYTES:].decode(errors="replace")

    def _attach(self) -> bool:
        try:
            with ServerFolder() as folder:
                if found := folder.connect(self._key):
                    self._control, self.pid = found
                    return True
                with folder.listening() as listener:
                    _started.append(self._start(listener.fileno(), str(folder.path)))
                folder.publish(self._key, self.pid)
        except OSError as error:
            print(f"warning: {describe_trouble(error)}", file=sys.stderr)
            return False
        return True

    def _start(self, listener: int = -1, folder: str = "") -> "subprocess.Popen[bytes]":
        """It gets nothing that a terminal or a pipe's reader would wait for."""
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._log = os.memfd_create("kernellab-log")
        arguments = self._kind, self._key, theirs.fileno(), listener, folder, IDLE_SECONDS
        with theirs:
            process = subprocess.Popen(
                worker_command("serve", *arguments, time.time_ns(), path=keys.library_path()),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._log,
                pass_fds=[each for each in (theirs.fileno(), listener) if each >= 0],
                start_new_session=True,
            )
        self._process, self.pid = process, process.pid
        return process

    def _ask(self, request: bytes, descriptors: list[int]) -> int:
        while (answer := self._exchange(request, descriptors)) == LATER:
            time.sleep(_AGAIN_SECONDS)
        return int(answer)

    def _exchange(self, request: bytes, descriptors: list[int]) -> bytes:
        with self._lock:
            try:
                socket.send_fds(self._control, [request], descriptors, socket.MSG_NOSIGNAL)
                answer = self._receive()
            except OSError:
                answer = b""
            except KeyboardInterrupt:  # The answer would be taken for the next request's.
                self.close()
                raise
            if not answer:
                self.close()
                raise ServerLost
            self._has_answered = True
            if warnings := self.take_log():
                sys.stderr.write(warnings)
            return answer

    def _receive(self) -> bytes:
        """Nothing, if it is gone or stuck."""
        with contextlib.suppress(TimeoutError):
            return self._control.recv(64)
        from kernellab._workers.server_processes import Watchdog

        watchdog = Watchdog(self._key, self.pid)
        while not watchdog.gives_up_after(_WATCH_SECONDS):
            with contextlib.suppress(TimeoutError):
                return self._control.recv(64)
        return b""


_servers: dict[str, ForkServer] = {}
_started: "list[subprocess.Popen[bytes]]" = []
_lock = threading.Lock()


def fork_server_for(kind: str) -> ForkServer:
    """There is one for each kind of device. This does not wait until it is ready."""
    wanted = keys.server_key(kind), keys.may_share()
    with _lock:
        _started[:] = [process for process in _started if process.poll() is None]
        server = _servers.get(kind)
        if server is None or not server.is_open or server.wanted != wanted:
            if server:
                server.close()
            server = _servers[kind] = ForkServer(kind, *wanted)
        return server


def fork_worker(kind: str, descriptors: list[int]) -> tuple[ForkServer, int]:
    """A server that is dead, stuck or out of date is replaced."""
    for _ in range(_TRIES):
        server = fork_server_for(kind)
        with contextlib.suppress(ServerLost):
            return server, server.fork(descriptors)
        log = server.take_log()
        if server.is_dismissed or server.has_failed():
            break
    said = f" It said:\n{log.strip()}" if log.strip() else ""
    raise UsageError(f"The fork server did not start. Run `kernellab doctor`.{said}")


@atexit.register
def close_fork_servers() -> None:
    """Ends every worker of this process, and the servers that are private to it."""
    for server in list(_servers.values()):
        server.is_dismissed = True  # Else a thread that waits for it would start another.
        server.close()


@atexit.register
def _leave_running() -> None:
    for process in _started:
        process.returncode = 0  # Else Popen would warn of it.


def _disown() -> None:
    global _lock
    _lock = threading.Lock()
    for server in _servers.values():
        server.disown()


os.register_at_fork(after_in_child=_disown)
