"""The entry point of the jobs that `compile` gives rise to."""

from collections.abc import Callable

from kernellab._jobs.compiler import Builder, become
from kernellab._jobs.library_code import watch
from kernellab._jobs.loading import LoadedProblem
from kernellab._jobs.records import Event, Job, PlanJob
from kernellab._model.steps import Announce
from kernellab._workers.build_planning import plan_builds


def is_build(job: Job) -> bool:
    return job.command == "compile" if isinstance(job, PlanJob) else job.target is not None


def execute_build(
    job: Job, load: Callable[[], LoadedProblem], announce: Announce, emit: Callable[[Event], None]
) -> None:
    """The subject is loaded late: importing a file may already ask for the GPU, or launch."""
    if isinstance(job, PlanJob):
        emit(plan_builds(job, load, announce))
    elif job.action == "watch":
        emit(watch(job, load, announce))
    else:
        assert job.target
        become(job.target, ahead_of_a_launch=job.action == "warm")
        with (loaded := load()).imports.active():
            Builder(job, loaded, announce, emit).run()
