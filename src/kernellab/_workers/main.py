"""Where every worker starts: forked from a server that has imported torch, or under a tool."""

import contextlib
import ctypes
import faulthandler
import gc
import importlib
import os
import signal
import socket
import sys
import traceback
import warnings
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

import msgspec

from kernellab._frontends.triton import interpreter
from kernellab._jobs.records import Ended, Event, Job
from kernellab._jobs.runner import JobRunner
from kernellab._libraries.triton import hash_compiler
from kernellab._model.steps import Step
from kernellab._runtimes import GPU_DEVICES, RUNTIMES, default_device_before_a_fork
from kernellab._workers.forkserver import FAKE_GPU, IN_WORKER, Surroundings
from kernellab._workers.heartbeat import Heartbeat

_PR_SET_PDEATHSIG = 1


def run_once(answer: str) -> None:
    """Runs the job on the standard input, and writes its events to a file."""
    gc.enable()
    os.environ[IN_WORKER] = "1"
    events: list[Event] = []
    job = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Job)
    JobRunner(lambda step: None).execute(job, events.append)
    Path(answer).write_bytes(msgspec.msgpack.encode(events))
    if isinstance(end := events[-1], Ended) and end.message:
        sys.exit(end.message)


def serve(descriptor: str, kind: str) -> NoReturn:
    """The fork server. It answers "fork", which comes with three descriptors, and "reap PID"."""
    control = socket.socket(fileno=int(descriptor))
    control.set_inheritable(False)
    _preload(default_device_before_a_fork() if kind == "auto" else kind)
    workers: set[int] = set()
    with contextlib.suppress(ConnectionError):
        while (request := socket.recv_fds(control, 64, 3))[0]:
            message, descriptors = request[:2]
            if message == b"fork":
                with warnings.catch_warnings():  # The threads are those of numpy's idle pool.
                    warnings.simplefilter("ignore", DeprecationWarning)
                    pid = os.fork()
                if not pid:
                    control.close()
                    _work(*descriptors)
                for inherited in descriptors:
                    os.close(inherited)
                workers.add(pid)
                control.send(b"%d" % pid)
            else:
                workers.remove(pid := int(message.split()[1]))
                control.send(b"%d" % _reap(pid))
    for pid in workers:  # The lab is gone, however that happened.
        _reap(pid)
    os._exit(0)


def _preload(kind: str) -> None:
    if kind == FAKE_GPU:
        os.environ.pop("TRITON_INTERPRET", None)
    elif kind not in GPU_DEVICES or os.environ.get("TRITON_INTERPRET") == "1":
        interpreter.switch_on()
    runtime = f"{RUNTIMES[kind]}.device" if kind == "cuda" else RUNTIMES.get(kind, "torch")
    for module in (runtime, "triton"):
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
    if kind in ("cuda", FAKE_GPU) and "triton" in sys.modules and hash_compiler.exists():
        hash_compiler()  # Triton would, before each worker's first kernel.
    gc.freeze()
    gc.enable()


def _reap(pid: int) -> int:
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _work(events: int, output: int, heartbeat: int) -> NoReturn:
    announce = Heartbeat(heartbeat).announce
    try:
        os.setsid()
        # If the server is killed, a kernel that hangs must not keep the GPU.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        for stream in (1, 2):
            os.dup2(output, stream)
        for descriptor in (events, output, heartbeat):
            os.set_inheritable(descriptor, False)
        faulthandler.disable()
        connection = Connection(events)
        surroundings = msgspec.msgpack.decode(connection.recv_bytes(), type=Surroundings)
        interpreting = os.environ.get("TRITON_INTERPRET")
        surroundings.enter()
        os.environ.update(
            {IN_WORKER: "1", **({"TRITON_INTERPRET": interpreting} if interpreting else {})}
        )
        runner = JobRunner(announce)
        while True:
            job = msgspec.msgpack.decode(connection.recv_bytes(), type=Job)
            runner.execute(job, lambda event: connection.send_bytes(msgspec.msgpack.encode(event)))
    except (EOFError, ConnectionError):
        os._exit(0)
    except BaseException:
        announce(Step("running kernellab's own code"))
        traceback.print_exc(file=sys.__stderr__)
        os._exit(1)
