"""A worker's process, and the channels to it. This imports little, so that one can start early."""

import contextlib
import os
import signal
import socket
from multiprocessing.connection import Connection

import msgspec

from kernellab._workers.forkserver import ServerLost, fork_worker
from kernellab._workers.heartbeat import Heartbeat
from kernellab._workers.surroundings import Surroundings


class WorkerProcess:
    """An early worker opens the default device at once, and is not waited for when it ends.

    Attributes:
        events: Takes jobs, and gives their events.
        output: All that it prints.
    """

    def __init__(self, kind: str, is_early: bool = False) -> None:
        self.surroundings, self._is_early = Surroundings.current(), is_early
        ours, theirs = socket.socketpair()
        self.output, their_output = os.pipe()
        descriptors = [theirs.detach(), their_output, Heartbeat.new_descriptor()]
        self.heartbeat = Heartbeat(descriptors[2])
        self.events = Connection(ours.detach())
        self.pid: int | None = None
        try:
            self._server, self.pid = fork_worker(kind, descriptors)
        except BaseException:
            self.close()
            raise
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
        os.set_blocking(self.output, False)
        with contextlib.suppress(ConnectionError):  # Its first job will show what became of it.
            self.events.send_bytes(msgspec.msgpack.encode((self.surroundings, is_early)))

    def reap(self, waits: bool = True) -> int:
        """Ends it and all that it started. A signal gives a negative status."""
        pid, self.pid = self.pid, None
        if pid is None:
            return 0
        try:
            return self._server.reap(pid) if waits else self._server.drop(pid)
        except ServerLost:  # The worker died with it, but not what the worker started.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)
            raise

    def close(self) -> None:
        with contextlib.suppress(ServerLost):
            self.reap(waits=not self._is_early)
        if not self.events.closed:
            self.events.close()
            os.close(self.output)
