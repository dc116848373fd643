"""A problem and one implementation, as a job names them."""

import os

from kernellab._workers.jobs import Subject
from kernellab._workers.parcel import Parcel, pack


def subject_of(problem: object, impl: object) -> Subject:
    """Raises NotPortable if one of them is an object that cannot be sent to a worker."""
    problem, impl = (os.fspath(g) if isinstance(g, os.PathLike) else g for g in (problem, impl))
    if isinstance(problem, str) and isinstance(impl, str):
        return Subject(problem, [impl])
    from kernellab._check.settings import TorchSettings

    names = [given if isinstance(given, str) else None for given in (problem, impl)]
    pickled = pack(Parcel(problem, [impl], None, TorchSettings.current()))
    return Subject(names[0], names[1:], pickled=pickled)
