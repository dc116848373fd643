"""Threads that a call starts, which could launch its work after the timer's last event."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

_LONGEST_WAIT_S = 0.25


def call_and_join(call: Callable[[], object]) -> object:
    """A thread that outlasts the wait is there to stay, and is not waited for again."""
    before = set(threading.enumerate())
    returned = call()
    deadline = time.monotonic() + _LONGEST_WAIT_S
    for thread in set(threading.enumerate()) - before:
        with suppress(RuntimeError, AssertionError):  # One that native code started has no join.
            thread.join(max(0.0, deadline - time.monotonic()))
    return returned
