"""An executor on another machine, reached through an agent."""

import json
import os
import shlex
import sys
from pathlib import Path
from typing import Protocol

import msgspec
from msgspec.structs import replace

import kernellab
from kernellab._bench.winners import load_winner
from kernellab._files.writing import write_atomically
from kernellab._jobs.pickling import NotPortable
from kernellab._jobs.records import CaseJob, Finished, PlanJob, Planned, RunState
from kernellab._jobs.source_files import named_path
from kernellab._model.errors import UsageError
from kernellab._remote.agent import python_release
from kernellab._remote.messages import Greeting, Hello, Refusal, Reply, Request, Work
from kernellab._remote.upload import Upload
from kernellab._workers.pool import Lost


class Link(Protocol):
    """The way to one agent. `label` tells it from the others on its host."""

    label: str

    def connect(self) -> None: ...

    def ask(self, message: bytes) -> bytes: ...

    def stop(self) -> None: ...

    def close(self) -> None: ...


class RemoteExecutor:
    """`name` is how the user named the place, until the agent has said where it is."""

    def __init__(self, link: Link, name: str, device: str | None, among: int = 1) -> None:
        self.name, self.device, self.among = name, device, among
        self.greeting: Greeting | None = None
        self.upload: Upload | None = None
        self._link, self._is_open = link, False
        self._holds: str | None = None

    def open(self, counts_gpus: bool = False) -> None:
        if not self._is_open:
            self._link.connect()
            greeting = self._ask(Hello(counts_gpus, self.greeting)).answer
            assert isinstance(greeting, Greeting)
            require_version(greeting.version, greeting.host, "pip")
            self.greeting, self._holds, self._is_open = greeting, greeting.holds, True
        assert self.greeting
        self.name = " ".join(filter(None, (self.greeting.host, self._link.label, self.device)))

    def plan(self, job: PlanJob) -> Planned:
        planned = self._work(job)
        assert isinstance(planned, Planned)
        jobs = [
            replace(each, ref=job.ref, states=list(map(_tuned_here, each.states)))
            for each in planned.jobs
        ]
        return replace(planned, jobs=jobs)

    def finish(self, job: CaseJob) -> Finished:
        outcome = self._work(job)
        assert isinstance(outcome, Finished)
        return outcome

    def stop(self) -> None:
        self._link.stop()

    def close(self) -> None:
        self._link.close()

    def _work(self, job: PlanJob | CaseJob) -> object:
        upload = self.upload
        assert self.greeting
        assert upload
        if job.ref.pickled and self.greeting.python != python_release():
            raise NotPortable(
                f"{self.greeting.host} has Python {self.greeting.python}, not {python_release()}"
            )
        sent = replace(
            job,
            ref=job.ref.renamed(_as_it_is_sent),
            options=replace(job.options, device=self.device),
        )
        held, self._holds = self._holds, None
        reply = self._ask(Work(sent, self.among, None if held == upload.digest else upload))
        sys.stderr.write(reply.printed)
        if isinstance(refusal := reply.answer, Refusal):
            is_missing = any(words in refusal.message for words in _MISSING)
            hint = "\nIf that is a file of yours, add: --send FILE" if is_missing else ""
            message = f"On {self.greeting.host}: {refusal.message}{hint}"
            if refusal.how == "bad":
                raise UsageError(message, cause=refusal.cause, place=refusal.place)
            raise NotPortable(message)
        self._holds = upload.digest
        if out := job.ref.replay and job.ref.replay.out:
            for name, content in reply.written.items():
                write_atomically(Path(out, os.path.basename(name)), content)
        return reply.answer

    def _ask(self, request: Request) -> Reply:
        try:
            answer = self._link.ask(msgspec.msgpack.encode(request))
        except Lost:
            self._is_open = False
            raise
        try:
            return msgspec.msgpack.decode(answer, type=Reply)
        except msgspec.DecodeError as error:
            raise UsageError(
                f"The kernellab on {self.name} is another build than this one ({error}). "
                "Install the same on both."
            ) from None


_MISSING = ("ModuleNotFoundError", "FileNotFoundError")


def installing(pip: str) -> str:
    """From where this one came, and never by name: an index may have a stranger's under it."""
    from importlib import metadata

    found = next(iter(metadata.distributions(name="kernellab")), None)
    origin = json.loads((found and found.read_text("direct_url.json")) or "{}")
    if (vcs := origin.get("vcs_info")) and not origin["url"].startswith("file:"):
        source = f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
        return f"{pip} install {shlex.quote(source)}"
    return f"{pip} install .  # in a checkout of kernellab {kernellab.__version__}"


def require_version(version: str, host: str, pip: str) -> None:
    if version != kernellab.__version__:
        raise UsageError(
            f"{host} has kernellab {version}, and this is {kernellab.__version__}. "
            f"Run there: {installing(pip)}"
        )


def _as_it_is_sent(name: str) -> str:
    """That machine has no links, another home folder, and only the folders that hold a file."""
    path = named_path(name)
    if path is None:
        return name
    real = os.path.realpath(os.path.expanduser(path))
    is_plain = os.path.normpath(path) == (path.removeprefix("./").rstrip("/") or ".")
    return name if is_plain and os.path.abspath(path) == real else real + name[len(path) :]


def _tuned_here(state: RunState) -> RunState:
    """Winners are kept on the user's machine, whichever GPU they won on."""
    config = load_winner(state.tuned_key) if state.tuned_key else None
    return replace(state, run=replace(state.run, config=config)) if config else state
