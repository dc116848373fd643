"""Calls one implementation once under Nsight Compute, in a process of its own."""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kernellab._jobs.pickling import NotPortable
from kernellab._jobs.records import PlanJob
from kernellab._model.errors import Unsupported, UsageError
from kernellab._model.run import Run
from kernellab._toolchains import ncu
from kernellab._workers.forkserver import IN_WORKER

if TYPE_CHECKING:
    from kernellab._jobs.loading import LoadedProblem
    from kernellab._runtimes.protocols import Runtime

_START_SECONDS = 60
_START = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from kernellab._workers.profiling import call_once; call_once(sys.argv[2])"
)


class Called(Struct, frozen=True):
    """`run` has a reason if it has no counters. `bad` is the message of a UsageError."""

    run: Run | None = None
    bad: str | None = None


def record_call(job: PlanJob, report: Path) -> tuple[Run | None, str | None]:
    """What was called, as far as it came to that, and why there is no report, if there is none."""
    answer = report.with_name("called")
    command = [sys.executable, "-c", _START, json.dumps(list(map(str, sys.path))), str(answer)]
    cold, trouble = job.options.cache == "cold", None
    try:
        timeout_s = job.options.timeout + _START_SECONDS
        ncu.record(command, msgspec.msgpack.encode(job), report, cold, timeout_s)
    except Unsupported as error:
        trouble = error
    called = Called()
    if answer.exists():
        called = msgspec.msgpack.decode(answer.read_bytes(), type=Called)
    if called.bad:
        raise UsageError(called.bad)
    run = called.run
    # A launch that ncu refuses to profile may fail for that alone, through no fault of its own.
    if run and run.verdict != "unsupported" and isinstance(trouble, ncu.Refusal):
        run = replace(run, verdict="unsupported", reason=None)
    return run, (run and run.reason) or (str(trouble) if trouble else None)


def call_once(answer: str) -> None:
    """The process that Nsight Compute watches."""
    os.environ[IN_WORKER] = "1"
    try:
        called = Called(_call(msgspec.msgpack.decode(sys.stdin.buffer.read(), type=PlanJob)))
    except UsageError as error:
        called = Called(bad=str(error))
    except NotPortable as why:
        called = Called(bad=f"It cannot be sent to a process ({why}). Name it as 'file.py:name'.")
    Path(answer).write_bytes(msgspec.msgpack.encode(called))


def _call(job: PlanJob) -> Run:
    from kernellab._jobs.runner import Executor

    runtime, loaded = Executor(lambda step: None).prepare(job)
    with loaded.imports.active():
        return _call_loaded(job, runtime, loaded)


def _call_loaded(job: PlanJob, runtime: "Runtime", loaded: "LoadedProblem") -> Run:
    import torch

    from kernellab._check.bound_impl import BoundImpl, call_once
    from kernellab._check.failures import Failure
    from kernellab._jobs.case_selection import stated_cases
    from kernellab._jobs.planner import Planner
    from kernellab._model.task import Task

    options = job.options
    cases = stated_cases(loaded.problem, options, runtime.info)
    if not cases or (options.cases and len(cases) > 1):
        example = " ".join(f"{axis}=1024" for axis in loaded.problem._parsed.axes)
        raise UsageError(f'profile takes one case, such as --case "{example}".')
    [state] = Planner(job, loaded, runtime, lambda step: None).job(cases[-1], [0]).states
    run, entry = state.run, loaded.entries[0]
    if runtime.info.kind != "cuda":
        return replace(run, reason="Counters need an NVIDIA GPU. `kernellab diff` needs none.")
    if state.stage == "done":
        return run
    task = Task.of(loaded.problem, cases[-1], backward=options.backward)
    try:
        bound = BoundImpl(0, entry, run.config, task)
        call_once(bound, runtime, options.seed)  # It compiles, and may autotune.
        call_once(bound, runtime, options.seed, through=_profiled)
    except Failure as failure:
        return replace(run, verdict=failure.verdict, reason=str(failure))
    except torch.OutOfMemoryError:
        return replace(run, reason="The case does not fit in memory. Take a smaller one.")
    return run


def _profiled(call: Callable[[], object]) -> None:
    import torch

    torch.cuda.synchronize()
    with torch.cuda.profiler.profile():
        call()
        torch.cuda.synchronize()
