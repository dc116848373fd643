"""Where every worker starts: forked from a server that has imported torch, or under a tool."""

import contextlib
import ctypes
import faulthandler
import gc
import os
import signal
import socket
import sys
import traceback
from collections.abc import Mapping
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

import msgspec

from kernellab._jobs.records import Ended, Event, Job
from kernellab._model.steps import Step
from kernellab._workers.heartbeat import Heartbeat
from kernellab._workers.server import READY_NAME, ImportedFiles, Server
from kernellab._workers.surroundings import IN_WORKER, Surroundings

_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15
_prctl = ctypes.CDLL(None).prctl


def run_once(answer: str) -> None:
    """Runs the job on the standard input, and writes its events to a file."""
    from kernellab._jobs.runner import JobRunner

    gc.enable()
    os.environ[IN_WORKER] = "1"
    events: list[Event] = []
    job = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Job)
    JobRunner(lambda step: None).execute(job, events.append)
    Path(answer).write_bytes(msgspec.msgpack.encode(events))
    if isinstance(end := events[-1], Ended) and end.message:
        sys.exit(end.message)


def serve(
    kind: str, key: str, first: str, listener: str, folder: str, idle_s: str, started_ns: str
) -> NoReturn:
    """The fork server. `first` and `listener` are descriptors. A private one has no folder."""
    _reset_signals()
    starter, later = _socket(first), _socket(listener) if folder else None
    before = dict(os.environb)
    from kernellab._workers.preload import preload

    preload(kind)
    set_by_imports = dict(os.environb.items() - before.items())
    address, files = Path(folder, f"{key}.{os.getpid()}"), ImportedFiles(int(started_ns))
    os.chdir("/")
    gc.freeze()
    gc.enable()
    _prctl(_PR_SET_NAME, READY_NAME.encode())
    Server(starter, later, address, files, partial(_work, set_by_imports)).run(float(idle_s))
    os._exit(0)


def _socket(descriptor: str) -> socket.socket:
    os.set_inheritable(int(descriptor), False)
    return socket.socket(fileno=int(descriptor))


def _reset_signals() -> None:
    """What the first command ignored or blocked, as under nohup, is not for all that follow."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)


def _work(
    set_by_imports: Mapping[bytes, bytes], events: int, output: int, heartbeat: int
) -> NoReturn:
    announce = Heartbeat(heartbeat).announce
    try:
        os.setsid()
        # If the server is killed, a kernel that hangs must not keep the GPU.
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        _prctl(_PR_SET_NAME, b"kernellab-work")
        for stream in (1, 2):
            os.dup2(output, stream)
        for descriptor in (events, output, heartbeat):
            os.set_inheritable(descriptor, False)
        faulthandler.disable()
        from kernellab._jobs.runner import JobRunner

        connection = Connection(events)
        surroundings, is_early = msgspec.msgpack.decode(
            connection.recv_bytes(), type=tuple[Surroundings, bool]
        )
        surroundings.enter(set_by_imports)
        runner = JobRunner(announce)
        if is_early:
            with contextlib.suppress(Exception):  # The first job will try again, and report it.
                runner.open_device(None)
        while True:
            job = msgspec.msgpack.decode(connection.recv_bytes(), type=Job)
            runner.execute(job, lambda event: connection.send_bytes(msgspec.msgpack.encode(event)))
    except (EOFError, ConnectionError):
        os._exit(0)
    except BaseException:
        announce(Step("running kernellab's own code"))
        traceback.print_exc(file=sys.__stderr__)
        os._exit(1)
