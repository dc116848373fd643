"""A pool whose GPUs may differ from one another, and whose machines may be lost."""

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from kernellab._jobs.records import CaseJob, Finished, PlanJob, Planned, RunState
from kernellab._model.options import Options
from kernellab._model.run import Run
from kernellab._remote.executor import RemoteExecutor
from kernellab._remote.upload import Upload
from kernellab._workers.pool import TRIES, Executor, Lost, LostWhileRunning, Pool

_Who = tuple[int, str]
"""An implementation in one configuration, as it is known on every GPU."""


class Cluster(Pool):
    def send(self, upload: Upload | None) -> None:
        """The files of the jobs that follow."""
        for executor in self._executors:
            if isinstance(executor, RemoteExecutor):
                executor.upload = upload

    def plan(self, job: PlanJob) -> Planned:
        planned = super().plan(job)
        return replace(planned, jobs=[_as_asked(each, job.options) for each in planned.jobs])

    def finish(
        self, jobs: Sequence[CaseJob], environment: dict[str, str | None]
    ) -> Iterator[tuple[int, Finished]]:
        run, troubled = partial(_attempt, environment=environment), []
        for index, outcome in self.map([partial(run, job=job) for job in jobs]):
            if outcome:
                yield index, outcome
            else:
                troubled.append(index)
        for index in troubled:
            yield index, self._one_by_one(jobs[index], run)

    def _one_by_one(self, job: CaseJob, run: Callable[..., Finished]) -> Finished:
        """Finds whose doing the losses are, while nothing else runs that could be to blame."""

        def alone(**changes: object) -> Finished | None:
            [(_, outcome)] = self.map([partial(run, job=job, **changes)])
            return outcome

        waiting = [_who(state) for state in job.states if state.stage == "waiting"]
        own = f"Its machine was lost each of {TRIES} times that it ran alone."
        blamed = {one: own for one in waiting if not alone(only=one)}
        if outcome := alone(blamed=blamed):
            return outcome
        shared = (
            "The case could not be finished, through no fault that it showed. Its machine was "
            "lost each time."
        )
        return Finished(_with_blame(job.states, dict.fromkeys(waiting, shared) | blamed), [])


def _attempt(
    executor: Executor,
    job: CaseJob,
    environment: dict[str, str | None],
    only: _Who | None = None,
    blamed: Mapping[_Who, str] = {},
) -> Finished:
    """The case is planned again, since this GPU may differ from the one it was planned for."""
    assert job.action in ("check", "bench", "tune")
    impls = list(dict.fromkeys(state.impl for state in job.states))
    command = "tune" if job.is_part else job.action
    planned = executor.plan(PlanJob(command, job.ref, job.options, (job.case, impls)))
    for name, version in planned.environment.items():
        known = (environment.get(name) or version).split(", ")
        environment[name] = ", ".join(dict.fromkeys([*known, version]))
    own = _as_asked(planned.jobs[0], job.options)
    own = _same_part(own, job) if job.is_part else own
    own = replace(own, states=_with_blame(own.states, blamed))
    if only:
        states = [replace(state, in_reserve=False) for state in own.states if _who(state) == only]
        own = replace(own, action="check", states=states)
    try:
        outcome = executor.finish(own)
    except Lost as lost:
        raise LostWhileRunning(str(lost)) from None
    states = [replace(state, run=_placed(state.run, executor)) for state in outcome.states]
    return Finished(states, [_as_asked(each, job.options) for each in outcome.follow_ups])


def _same_part(whole: CaseJob, part: CaseJob) -> CaseJob:
    """The configurations of `part` in their roles, as this GPU would run them."""
    offered = {_who(state): state for state in whole.states}
    states = []
    for asked in part.states:
        config = repr(asked.run.config) if asked.run.offered else ""
        if found := offered.get((asked.impl, config)):
            key = asked.winner_key and found.winner_key
            states.append(replace(asked, run=found.run, stage=found.stage, winner_key=key))
        else:
            why = "The GPU that this case came to does not offer this configuration."
            run = replace(asked.run, reason=why, cause="requires")
            states.append(replace(asked, run=run, stage="done"))
    return replace(whole, action=part.action, states=states, is_part=True)


def _placed(run: Run, executor: Executor) -> Run:
    """Executors are CUDA's GPUs. A kernel for another runtime takes that one's first device."""
    shared = (
        f"Up to {executor.among} workers shared its device, so its time may include theirs. "
        f"For one at a time, pass --device {run.timer}."
    )
    is_shared = executor.among > 1 and run.timer in ("opencl", "vulkan")
    return replace(run, card=executor.name, warnings=[*run.warnings, *[shared] * is_shared])


def _who(state: RunState) -> _Who:
    return state.impl, repr(state.run.config) if state.winner_key else ""


def _with_blame(states: list[RunState], blamed: Mapping[_Who, str]) -> list[RunState]:
    return [
        replace(s, run=replace(s.run, verdict="crashed", reason=blamed[_who(s)]), stage="done")
        if _who(s) in blamed
        else s
        for s in states
    ]


def _as_asked(job: CaseJob, asked: Options) -> CaseJob:
    """Takes the executor's own device out of a job, and puts the place into its `again`."""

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

    states = [replace(s, run=replace(s.run, again=again(s.run.again))) for s in job.states]
    return replace(job, options=replace(job.options, device=asked.device), states=states)
