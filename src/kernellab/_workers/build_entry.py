"""The entry point of the jobs that `compile` gives rise to."""

from collections.abc import Callable

from kernellab._model.steps import Announce
from kernellab._workers.build_planning import plan_builds
from kernellab._workers.building import Builder, become
from kernellab._workers.jobs import Event, Job, PlanJob
from kernellab._workers.lineup import Lineup
from kernellab._workers.watching import watch


def is_build(job: Job) -> bool:
    return job.command == "compile" if isinstance(job, PlanJob) else job.target is not None


def execute_build(
    job: Job, load: Callable[[], Lineup], announce: Announce, emit: Callable[[Event], None]
) -> None:
    """The subject is loaded late: importing a file may already ask for the card, or launch."""
    if isinstance(job, PlanJob):
        emit(plan_builds(job, load, announce))
    elif job.action == "watch":
        emit(watch(job, load, announce))
    else:
        assert job.target
        become(job.target, ahead_of_a_launch=job.action == "warm")
        with (lineup := load()).imports.active():
            Builder(job, lineup, announce, emit).run()
