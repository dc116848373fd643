"""What the sessions of one call share: its journal, and the machines that it runs on."""

import contextlib
import sys
from collections.abc import Iterator
from contextvars import ContextVar

from kernellab._model.errors import UsageError
from kernellab._model.options import Options
from kernellab._remote.hosts import seats_for
from kernellab._session.journal import Journal
from kernellab._workers.pool import Spread

_current: ContextVar["Call | None"] = ContextVar("call", default=None)


class Call:
    """
    Attributes:
        reused: How many cases were taken from the journal.
    """

    def __init__(self, journal: Journal | None, stack: contextlib.ExitStack) -> None:
        self.journal, self._stack = journal, stack
        self.reused = 0
        self._spreads: dict[object, Spread | UsageError] = {}

    def spread(self, options: Options) -> Spread:
        """Connects when it is first needed, and stays connected to the end of the call.

        A place that refused is not asked again for each of a batch's problems.
        """
        key = options.on, options.device
        if key not in self._spreads:
            try:
                seats = self._stack.enter_context(seats_for(options))
                self._spreads[key] = self._stack.enter_context(contextlib.closing(Spread(seats)))
            except UsageError as error:
                self._spreads[key] = error
        if isinstance(spread := self._spreads[key], UsageError):
            raise spread
        return spread


@contextlib.contextmanager
def calling(journal: Journal | None = None) -> Iterator[Call]:
    """Inside another, and with no journal of its own, it is that one."""
    if (outer := _current.get()) and journal is None:
        yield outer
        return
    with contextlib.ExitStack() as stack:
        call = Call(journal, stack)
        stack.callback(_current.reset, _current.set(call))
        yield call
    if journal and journal.resumes:
        cases = f"{call.reused:,} finished case{'s' * (call.reused != 1)}"
        said = f"Resumed, with {cases}." if call.reused else "There was nothing to resume."
        print(said, file=sys.stderr)
