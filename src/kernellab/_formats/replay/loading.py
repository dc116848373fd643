"""Turns a saved launch into a problem, which is then checked and timed like any other."""

import importlib

from kernellab._check.checker import Checker
from kernellab._check.guarded_buffers import GuardedBuffers
from kernellab._check.settings import FULL_PRECISION
from kernellab._formats.replay import kind_of
from kernellab._formats.replay.captured import CapturedInputs
from kernellab._formats.replay.saved import SavedInputs, as_impls, as_problem
from kernellab._jobs.problems import LoadedImpl, LoadedProblem
from kernellab._jobs.records import ProblemRef
from kernellab._model.errors import UsageError
from kernellab._model.steps import Announce
from kernellab._model.task import Task
from kernellab._runtimes.protocols import Runtime
from kernellab._toolchains.packages import missing_package


def load(ref: ProblemRef, *_: object) -> LoadedProblem:
    assert ref.replay
    replay = ref.replay
    try:
        reader = importlib.import_module(kind_of(replay.folder).reader)
    except ModuleNotFoundError as error:
        why = missing_package(error) or error
        raise UsageError(f"Cannot replay {replay.folder}. {why}") from None
    launch = reader.read_recording(replay)
    impls = [LoadedImpl(i, FULL_PRECISION, named=True, competes=True) for i in as_impls(launch)]
    if len(impls) > 1:
        impls[0].baseline = 0
        # With no expected outputs it is the reference for the others, and nothing is asked of it.
        impls[0].named = impls[0].competes = bool(launch.expected)

    def checker(task: Task, runtime: Runtime, seed: int, announce: Announce) -> Checker:
        buffers = GuardedBuffers(task, runtime, announce)
        source = (CapturedInputs if launch.captured else SavedInputs)(launch, replay, buffers)
        return Checker(buffers, source, source.compare)

    return LoadedProblem(as_problem(launch), name=launch.name, entries=impls, checker=checker)
