"""The agent on another machine: takes files and jobs, and runs them as the lab itself would."""

import contextlib
import io
import os
import queue
import shutil
import signal
import socket
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

import msgspec
import psutil
from msgspec.structs import replace

import kernellab
from kernellab._files.writing import SHIPPED_ROOT
from kernellab._jobs.pickling import NotPortable
from kernellab._jobs.records import NO_REF, Finished, PlanJob, Planned, ProblemRef
from kernellab._model.errors import UsageError
from kernellab._remote import messages
from kernellab._remote.messages import Greeting, Hello, Refusal, Reply, Request, Work
from kernellab._remote.upload import Upload, under
from kernellab._workers.executor import LocalExecutor
from kernellab._workers.forkserver import close_fork_servers
from kernellab._workers.server_key import SWITCH

_OUTPUTS = ".kernellab-outputs"
_PARTING_SECONDS = 10


def python_release() -> str:
    return "{}.{}".format(*sys.version_info)


def count_gpus() -> int:
    import torch

    return torch.cuda.device_count()


class Agent:
    """It owns its process, whose folder and import path it changes."""

    def __init__(self) -> None:
        os.environ[SWITCH] = "0"  # It leaves nothing running on another machine.
        self._folder = tempfile.TemporaryDirectory(prefix="kernellab-")
        self._root = Path(self._folder.name).resolve() / "root"
        self._import_path = [os.path.abspath(folder) for folder in sys.path]
        self._holds: str | None = None
        self._executor: LocalExecutor | None = None
        self._serving: object = None
        self._turn = threading.Lock()

    def answer(self, message: bytes) -> bytes:
        with self._turn:
            return self._answer(message)

    def close(self) -> None:
        """It may come from another thread, in the middle of a case."""
        if executor := self._executor:
            executor.stop()
        with self._turn:
            self._retire()
            close_fork_servers()
            self._folder.cleanup()

    def _answer(self, message: bytes) -> bytes:
        request = msgspec.msgpack.decode(message, type=Request)
        if isinstance(request, Hello):
            return msgspec.msgpack.encode(Reply(self._greet(request)))
        answer: Planned | Finished | Refusal
        with contextlib.redirect_stderr(io.StringIO()) as printed:
            try:
                answer = self._work(request)
            except UsageError as error:
                answer = Refusal("bad", str(error), error.cause, error.place)
            except NotPortable as error:
                answer = Refusal("not portable", str(error))
            except OSError as error:
                answer = Refusal("bad", f"{error}. Is there room in {tempfile.gettempdir()}?")
        outputs = self._root / _OUTPUTS
        written = {path.name: path.read_bytes() for path in outputs.glob("*") if path.is_file()}
        shutil.rmtree(outputs, ignore_errors=True)
        reply = msgspec.to_builtins(
            Reply(answer, printed.getvalue(), written), builtin_types=[bytes]
        )
        return msgspec.msgpack.encode(_without(str(self._root), reply))

    def _greet(self, hello: Hello) -> Greeting:
        own, old = (os.getpid(), psutil.Process().create_time()), hello.replaces
        # An actor that Ray could not reach for a while is still there, and is greeted again.
        if old and old.host == socket.gethostname() and old.process != own:
            with contextlib.suppress(psutil.Error):  # It would disturb the times on its GPU.
                process = psutil.Process(old.process[0])
                if process.create_time() == old.process[1]:
                    process.terminate()
                    process.wait(_PARTING_SECONDS)
        gpus = count_gpus() if hello.counts_gpus else 0
        host = socket.gethostname()
        return Greeting(kernellab.__version__, python_release(), host, own, gpus, self._holds)

    def _take(self, upload: Upload) -> None:
        self._retire()
        self._holds = None
        shutil.rmtree(self._root, ignore_errors=True)
        contents = upload.unpack(self._root)
        os.chdir(under(self._root, contents.folder))
        os.environ[SHIPPED_ROOT] = str(self._root)
        shipped = [str(under(self._root, folder)) for folder in contents.import_path]
        sys.path[:] = [*shipped, *self._import_path]
        self._holds = upload.digest

    def _work(self, work: Work) -> Planned | Finished:
        if work.upload:
            self._take(work.upload)
        job = replace(work.job, ref=self._located(work.job.ref))
        if self._executor is None or self._serving != job.options.device:
            self._retire()
            self._executor = LocalExecutor(job.options.device, among=work.among)
            self._serving = job.options.device
        if isinstance(job, PlanJob):
            planned = self._executor.plan(job)
            return replace(planned, jobs=[replace(j, ref=NO_REF) for j in planned.jobs])
        outcome = self._executor.finish(job)
        follow_ups = [replace(j, ref=NO_REF) for j in outcome.follow_ups]
        return replace(outcome, follow_ups=follow_ups)

    def _located(self, ref: ProblemRef) -> ProblemRef:
        """Relative names hold as they are."""
        ref = ref.renamed(lambda name: f"{self._root}{name}" if name[:1] == "/" else name)
        if ref.replay and ref.replay.out:
            return replace(ref, replay=replace(ref.replay, out=str(self._root / _OUTPUTS)))
        return ref

    def _retire(self) -> None:
        executor, self._executor = self._executor, None
        if executor:
            executor.close()


def _without(root: str, value: Any) -> Any:
    """Names and messages then read as they would on the user's machine."""
    if isinstance(value, str):
        return value.replace(root, "")
    if isinstance(value, dict):
        return {key: _without(root, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without(root, item) for item in value]
    return value


def serve() -> int:
    """Answers on the standard streams. Once they close it stops, in the middle of a case too."""
    requests, replies = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    stops = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)

    def stop(*_: object) -> None:
        for number in stops:  # A second one must not cut the tidying short.
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    waiting: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    main = threading.get_ident()

    def listen() -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                waiting.put(messages.receive(requests))
        signal.pthread_kill(main, signal.SIGTERM)

    agent = Agent()
    with contextlib.suppress(KeyboardInterrupt):
        for number in stops:
            signal.signal(number, stop)
        threading.Thread(target=listen, daemon=True).start()
        try:
            while True:
                messages.send(replies, agent.answer(waiting.get()))
        except BrokenPipeError:
            stop()
    agent.close()
    return 0
