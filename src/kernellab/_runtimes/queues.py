"""Devices that torch does not know: a kernel is sent to their queue from the lab's tensors.

Such a call copies its tensors there and back, so the clock of the tensors' device would give a
wrong time for it. It reports here instead, and is timed by its own device's clock alone.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from kernellab._model.errors import Unsupported
from kernellab._model.options import Options
from kernellab._runtimes.protocols import Sample

MARGIN_BYTES = 64 << 10
"""After each copy of a tensor. What it is filled with shows stray reads and writes."""

_NOT_TIMED = "It was not timed {}: each call copies its tensors first."


@dataclass(frozen=True)
class Queue:
    device: str
    timer: str
    resolution_us: float


class OutOfBoundsWrite(Exception):
    """A kernel wrote into the margin after a copy of a tensor."""


@dataclass
class Watch:
    on_use: Callable[[Queue, Sequence[str]], None] = lambda queue, notes: None
    cold: bool = False
    dispatches: list[tuple[str, float]] = field(default_factory=list)


_watches: list[Watch] = []
_calls = itertools.count()


@contextmanager
def watching(watch: Watch) -> Iterator[Watch]:
    _watches.append(watch)
    try:
        yield watch
    finally:
        _watches.pop()


def report_use(queue: Queue, notes: Sequence[str] = ()) -> None:
    """Comes before the driver gets the kernel, so that a crash is reported for this device."""
    for watch in _watches:
        watch.on_use(queue, notes)


def report_dispatch(name: str, time_us: float) -> None:
    for watch in _watches:
        watch.dispatches.append((name, time_us))


def wants_cold_cache() -> bool:
    return any(watch.cold for watch in _watches)


def margin_fills(count: int) -> list[int]:
    """A byte for each of a call's margins: NaN in one call, and huge numbers in the next.

    A stray thread would write NaN over NaN, and a stray copy any fill that two margins share.
    """
    return [0xFF] * count if next(_calls) % 2 else [0x7B - place % 32 for place in range(count)]


def require_margin(margin: bytes, fill: int, name: str, itemsize: int) -> None:
    if touched := len(margin.rstrip(bytes([fill]))):
        reach = -(-touched // itemsize)
        extent = "1 element" if reach == 1 else f"up to {reach:,} elements"
        raise OutOfBoundsWrite(f"It writes {extent} past the end of '{name}'. Mask the store.")


class QueueTimer:
    """Adds up a call's dispatches, each of which ends before the next begins."""

    def __init__(self, queue: Queue, options: Options) -> None:
        self.name, self.resolution_us = queue.timer, queue.resolution_us
        asked = {
            "under sustained load": options.sustained,
            "in rotation": options.cache == "rotating",
        }
        left_out = " or ".join(how for how, is_asked in asked.items() if is_asked)
        self.warning = _NOT_TIMED.format(left_out) if left_out else None
        self._cold = options.cache != "warm"

    def sample(self, call: Callable[[], object], inspect: Callable[[object], object]) -> Sample:
        with watching(Watch(cold=self._cold)) as watch:
            returned = call()
        inspect(returned)
        if not watch.dispatches:
            raise Unsupported("It ran on the device while checked, and not while timed.")
        busy_us = sum(time_us for _, time_us in watch.dispatches)
        return Sample(busy_us, busy_us, watch.dispatches)
