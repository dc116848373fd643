"""The entry point: a job goes in, and events come out, wherever this runs."""

import gc
from collections.abc import Callable

from kernellab._files.writing import describe_os_error
from kernellab._jobs.case_runner import CaseRunner, WorkerTainted
from kernellab._jobs.loading import LoadedProblem, load_problem
from kernellab._jobs.pickling import NotPortable, PythonObjects, unpack
from kernellab._jobs.planner import Planner
from kernellab._jobs.records import Ended, Event, Job, PlanJob, ProblemRef
from kernellab._model.errors import Unsupported, UsageError
from kernellab._model.steps import Announce, Step
from kernellab._runtimes import default_device, open_runtime
from kernellab._runtimes.protocols import Runtime, TimerLost
from kernellab._workers.build_entry import execute_build, is_build
from kernellab._workers.replaying import replay_lineup


class Executor:
    """Keeps the device and the loaded subject from one job to the next.

    `objects` is given where the jobs run in the user's own process.
    """

    def __init__(self, announce: Announce, objects: PythonObjects | None = None) -> None:
        self._announce, self._objects = announce, objects
        self._runtime: Runtime | None = None
        self._loaded: tuple[ProblemRef, LoadedProblem] | None = None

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
        except WorkerTainted:
            emit(Ended("spoiled"))
        except TimerLost as error:
            emit(Ended("timer lost", str(error)))
        else:
            gc.collect()  # The next case needs the memory that this one's trials hold.
            emit(Ended("done"))

    def _measure(self, job: Job, emit: Callable[[Event], None]) -> None:
        runtime, loaded = self.prepare(job)
        self._announce(Step("preparing the case"))
        with loaded.imports.active():
            if isinstance(job, PlanJob):
                emit(Planner(job, loaded, runtime, self._announce).plan())
            else:
                isolated = self._objects is None
                CaseRunner(job, loaded, runtime, self._announce, emit, isolated).run()

    def prepare(self, job: Job) -> tuple[Runtime, LoadedProblem]:
        if self._runtime is None:
            self._announce(Step("opening the device"))
            self._runtime = open_runtime(job.options.device or default_device())
        return self._runtime, self._load(job)

    def _load(self, job: Job) -> LoadedProblem:
        if job.ref.replay and self._loaded is None:
            self._announce(Step("loading the saved launch"))
            self._loaded = job.ref, replay_lineup(job.ref.replay)
        if self._loaded is None or self._loaded[0] != job.ref:
            self._announce(Step("loading the problem"))
            pickled = job.ref.pickled
            objects = self._objects or (unpack(pickled) if pickled else None)
            loaded = load_problem(job.ref, objects, self._announce, job.options)
            self._loaded = job.ref, loaded
        return self._loaded[1]
