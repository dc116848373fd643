"""Turns a saved launch into a lineup, which is then checked and timed like any other."""

import importlib
from functools import partial

from kernellab._check.captured import CapturedExaminer
from kernellab._check.recorded import RecordingExaminer, as_impls, as_problem
from kernellab._check.settings import FULL_PRECISION
from kernellab._formats.saved import format_of
from kernellab._jobs.loading import Entry, LoadedProblem
from kernellab._model.errors import UsageError
from kernellab._model.replay import Replay
from kernellab._toolchains.packages import missing_package


def replay_lineup(replay: Replay) -> LoadedProblem:
    try:
        reader = importlib.import_module(format_of(replay.folder).reader)
    except ModuleNotFoundError as error:
        why = missing_package(error) or error
        raise UsageError(f"Cannot replay {replay.folder}. {why}") from None
    recording = reader.read_recording(replay)
    entries = [
        Entry(impl, FULL_PRECISION, named=True, competes=True) for impl in as_impls(recording)
    ]
    if len(entries) > 1:
        entries[0].baseline = 0
        # With no expected outputs it is the measure of the others, and nothing is asked of it.
        entries[0].named = entries[0].competes = bool(recording.expected)
    checker = partial(
        CapturedExaminer if recording.captured else RecordingExaminer, recording, replay
    )
    return LoadedProblem(as_problem(recording), recording.name, None, entries, checker)
