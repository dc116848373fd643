"""Runs each entrant of a job once under compute-sanitizer, before anything is checked or timed."""

import itertools
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import msgspec
from msgspec.structs import replace

from kernellab._toolchains.sanitizer import TOOLS, Report, sanitize
from kernellab._workers.jobs import CaseJob, Entrant

_AT_ONCE = 4
_START_SECONDS = 60
_START = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from kernellab._workers.sanitizing import call_once; call_once()"
)


def sanitized(job: CaseJob) -> CaseJob:
    """The job, with the verdicts of the entrants in which the sanitizer found something."""
    indices = [i for i, e in enumerate(job.entrants) if e.state == "waiting" and e.run.named]
    indices = indices or [i for i, e in enumerate(job.entrants) if e.state == "waiting"]
    command = [sys.executable, "-c", _START, json.dumps(list(map(str, sys.path)))]

    def run(index: int, tool: str) -> Report:
        given = msgspec.msgpack.encode(replace(job, entrants=[job.entrants[index]]))
        return sanitize(tool, command, given, job.options.timeout + _START_SECONDS)

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        reports = {pair: pool.submit(run, *pair) for pair in itertools.product(indices, TOOLS)}
    entrants = list(job.entrants)
    for index in indices:
        entrants[index] = _judged(entrants[index], {t: reports[index, t].result() for t in TOOLS})
    return replace(job, entrants=entrants)


def _judged(entrant: Entrant, reports: dict[str, Report]) -> Entrant:
    run = entrant.run
    if findings := [f"{tool}: {line}" for tool, r in reports.items() for line in r.findings]:
        run = replace(run, verdict="wrong", reason="\n".join(findings))
    elif unfinished := [(tool, r.output) for tool, r in reports.items() if not r.finished]:
        run = replace(run, reason="{} did not finish. {}".format(*unfinished[0]), cause="other")
    else:
        note = f"compute-sanitizer found nothing ({', '.join(reports)})."
        return replace(entrant, run=replace(run, notes=[*run.notes, note]))
    return replace(entrant, run=run, state="done")


def call_once() -> None:
    """The process that the sanitizer watches."""
    from contextlib import suppress

    from kernellab._check.contestant import Contestant
    from kernellab._check.failures import Failure
    from kernellab._check.plain import call_plainly
    from kernellab._model.task import Task
    from kernellab._workers.entry import Executor

    job = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=CaseJob)
    runtime, lineup = Executor(lambda step: None).prepare(job)
    entry, config = lineup.entries[job.entrants[0].impl], job.entrants[0].run.config
    with suppress(Failure), lineup.imports.active():  # The check gives failures their verdict.
        task = Task.of(lineup.problem, job.case, backward=job.options.backward)
        call_plainly(Contestant(0, entry, config, task), runtime, job.options.seed)
