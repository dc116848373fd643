"""The errors that users meet."""

import difflib
from collections.abc import Iterable
from typing import Literal, NamedTuple

Cause = Literal[
    "refused",
    "requires",
    "needs-gpu",
    "not-installed",
    "too-large",
    "out-of-memory",
    "device-limit",
    "interpreter",
    "no-inputs",
    "does-not-compile",
    "other",
]
"""Why a run did not go as asked. Decisions read this, and never the message beside it."""


ErrorCause = Literal[
    "arguments",
    "not-found",
    "syntax",
    "import",
    "bad-file",
    "revision",
    "not-installed",
    "cannot-write",
    "interrupted",
    "other",
]
"""Why a whole call failed."""


class Place(NamedTuple):
    """Lines and columns count from 1. `revision` is set where the file is not today's."""

    file: str
    line: int | None = None
    column: int | None = None
    revision: str | None = None

    def __str__(self) -> str:
        file = f"{self.file}@{self.revision}" if self.revision else self.file
        return f"{file}:{self.line}" if self.line else file


class UsageError(ValueError):
    """The call or an input file is bad. The message says what, where and what to do.

    Attributes:
        cause: The kind of error, for a program to read.
        place: The `file`, `line`, `column` and `revision` that it is about, or None.
    """

    def __init__(
        self, *message: object, cause: ErrorCause = "other", place: Place | None = None
    ) -> None:
        super().__init__(*message)
        self.cause, self.place = cause, place

    def _reworded(self, message: str) -> "UsageError":
        return UsageError(message, cause=self.cause, place=self.place)


class Unsupported(Exception):
    """An implementation cannot run this case on this machine. Kernels may raise it too."""

    cause: Cause = "other"


class NotInstalled(Unsupported):
    """A package or a program is missing. The message has the command that installs it."""

    cause = "not-installed"


class DeviceLimit(Unsupported):
    """It needs more than this device or target has."""

    cause = "device-limit"


def first_few(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if names[3:] else "")


def suggest(word: str, known: Iterable[str]) -> str:
    """Names the nearest of the `known` words, and lists them."""
    choices = list(known)
    if not choices:
        return "There are none."
    by_lower = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(word.lower(), by_lower, n=2)
    if len({difflib.SequenceMatcher(None, each, word.lower()).ratio() for each in near}) == 1:
        near = [each for each in by_lower if each in near]  # Of two as near, the earlier.
    guess = f"Did you mean '{by_lower[near[0]]}'? " if near else ""
    return f"{guess}Choose from: {', '.join(choices[:30])}."
