"""The entry point: a job goes in, and events come out, wherever this runs."""

import gc
from collections.abc import Callable

from kernellab._model.errors import Unsupported, UsageError
from kernellab._model.files import describe_os_error
from kernellab._model.steps import Announce, Step
from kernellab._runtimes import default_device, open_runtime
from kernellab._runtimes.protocols import Runtime, TimerLost
from kernellab._workers.build_entry import execute_build, is_build
from kernellab._workers.jobs import Ended, Event, Job, PlanJob, Subject
from kernellab._workers.lineup import Lineup, load_lineup
from kernellab._workers.parcel import NotPortable, Parcel, unpack
from kernellab._workers.planning import Planner
from kernellab._workers.replaying import replay_lineup
from kernellab._workers.running import CaseRunner, Spoiled


class Executor:
    """Keeps the device and the loaded subject from one job to the next.

    `parcel` is given where the jobs run in the user's own process.
    """

    def __init__(self, announce: Announce, parcel: Parcel | None = None) -> None:
        self._announce, self._parcel = announce, parcel
        self._runtime: Runtime | None = None
        self._loaded: tuple[Subject, Lineup] | None = None

    def execute(self, job: Job, emit: Callable[[Event], None]) -> None:
        try:
            if is_build(job):
                execute_build(job, lambda: self._load(job), self._announce, emit)
            else:
                self._measure(job, emit)
        except (UsageError, Unsupported) as error:  # Such as a problem's own missing library.
            emit(Ended("bad", str(error)))
        except OSError as error:
            emit(Ended("bad", describe_os_error(error)))
        except NotPortable as error:
            emit(Ended("not portable", str(error)))
        except Spoiled:
            emit(Ended("spoiled"))
        except TimerLost as error:
            emit(Ended("timer lost", str(error)))
        else:
            gc.collect()  # The next case needs the memory that this one's trials hold.
            emit(Ended("done"))

    def _measure(self, job: Job, emit: Callable[[Event], None]) -> None:
        runtime, lineup = self.prepare(job)
        self._announce(Step("preparing the case"))
        with lineup.imports.active():
            if isinstance(job, PlanJob):
                emit(Planner(job, lineup, runtime, self._announce).plan())
            else:
                isolated = self._parcel is None
                CaseRunner(job, lineup, runtime, self._announce, emit, isolated).run()

    def prepare(self, job: Job) -> tuple[Runtime, Lineup]:
        if self._runtime is None:
            self._announce(Step("opening the device"))
            self._runtime = open_runtime(job.options.device or default_device())
        return self._runtime, self._load(job)

    def _load(self, job: Job) -> Lineup:
        if job.subject.replay and self._loaded is None:
            self._announce(Step("loading the saved launch"))
            self._loaded = job.subject, replay_lineup(job.subject.replay)
        if self._loaded is None or self._loaded[0] != job.subject:
            self._announce(Step("loading the problem"))
            pickled = job.subject.pickled
            parcel = self._parcel or (unpack(pickled) if pickled else None)
            lineup = load_lineup(job.subject, parcel, self._announce, job.options)
            self._loaded = job.subject, lineup
        return self._loaded[1]
