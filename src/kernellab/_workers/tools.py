"""Runs one call under compute-sanitizer or Nsight Compute, in a worker that the tool starts."""

import itertools
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from kernellab._jobs.pickling import NotPortable
from kernellab._jobs.records import CaseJob, Ended, Event, PlanJob, RunState, Update
from kernellab._model.errors import Unsupported
from kernellab._model.run import Run
from kernellab._toolchains import ncu
from kernellab._toolchains.sanitizer import TOOLS, Report, sanitize
from kernellab._workers.forkserver import worker_command
from kernellab._workers.pool import Executor, Pool

_AT_ONCE = 4
_START_SECONDS = 60


def sanitized(job: CaseJob, new_executor: Callable[[], Executor]) -> CaseJob:
    """The job, with the verdicts of the implementations in which the sanitizer found something."""
    waiting = [index for index, state in enumerate(job.states) if state.stage == "waiting"]
    indices = [index for index in waiting if job.states[index].run.named] or waiting
    pairs = list(itertools.product(indices, TOOLS))

    def run(index: int, tool: str, _: Executor) -> Report:
        given = msgspec.msgpack.encode(replace(job, action="call", states=[job.states[index]]))
        command = worker_command("run_once", os.devnull)
        return sanitize(tool, command, given, job.options.timeout + _START_SECONDS)

    with Pool([new_executor() for _ in range(_AT_ONCE)]) as pool:
        ended = pool.map([partial(run, *pair) for pair in pairs])
        reports = {pairs[at]: report for at, report in ended if report}
    states = list(job.states)
    for index in indices:
        states[index] = _judged(states[index], {tool: reports[index, tool] for tool in TOOLS})
    return replace(job, states=states)


def _judged(state: RunState, reports: dict[str, Report]) -> RunState:
    run = state.run
    if findings := [f"{tool}: {line}" for tool, r in reports.items() for line in r.findings]:
        run = replace(run, verdict="wrong", reason="\n".join(findings))
    elif unfinished := [(tool, r.output) for tool, r in reports.items() if not r.finished]:
        run = replace(run, reason="{} did not finish. {}".format(*unfinished[0]), cause="other")
    else:
        note = f"compute-sanitizer found nothing ({', '.join(reports)})."
        return replace(state, run=replace(run, notes=[*run.notes, note]))
    return replace(state, run=run, stage="done")


def profiled(job: PlanJob, report: Path) -> tuple[Run | None, str | None]:
    """What was called, as far as it came to that, and why there is no report, if there is none."""
    answer, run, trouble = report.with_name("events"), None, None
    try:
        command, given = worker_command("run_once", str(answer)), msgspec.msgpack.encode(job)
        timeout_s = job.options.timeout + _START_SECONDS
        ncu.record(command, given, report, job.options.cache != "warm", timeout_s)
    except Unsupported as error:
        trouble = error
    content = answer.read_bytes() if answer.exists() else msgspec.msgpack.encode([])
    for event in msgspec.msgpack.decode(content, type=list[Event]):
        if isinstance(event, Ended) and event.how in ("bad", "not portable"):
            raise event.as_error() if event.how == "bad" else NotPortable(event.message)
        run = event.state.run if isinstance(event, Update) else run
    # A launch that ncu refuses to profile may fail for that alone, through no fault of its own.
    if run and run.verdict != "unsupported" and isinstance(trouble, ncu.Refusal):
        run = replace(run, verdict="unsupported", reason=None)
    return run, (run and run.reason) or (str(trouble) if trouble else None)
