"""The entry point: a job goes in, and events come out, wherever this runs."""

import gc

from kernellab._files.writing import cause_of, describe_os_error
from kernellab._jobs.case_runner import CaseRunner
from kernellab._jobs.compiler import Compiler, become
from kernellab._jobs.library_code import trace
from kernellab._jobs.loading import load_problem
from kernellab._jobs.pickling import NotPortable, PythonObjects, unpack
from kernellab._jobs.planner import Planner, plan_builds
from kernellab._jobs.problems import LoadedProblem
from kernellab._jobs.records import Emit, Ended, Job, PlanJob, ProblemRef, StepJob
from kernellab._jobs.run_states import WorkerTainted
from kernellab._jobs.step_runner import run_step
from kernellab._model.errors import NotInstalled, Unsupported, UsageError
from kernellab._model.steps import Announce, Step
from kernellab._runtimes import default_device, open_runtime
from kernellab._runtimes.protocols import Runtime, TimerLost


class JobRunner:
    """Keeps the device and the loaded problem from one job to the next.

    `objects` are given where the jobs run in the user's own process.
    """

    def __init__(self, announce: Announce, objects: PythonObjects | None = None) -> None:
        self._announce, self._objects = announce, objects
        self._runtime: Runtime | None = None
        self._loaded: tuple[ProblemRef, LoadedProblem] | None = None

    def execute(self, job: Job, emit: Emit) -> None:
        try:
            self._dispatch(job, emit)
        except UsageError as error:
            emit(Ended("bad", str(error), error.cause, error.place))
        except NotInstalled as error:  # Such as a problem's own missing library.
            emit(Ended("bad", str(error), "not-installed"))
        except Unsupported as error:
            emit(Ended("bad", str(error)))
        except OSError as error:
            emit(Ended("bad", describe_os_error(error), cause_of(error)))
        except NotPortable as error:
            emit(Ended("not portable", str(error)))
        except WorkerTainted:
            emit(Ended("tainted"))
        except TimerLost as error:
            emit(Ended("timer lost", str(error)))
        else:
            gc.collect()  # The next case needs the memory that this one's inputs hold.
            emit(Ended("done"))

    def open_device(self, device: str | None) -> Runtime:
        if self._runtime is None:
            self._announce(Step("opening the device"))
            self._runtime = open_runtime(device or default_device())
        return self._runtime

    def _dispatch(self, job: Job, emit: Emit) -> None:
        """The device comes first: importing a file may already ask for it, or launch."""
        announce = self._announce
        if isinstance(job, StepJob):
            if self._objects is None:
                self.open_device(None)
            return run_step(job, self._objects, announce, emit)
        if isinstance(job, PlanJob):
            if job.action == "compile":
                return emit(plan_builds(job, lambda: self._load(job), announce))
        elif job.action == "trace":
            return emit(trace(job, lambda: self._load(job), announce))
        elif job.target:
            become(job.target, ahead_of_a_launch=job.action == "call")
            with (loaded := self._load(job)).imports.active():
                return Compiler(job, loaded, announce, emit).run()
        self._runtime = self.open_device(job.options.device)
        loaded = self._load(job)
        announce(Step("preparing the case"))
        with loaded.imports.active():
            if isinstance(job, PlanJob):
                planner = Planner(job, loaded, self._runtime.info, announce)
                if job.action != "profile":
                    return emit(planner.plan(self._runtime))
                job = planner.one_call()
            isolated = self._objects is None
            return CaseRunner(job, loaded, self._runtime, announce, emit, isolated).run()

    def _load(self, job: Job) -> LoadedProblem:
        if self._loaded is None or self._loaded[0] != job.ref:
            self._announce(Step("loading the problem"))
            objects = self._objects or (unpack(job.ref.pickled) if job.ref.pickled else None)
            self._loaded = job.ref, load_problem(job.ref, objects, self._announce, job.options)
        return self._loaded[1]
