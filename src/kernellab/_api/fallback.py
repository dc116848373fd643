"""What cannot run on this machine for want of a card is compiled instead."""

from msgspec.structs import replace

from kernellab._api import compiling
from kernellab._model.cases import Case
from kernellab._model.errors import UsageError
from kernellab._model.options import Options
from kernellab._model.run import Run
from kernellab._workers.jobs import CaseJob, Entrant, Subject


def compile_the_rest(
    subject: Subject, options: Options, done: list[tuple[Case, list[Entrant]]], on_cpu: bool
) -> None:
    """Changes the verdicts in `done`. Sizes that the lab chose to be awkward are passed over."""
    everyone = [(case, entrants, i) for case, entrants in done for i in range(len(entrants))]
    ran = {es[i].impl for _, es, i in everyone if es[i].run.verdict != "unsupported"}
    stranded = [
        (case, entrants, index)
        for case, entrants, index in everyone
        if entrants[index].impl not in ran and _may_compile(entrants[index].run, options, on_cpu)
    ]
    last = {(es[i].impl, case.dtype): case for case, es, i in stranded}
    wanted = [
        (case, entrants, index)
        for case, entrants, index in stranded
        if not case.chosen_by_lab or case is last[entrants[index].impl, case.dtype]
    ]
    if not wanted:
        return
    points = {
        str(c) + str(c.dtype): {**c.values, **({"dtype": c.dtype} if c.dtype else {})}
        for c, _, _ in wanted
    }
    try:
        planned = compiling.plan(subject, replace(options, cases=list(points.values()), dtype=[]))
    except UsageError:  # It does not load beside a stand-in. The run's own verdicts stand.
        return
    keys = {_key(case, entrants[index]) for case, entrants, index in wanted}
    jobs = [job for job in planned.jobs if _key(job.case, job.entrants[0]) in keys]
    built = compiling.finish(replace(planned, jobs=jobs), watch=False)
    for case, entrants, index in wanted:
        own = [
            job for job in built if _key(job.case, job.entrants[0]) == _key(case, entrants[index])
        ]
        entrants[index] = replace(entrants[index], run=_merged(entrants[index].run, own))


def _may_compile(run: Run, options: Options, on_cpu: bool) -> bool:
    """On the CPU, what a host function refuses may be the device."""
    if run.cause == "refused":
        return on_cpu
    return run.cause == "needs-gpu" or (run.cause == "requires" and bool(options.target))


def _key(case: Case, entrant: Entrant) -> tuple[object, ...]:
    return entrant.impl, str(case), case.dtype, case.layout


def _merged(run: Run, jobs: list[CaseJob]) -> Run:
    """Only a compiler's error counts against it: the stand-in is no judge of anything else."""
    for built in (job.entrants[0].run for job in jobs):
        if built.cause in ("does-not-compile", "not-installed"):
            again = built.again if built.verdict == "crashed" else run.again
            why = {"reason": built.reason, "cause": built.cause}
            return replace(run, verdict=built.verdict, again=again, **why)
    targets = dict.fromkeys(str(job.target) for job in jobs if job.entrants[0].binaries)
    if not targets:
        return run
    note = f"It cannot run here, so it was only compiled, for {', '.join(targets)}."
    return replace(run, verdict="compiled", reason=None, notes=[*run.notes, note])
