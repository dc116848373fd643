"""A problem and its implementations, as a job names them."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from kernellab._model.errors import UsageError
from kernellab._workers.jobs import Subject
from kernellab._workers.nursery import IN_WORKER
from kernellab._workers.parcel import Parcel, pack


def require_outside_worker(function: str) -> None:
    if os.environ.get(IN_WORKER):
        raise UsageError(
            f"The file calls kl.{function} while the lab imports it. "
            'Put that call under `if __name__ == "__main__":`.'
        )


def named(
    problem: object, impls: Sequence[object], baseline: object
) -> tuple[Subject, Parcel | None]:
    """There is a parcel if any of them is a Python object."""
    given = [os.fspath(g) if isinstance(g, os.PathLike) else g for g in (problem, baseline, *impls)]
    names = [each if isinstance(each, str) else None for each in given]
    subject = Subject(names[0], names[2:], names[1])
    if all(isinstance(each, str) for each in (given[0], given[1] or "", *given[2:])):
        return subject, None
    from kernellab._check.settings import TorchSettings

    return subject, Parcel(given[0], given[2:], given[1], TorchSettings.current())


def subject_of(problem: object, impl: object) -> Subject:
    """Raises NotPortable if one of them is an object that cannot be sent to a worker."""
    subject, parcel = named(problem, [impl], None)
    return replace(subject, pickled=pack(parcel)) if parcel else subject
