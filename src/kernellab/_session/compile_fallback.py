"""What cannot run on this machine for want of a GPU is compiled instead."""

from msgspec.structs import replace

from kernellab._api import compiling
from kernellab._jobs.records import CaseJob, ProblemRef, RunState
from kernellab._model.cases import Case
from kernellab._model.errors import UsageError
from kernellab._model.options import Options
from kernellab._model.run import Run


def compile_the_rest(
    ref: ProblemRef, options: Options, done: list[tuple[Case, list[RunState]]], on_cpu: bool
) -> None:
    """Changes the verdicts in `done`. Sizes that the lab chose to be awkward are passed over."""
    everyone = [(case, states, i) for case, states in done for i in range(len(states))]
    ran = {es[i].impl for _, es, i in everyone if es[i].run.verdict != "unsupported"}
    stranded = [
        (case, states, index)
        for case, states, index in everyone
        if states[index].impl not in ran and _may_compile(states[index].run, options, on_cpu)
    ]
    last = {(es[i].impl, case.dtype): case for case, es, i in stranded}
    wanted = [
        (case, states, index)
        for case, states, index in stranded
        if not case.chosen_by_lab or case is last[states[index].impl, case.dtype]
    ]
    if not wanted:
        return
    points = {
        str(c) + str(c.dtype): {**c.values, **({"dtype": c.dtype} if c.dtype else {})}
        for c, _, _ in wanted
    }
    try:
        planned = compiling.plan(ref, replace(options, cases=list(points.values()), dtype=[]))
    except UsageError:  # It does not load beside a stand-in. The run's own verdicts stand.
        return
    keys = {_key(case, states[index]) for case, states, index in wanted}
    jobs = [job for job in planned.jobs if _key(job.case, job.states[0]) in keys]
    built = compiling.finish(replace(planned, jobs=jobs), watch=False)
    for case, states, index in wanted:
        own = [job for job in built if _key(job.case, job.states[0]) == _key(case, states[index])]
        states[index] = replace(states[index], run=_merged(states[index].run, own))


def _may_compile(run: Run, options: Options, on_cpu: bool) -> bool:
    """On the CPU, what a host function refuses may be the device."""
    if run.cause == "refused":
        return on_cpu
    return run.cause == "needs-gpu" or (run.cause == "requires" and bool(options.target))


def _key(case: Case, state: RunState) -> tuple[object, ...]:
    return state.impl, str(case), case.dtype, case.layout


def _merged(run: Run, jobs: list[CaseJob]) -> Run:
    """Only a compiler's error counts against it: the stand-in is no judge of anything else."""
    for built in (job.states[0].run for job in jobs):
        if built.cause in ("does-not-compile", "not-installed"):
            again = built.again if built.verdict == "crashed" else run.again
            why = {"reason": built.reason, "cause": built.cause}
            return replace(run, verdict=built.verdict, again=again, **why)
    targets = dict.fromkeys(str(job.target) for job in jobs if job.states[0].binaries)
    if not targets:
        return run
    note = f"It cannot run here, so it was only compiled, for {', '.join(targets)}."
    return replace(run, verdict="compiled", reason=None, notes=[*run.notes, note])
