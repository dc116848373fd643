"""A work item: one problem with its implementations and options, and how a job names it."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from kernellab._files.dependency_scan import Dependencies
from kernellab._files.variable_scan import read_once_in_cells
from kernellab._jobs.pickling import PythonObjects, pack
from kernellab._jobs.records import ProblemRef
from kernellab._jobs.revisions import revisions_in
from kernellab._model.errors import UsageError
from kernellab._model.options import Options
from kernellab._model.replay import Replay
from kernellab._model.run import Run
from kernellab._workers.surroundings import IN_WORKER


@dataclass(frozen=True)
class WorkItem:
    """
    Attributes:
        loader: The `module:function` that loads a problem of its format.
        by_place, dependencies: What the format reads that no text names. See `source_files_of`.
        instead: The run that takes its place if it is bad, where the others are to go on.
    """

    problem: object
    impls: Sequence[object]
    options: Options
    baseline: object = None
    loader: str | None = None
    replay: Replay | None = None
    by_place: Mapping[Path, Path] = field(default_factory=dict)
    dependencies: dict[Path, Dependencies] = field(default_factory=dict)
    instead: Callable[[UsageError], Run] | None = None

    def named(self) -> tuple[ProblemRef, PythonObjects | None]:
        """The second is None unless the item holds a Python object."""
        given = [self.problem, self.baseline, *self.impls]
        given = [os.fspath(each) if isinstance(each, os.PathLike) else each for each in given]
        names = [each if isinstance(each, str) else None for each in given]
        ref = ProblemRef(names[0], names[2:], names[1], None, self.replay, self.loader)
        if not self.replay:
            revisions = revisions_in(names[0], names[1:])
            ref = replace(ref, revisions=revisions, last_right=self.options.last_right)
        if self.replay or all(isinstance(g, str) for g in (given[0], given[1] or "", *given[2:])):
            return ref, None
        from kernellab._check.settings import TorchSettings

        settings, read = TorchSettings.current(), read_once_in_cells()
        return ref, PythonObjects(given[0], given[2:], given[1], settings, read)

    def ref(self) -> ProblemRef:
        """Raises NotPortable if one of its objects cannot be sent to a worker."""
        ref, objects = self.named()
        return replace(ref, pickled=pack(objects, self.dependencies)) if objects else ref


def require_outside_worker(function: str) -> None:
    if os.environ.get(IN_WORKER):
        raise UsageError(
            f"The file calls kl.{function} while the lab imports it. "
            'Put that call under `if __name__ == "__main__":`.'
        )
