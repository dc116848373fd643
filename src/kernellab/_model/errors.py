"""The errors that users meet."""

import difflib
from collections.abc import Iterable
from typing import Literal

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


class UsageError(ValueError):
    """The call or an input file is bad. The message says what, where and what to do."""


class Unsupported(Exception):
    """An implementation cannot run this case on this machine. Kernels may raise it too."""

    cause: Cause = "other"


class NotInstalled(Unsupported):
    """A package or a program is missing. The message has the command that installs it."""

    cause = "not-installed"


class DeviceLimit(Unsupported):
    """It needs more than this device or target has."""

    cause = "device-limit"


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
