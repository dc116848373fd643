"""compile: arguments to builds, and the Compilation that holds them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace
from rich.console import Group, RenderableType
from rich.text import Text

from kernellab._jobs.records import FAKE_GPU, CaseJob, PlanJob, Planned, ProblemRef, Update
from kernellab._model.binary import Binary
from kernellab._model.device import DeviceInfo
from kernellab._model.options import Options
from kernellab._model.run import Build
from kernellab._report import builds as report
from kernellab._report.progress import progress_bar
from kernellab._results.result import Interrupted, Result
from kernellab._workers.build_pool import BuildPool
from kernellab._workers.supervisor import Supervisor
from kernellab._workers.worker import LocalWorker


@dataclass(frozen=True, repr=False)
class Compilation(Result):
    """A Result that also holds the code. It prints as a table of resources.

    Attributes:
        builds: One for each of `runs`, with the `run`, its `target` and its `binaries`.
    """

    builds: list[Build] = field(default_factory=list)

    @classmethod
    def _of(
        cls, builds: Sequence[Build], environment: dict[str, str | None], interrupted: bool = False
    ) -> Compilation:
        runs = [build.run for build in builds]
        return cls(runs, environment, interrupted, compile_only=True, builds=list(builds))

    @property
    def binaries(self) -> list[Binary]:
        return [binary for build in self.builds for binary in build.binaries]

    def __rich__(self) -> RenderableType:
        table = report.render(self.builds)
        if self.interrupted:
            return Group(table, Text("\nInterrupted: these are the builds that were finished."))
        return table


def plan(ref: ProblemRef, options: Options) -> Planned:
    with Supervisor(partial(LocalWorker, FAKE_GPU)) as supervisor:
        return supervisor.plan(PlanJob("compile", ref, options))


def build(planned: Planned) -> Compilation:
    return _compilation(finish(planned, watch=True), planned, interrupted=False)


def finish(planned: Planned, watch: bool) -> list[CaseJob]:
    """The jobs and those that follow from them, each with its implementation as it ended."""
    with progress_bar() as progress:
        bar = progress.add_task("compiling", total=len(planned.jobs))
        pool = BuildPool(
            partial(LocalWorker, FAKE_GPU),
            lambda done, total: progress.update(bar, completed=done, total=total),
        )
        try:
            pool.run(planned.jobs)
            jobs = [job for _, job in sorted(pool.finished.items())]
            return [_watched(job, planned.info) for job in jobs] if watch else jobs
        except KeyboardInterrupt:
            jobs = [job for _, job in sorted(pool.finished.items())]
            raise Interrupted(_compilation(jobs, planned, interrupted=True)) from None


def _compilation(jobs: list[CaseJob], planned: Planned, interrupted: bool) -> Compilation:
    builds = [Build(job.states[0].run, job.states[0].binaries) for job in jobs]
    return Compilation._of(builds, dict(planned.environment), interrupted)


def _watched(job: CaseJob, info: DeviceInfo) -> CaseJob:
    """What the stand-in could not see is launched for real, if the target is the GPU here.

    With `compile_only` nothing may run.
    """
    [state] = job.states
    is_here = job.target and info.sm and info.sm == job.target.sm
    if not (state.has_unseen and is_here) or job.options.compile_only:
        return job
    watch = replace(job, action="watch", states=[replace(state, stage="waiting")])
    # A fresh worker, since a cubin shows only as it is loaded.
    with Supervisor(partial(LocalWorker, "cuda")) as supervisor:
        updates = [event for event in supervisor.run(watch) if isinstance(event, Update)]
    return replace(job, states=[updates[-1].index])
