"""Runs each implementation of a job once under compute-sanitizer, before anything is checked or timed."""

import itertools
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import msgspec
from msgspec.structs import replace

from kernellab._jobs.records import CaseJob, RunState
from kernellab._toolchains.sanitizer import TOOLS, Report, sanitize

_AT_ONCE = 4
_START_SECONDS = 60
_START = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from kernellab._workers.sanitizer import call_once; call_once()"
)


def sanitized(job: CaseJob) -> CaseJob:
    """The job, with the verdicts of the implementations in which the sanitizer found something."""
    indices = [i for i, e in enumerate(job.states) if e.stage == "waiting" and e.run.named]
    indices = indices or [i for i, e in enumerate(job.states) if e.stage == "waiting"]
    command = [sys.executable, "-c", _START, json.dumps(list(map(str, sys.path)))]

    def run(index: int, tool: str) -> Report:
        given = msgspec.msgpack.encode(replace(job, states=[job.states[index]]))
        return sanitize(tool, command, given, job.options.timeout + _START_SECONDS)

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        reports = {pair: pool.submit(run, *pair) for pair in itertools.product(indices, TOOLS)}
    states = list(job.states)
    for index in indices:
        states[index] = _judged(states[index], {t: reports[index, t].result() for t in TOOLS})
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


def call_once() -> None:
    """The process that the sanitizer watches."""
    from contextlib import suppress

    from kernellab._check.bound_impl import BoundImpl, call_once
    from kernellab._check.failures import Failure
    from kernellab._jobs.runner import Executor
    from kernellab._model.task import Task

    job = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=CaseJob)
    runtime, loaded = Executor(lambda step: None).prepare(job)
    entry, config = loaded.entries[job.states[0].impl], job.states[0].run.config
    with suppress(Failure), loaded.imports.active():  # The check gives failures their verdict.
        task = Task.of(loaded.problem, job.case, backward=job.options.backward)
        call_once(BoundImpl(0, entry, config, task), runtime, job.options.seed)
