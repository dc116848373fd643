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

from kernellab._model.errors import Unsupported, UsageError
from kernellab._model.run import Run
from kernellab._toolchains import ncu
from kernellab._workers.jobs import PlanJob
from kernellab._workers.nursery import IN_WORKER
from kernellab._workers.parcel import NotPortable

if TYPE_CHECKING:
    from kernellab._runtimes.protocols import Runtime
    from kernellab._workers.lineup import Lineup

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
    from kernellab._workers.entry import Executor

    runtime, lineup = Executor(lambda step: None).prepare(job)
    with lineup.imports.active():
        return _call_loaded(job, runtime, lineup)


def _call_loaded(job: PlanJob, runtime: "Runtime", lineup: "Lineup") -> Run:
    import torch

    from kernellab._check.contestant import Contestant
    from kernellab._check.failures import Failure
    from kernellab._check.plain import call_plainly
    from kernellab._model.task import Task
    from kernellab._workers.coverage import stated_cases
    from kernellab._workers.planning import Planner

    options = job.options
    cases = stated_cases(lineup.problem, options, runtime.card)
    if not cases or (options.cases and len(cases) > 1):
        example = " ".join(f"{axis}=1024" for axis in lineup.problem._parsed.axes)
        raise UsageError(f'profile takes one case, such as --case "{example}".')
    [entrant] = Planner(job, lineup, runtime, lambda step: None).job(cases[-1], [0]).entrants
    run, entry = entrant.run, lineup.entries[0]
    if runtime.card.kind != "cuda":
        return replace(run, reason="Counters need an NVIDIA card. `kernellab diff` needs none.")
    if entrant.state == "done":
        return run
    task = Task.of(lineup.problem, cases[-1], backward=options.backward)
    try:
        contestant = Contestant(0, entry, run.config, task)
        call_plainly(contestant, runtime, options.seed)  # It compiles, and may autotune.
        call_plainly(contestant, runtime, options.seed, through=_profiled)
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
