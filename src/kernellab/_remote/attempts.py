"""One try at one case, on whichever seat took it."""

import shlex
from collections.abc import Mapping

from msgspec.structs import replace

from kernellab._jobs.records import CaseJob, Finished, PlanJob, RunState
from kernellab._model.options import Options
from kernellab._model.run import Run
from kernellab._remote.executor import Lost, Seat
from kernellab._remote.upload import Upload

Who = tuple[int, str]
"""An implementation, as it is known on every GPU."""


class LostWhileRunning(Lost):
    """Only this kind of loss can be a kernel's doing."""


def attempt(
    seat: Seat,
    job: CaseJob,
    upload: Upload | None,
    environment: dict[str, str | None],
    only: Who | None = None,
    blamed: Mapping[Who, str] = {},
) -> Finished:
    """The case is planned again, since this GPU may differ from the one it was planned for."""
    assert job.action in ("check", "bench", "tune")
    impls = list(dict.fromkeys(state.impl for state in job.states))
    planned = seat.plan(PlanJob(job.action, job.ref, job.options, (job.case, impls)), upload)
    for name, version in planned.environment.items():
        known = (environment.get(name) or version).split(", ")
        environment[name] = ", ".join(dict.fromkeys([*known, version]))
    own = as_asked(planned.jobs[0], job.options)
    own = replace(own, states=with_blame(own.states, blamed))
    if only:
        states = [replace(e, in_reserve=False) for e in own.states if who(e) == only]
        own = replace(own, action="check", states=states)
    try:
        outcome = seat.finish(own, upload)
    except Lost as lost:
        raise LostWhileRunning(str(lost)) from None
    states = [replace(e, run=_on_seat(e.run, seat)) for e in outcome.states]
    return Finished(states, [as_asked(each, job.options) for each in outcome.follow_ups])


def _on_seat(run: Run, seat: Seat) -> Run:
    """Seats are CUDA's GPUs. A kernel for another runtime takes that one's first device."""
    shared = (
        f"Up to {seat.among} workers shared its device, so its time may include theirs. "
        f"For one at a time, pass --device {run.timer}."
    )
    is_shared = seat.among > 1 and run.timer in ("opencl", "vulkan")
    return replace(run, card=seat.name, warnings=[*run.warnings, *[shared] * is_shared])


def who(state: RunState) -> Who:
    return state.impl, repr(state.run.config) if state.winner_key else ""


def with_blame(states: list[RunState], blamed: Mapping[Who, str]) -> list[RunState]:
    return [
        replace(e, run=replace(e.run, verdict="crashed", reason=blamed[who(e)]), stage="done")
        if who(e) in blamed
        else e
        for e in states
    ]


def as_asked(job: CaseJob, asked: Options) -> CaseJob:
    """Takes the seat's own device out of a job, and puts the place into its `again`."""

    def again(text: str | None) -> str | None:
        if not text:
            return text
        if job.options.device != asked.device:
            used = job.options.device
            text = text.replace(f"--device {used}", "--device cuda")
            text = text.replace(f"device={used!r}", "device='cuda'")
        if asked.on and text.startswith("kl."):
            return f"{text[:-1]}, on={asked.on!r})"
        sent = [word for path in asked.send for word in ("--send", path)]
        return f"{text} {shlex.join(['--on', asked.on, *sent])}" if asked.on else text

    states = [replace(e, run=replace(e.run, again=again(e.run.again))) for e in job.states]
    return replace(job, options=replace(job.options, device=asked.device), states=states)
