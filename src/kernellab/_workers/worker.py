"""A worker on this machine, watched for crashes, hangs and floods of output."""

import contextlib
import os
import select
import signal
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
import psutil

from kernellab._files.writing import require_room
from kernellab._jobs.pickling import PythonObjects
from kernellab._jobs.records import Ended, Event, Job
from kernellab._model.run import Verdict
from kernellab._model.steps import Step
from kernellab._workers.process import WorkerProcess

MAX_OUTPUT_BYTES = 32 << 20
_SHOWN_OUTPUT_BYTES = 16 << 10
_LAB_SECONDS = 30.0
_POLL_SECONDS = 0.1
_decoder: msgspec.msgpack.Decoder[Event] = msgspec.msgpack.Decoder(Event)


@dataclass
class Fault(Exception):
    """The worker was lost during this step."""

    step: Step
    verdict: Verdict
    reason: str


class LocalWorker:
    def __init__(self, process: WorkerProcess) -> None:
        self._process = process
        self._events, self._output = process.events, process.output
        self._heartbeat = process.heartbeat
        self._printed: dict[int | None, int] = {}
        self._shown, self._tail = 0, b""

    def run(self, job: Job) -> Iterator[Event]:
        """Gives the job's events, the last of which is Ended, or raises Fault or ServerLost."""
        self._printed.clear()
        self._heartbeat.announce(Step("starting"))
        with contextlib.suppress(ConnectionError):
            self._events.send_bytes(msgspec.msgpack.encode(job))
        while True:
            ready = select.select([self._events.fileno(), self._output], [], [], _POLL_SECONDS)[0]
            self._drain()
            if self._events.fileno() in ready:
                try:
                    event = _decoder.decode(self._events.recv_bytes())
                except (EOFError, OSError):
                    raise self._death() from None
                yield event
                if isinstance(event, Ended):
                    return
            elif self._has_died():  # A process that it forked may hold the connection open.
                raise self._death()
            self._enforce_limits(job.options.timeout)

    def close(self) -> None:
        self._process.close()

    def interrupt(self) -> None:
        """Ends it from another thread than the one that waits for it."""
        if (pid := self._process.pid) is not None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def _has_died(self) -> bool:
        try:
            return psutil.Process(self._process.pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    def _drain(self) -> None:
        """Passes on the start of what the user's code prints, and keeps the end."""
        try:
            printed = os.read(self._output, 1 << 20)
        except BlockingIOError:
            return
        state = self._heartbeat.read()[0].index
        self._printed[state] = self._printed.get(state, 0) + len(printed)
        self._tail = (self._tail + printed)[-400:]
        if printed and self._shown < _SHOWN_OUTPUT_BYTES:
            text = printed[: _SHOWN_OUTPUT_BYTES - self._shown].decode(errors="replace")
            self._shown += len(printed)
            more = "\n[further output is not shown]\n" if self._shown >= _SHOWN_OUTPUT_BYTES else ""
            sys.stderr.write(text + more)

    def _enforce_limits(self, timeout_s: float) -> None:
        step, seconds = self._heartbeat.read()
        is_its_own = step.index is not None and step.is_its_code
        limit_s = timeout_s if is_its_own else max(timeout_s, _LAB_SECONDS)
        if seconds > limit_s:
            reason = (
                f"No answer in {limit_s:g} s while {step.doing}. If it is only slow, "
                "raise --timeout."
            )
            raise Fault(step, "timed-out", reason)
        if self._printed.get(step.index, 0) > MAX_OUTPUT_BYTES:
            reason = (
                f"It printed more than {MAX_OUTPUT_BYTES >> 20} MiB while {step.doing}. Print less."
            )
            raise Fault(step, "crashed", reason)

    def _death(self) -> Fault:
        status = self._process.reap()
        self._drain()
        require_room()
        step = self._heartbeat.read()[0]
        if step.fault_means and status in (-signal.SIGSEGV, -signal.SIGBUS):
            return Fault(step, "wrong", step.fault_means)
        if status == -signal.SIGKILL:
            how = "was killed, most likely for want of memory,"
        elif status < 0:
            how = f"died of {signal.Signals(-status).name} ({signal.strsignal(-status)})"
        else:
            how = f"exited with status {status}"
        last = self._tail.decode(errors="replace").strip().rpartition("\n")[2]
        said = f"\nIts last output: {last}" if last else ""
        return Fault(step, "crashed", f"The process {how} while {step.doing}.{said}")


class InProcess:
    """For objects that cannot be sent to a worker. A crash or a hang takes the caller along."""

    def __init__(self, objects: PythonObjects) -> None:
        from kernellab._jobs.runner import JobRunner

        self._runner = JobRunner(lambda step: None, objects)

    def run(self, job: Job) -> Iterator[Event]:
        events: list[Event] = []
        self._runner.execute(job, events.append)
        return iter(events)
