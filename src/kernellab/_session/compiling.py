"""The jobs of `compile`, which also serve for what cannot run on this machine."""

from collections.abc import Callable

import psutil
from msgspec.structs import replace

from kernellab._jobs.records import CaseJob, PlanJob, ProblemRef, RunState
from kernellab._model.cases import Case
from kernellab._model.device import DeviceInfo
from kernellab._model.errors import UsageError
from kernellab._model.options import ALL_GPUS, Options
from kernellab._model.run import Run
from kernellab._session.schedule import Schedule, Slot
from kernellab._workers.executor import LocalExecutor
from kernellab._workers.pool import Pool, cores
from kernellab._workers.precompile import MOST_WORKERS, WORKER_BYTES


def compile_here(
    schedule: Schedule,
    ref: ProblemRef,
    options: Options,
    keep: Callable[[CaseJob], bool] | None = None,
) -> DeviceInfo:
    """Compiling never leaves this machine, whose GPU it returns."""
    options = replace(
        options, on=None, device=None if options.device == ALL_GPUS else options.device
    )
    room = psutil.virtual_memory().available // WORKER_BYTES
    with Pool([LocalExecutor() for _ in range(max(1, min(MOST_WORKERS, cores(), room)))]) as pool:
        return schedule.run(pool, PlanJob("compile", ref, options), keep).info


def trace_the_unseen(schedule: Schedule, here: DeviceInfo) -> None:
    """What a fake GPU could not see is launched for real, if the target is the GPU here."""
    slots, jobs = [], []
    for slot in schedule.slots:
        [state], target = slot.outcome.states if slot.outcome else slot.job.states, slot.job.target
        if state.has_unseen and target and here.sm and here.sm == target.sm:
            slots.append(slot)
            jobs.append(replace(slot.job, action="trace", states=[replace(state, stage="waiting")]))
    with Pool([LocalExecutor()], inline=True) as pool:
        for index, outcome in pool.finish(jobs, {}):
            schedule.keep(slots[index], outcome)


def compile_the_rest(schedule: Schedule, ref: ProblemRef, options: Options, on_cpu: bool) -> None:
    """Changes the verdicts of what ran nowhere for want of a GPU. Awkward sizes are passed over."""
    everyone = [(s, state) for s in schedule.slots if s.outcome for state in s.outcome.states]
    ran = {state.impl for _, state in everyone if state.run.verdict != "unsupported"}
    stranded = [
        (slot.job.case, state)
        for slot, state in everyone
        if state.impl not in ran and _may_compile(state.run, options, on_cpu)
    ]
    last = {(state.impl, case.dtype): case for case, state in stranded}
    wanted = {
        _key(case, state): case
        for case, state in stranded
        if not case.chosen_by_lab or case is last[state.impl, case.dtype]
    }
    if not wanted:
        return
    points = {
        str(case) + str(case.dtype): {
            **case.values,
            **({"dtype": case.dtype} if case.dtype else {}),
        }
        for case in wanted.values()
    }
    options, built = replace(options, cases=list(points.values()), dtype=[]), Schedule()
    try:
        compile_here(built, ref, options, lambda job: _key(job.case, job.states[0]) in wanted)
    except UsageError:
        if built.slots:
            raise
        return  # It does not load on a fake GPU. The run's own verdicts stand.

    def merged(case: Case, state: RunState) -> RunState:
        own = [s for s in built.slots if _key(s.job.case, s.job.states[0]) == _key(case, state)]
        return replace(state, run=_merged(state.run, own))

    for slot in schedule.slots:
        if slot.outcome:
            states = [merged(slot.job.case, state) for state in slot.outcome.states]
            if states != slot.outcome.states:
                schedule.keep(slot, replace(slot.outcome, states=states))


def _may_compile(run: Run, options: Options, on_cpu: bool) -> bool:
    """On the CPU, what a host function refuses may be the device."""
    if run.cause == "refused":
        return on_cpu
    return run.cause == "needs-gpu" or (run.cause == "requires" and bool(options.target))


def _key(case: Case, state: RunState) -> tuple[object, ...]:
    return state.impl, str(case), case.dtype, case.layout


def _merged(run: Run, slots: list[Slot]) -> Run:
    """Only a compiler's error counts against it: a fake GPU is no judge of anything else."""
    states = [slot.outcome.states[0] for slot in slots if slot.outcome]
    for built in (state.run for state in states):
        if built.cause in ("does-not-compile", "not-installed"):
            again = built.again if built.verdict == "crashed" else run.again
            why = {"reason": built.reason, "cause": built.cause}
            return replace(run, verdict=built.verdict, again=again, **why)
    if not (targets := dict.fromkeys(state.run.device for state in states if state.binaries)):
        return run
    note = f"It cannot run here, so it was only compiled, for {', '.join(targets)}."
    if run.cause == "refused":  # The host function's own line, which its author can change.
        note += f"\n{run.reason}"
    return replace(run, verdict="compiled", reason=None, notes=[*run.notes, note])
