"""A problem and its implementations, as a job names them."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from kernellab._jobs.pickling import PythonObjects, pack
from kernellab._jobs.records import ProblemRef
from kernellab._model.errors import UsageError
from kernellab._workers.forkserver import IN_WORKER


def require_outside_worker(function: str) -> None:
    if os.environ.get(IN_WORKER):
        raise UsageError(
            f"The file calls kl.{function} while the lab imports it. "
            'Put that call under `if __name__ == "__main__":`.'
        )


def named(
    problem: object, impls: Sequence[object], baseline: object
) -> tuple[ProblemRef, PythonObjects | None]:
    """There is a parcel if any of them is a Python object."""
    given = [os.fspath(g) if isinstance(g, os.PathLike) else g for g in (problem, baseline, *impls)]
    names = [each if isinstance(each, str) else None for each in given]
    ref = ProblemRef(names[0], names[2:], names[1])
    if all(isinstance(each, str) for each in (given[0], given[1] or "", *given[2:])):
        return ref, None
    from kernellab._check.settings import TorchSettings

    return ref, PythonObjects(given[0], given[2:], given[1], TorchSettings.current())


def subject_of(problem: object, impl: object) -> ProblemRef:
    """Raises NotPortable if one of them is an object that cannot be sent to a worker."""
    ref, objects = named(problem, [impl], None)
    return replace(ref, pickled=pack(objects)) if objects else ref
