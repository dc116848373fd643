"""Other tools' files. Each format turns a call into work items, and the session runs those."""

import importlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

from kernellab._model.errors import UsageError
from kernellab._model.options import Request
from kernellab._results.result import Result
from kernellab._session.items import WorkItem
from kernellab._session.session import Session

FORMATS = ["replay.bundles", "suites.command", "sporkbench.command", "lab_project.command"]
"""The first that takes a problem has it."""


class Format(Protocol):
    """A module. It may also have `OPTIONS`, which only it takes, and `viewed(result)`."""

    def takes(self, request: Request) -> bool: ...

    def run(self, request: Request, session: Session) -> Result: ...

    def claimed(self, item: WorkItem) -> WorkItem | None:
        """The item with its loader and its files, if it names one problem of this format."""


def _formats() -> Iterator[Format]:
    return (importlib.import_module(f"{__name__}.{name}") for name in FORMATS)


def run(request: Request, session: Session) -> Result:
    found = next((format_ for format_ in _formats() if format_.takes(request)), None)
    foreign = {name for f in _formats() if f is not found for name in getattr(f, "OPTIONS", ())}
    if stray := foreign & request.given:
        flag = min(stray).replace("_", "-")
        why = f"--{flag} is not for a problem such as {request.problem}. Leave it out."
        raise UsageError(why, cause="arguments")
    if found:
        return found.run(request, session)
    impls = [*request.impls, *request.options.backends]
    item = WorkItem(request.problem, impls, request.options, request.baseline)
    return session.run(request.command, [item])


def claimed(item: WorkItem) -> WorkItem:
    item = replace(item, problem=item.named()[0].problem or item.problem)
    claims = (format_.claimed(item) for format_ in _formats() if isinstance(item.problem, str))
    return next(filter(None, claims), item)


def viewed(result: Result) -> Result:
    """A stored result, shown as its format shows it."""
    for format_ in _formats():
        result = getattr(format_, "viewed", lambda same: same)(result)
    return result
