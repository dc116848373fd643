"""What the check and the bench need of a device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Protocol

from kernellab._model.device import DeviceInfo
from kernellab._model.run import Conditions

if TYPE_CHECKING:
    import torch


class TimerLost(Exception):
    """The timer's records are incomplete, so its times cannot be used."""


class Timed(Protocol):
    """One timed call: how long the device was busy, from when to when, and with what.

    A timer may put off fetching these until they are read.
    """

    @property
    def busy_us(self) -> float: ...

    @property
    def span_us(self) -> float: ...

    @property
    def parts(self) -> Sequence[tuple[str, float]]: ...


@dataclass(frozen=True)
class Sample:
    busy_us: float
    span_us: float
    parts: Sequence[tuple[str, float]] = ()


@dataclass(frozen=True)
class PerCall:
    """One of several calls that were timed together."""

    whole: Timed
    calls: int

    @property
    def busy_us(self) -> float:
        return self.whole.busy_us / self.calls

    @property
    def span_us(self) -> float:
        return self.whole.span_us / self.calls

    @property
    def parts(self) -> Sequence[tuple[str, float]]:
        return self.whole.parts[: len(self.whole.parts) // self.calls]


@dataclass(frozen=True)
class Ceilings:
    """Bytes a second and operations a second. The latter is None where it is not known."""

    bandwidth: float
    matrix_rate: float | None


class Clock(Protocol):
    name: str
    resolution_us: float
    warning: str | None


class Timer(Clock, Protocol):
    def sample(self, call: Callable[[], object], inspect: Callable[[object], object]) -> Timed:
        """Times `call`, then hands what it returned to `inspect`, whose work is not counted."""


Staged = Callable[[], object]


@dataclass(frozen=True)
class TimedGraph:
    """A lead-in and a timed part, in one graph.

    Attributes:
        kept: What the lead-in returned, whose memory the graph writes.
        returned: What the timed part returned.
        kernels: The name of the only kernel, or none. None if the graph holds more than that.
    """

    replay: Callable[[], None]
    replayed_us: Callable[[], float]
    kept: object
    returned: object
    kernels: list[str] | None


class GraphTimer(Clock, Protocol):
    def captured(self, stage: Callable[[], tuple[Staged, Staged]]) -> TimedGraph:
        """`stage` gives the lead-in and the timed part, afresh each time."""


class Telemetry(Protocol):
    """A GPU's sensors and limits. They only ever read."""

    def read(self) -> None:
        """Notes the GPU's state now."""

    def conditions(self) -> Conditions | None:
        """Sums up what was noted since the last time."""

    def watts_during(self, work: Callable[[], object]) -> float | None: ...

    def peak_bytes(self, work: Callable[[], object]) -> int: ...

    def measured(self, dtype: str) -> Ceilings | None:
        """What a copy and the vendor's matrix product reach."""

    def physical(self, dtype: str) -> Ceilings:
        """What no kernel can exceed."""


class Runtime(Protocol):
    info: DeviceInfo
    device: torch.device
    alignment: int
    """What a kernel may assume of a tensor's address."""
    telemetry: Telemetry | None

    @property
    def cache_bytes(self) -> int:
        """The size of L2, or more than that if it is not known."""

    def versions(self) -> dict[str, str]:
        """Of the driver, for the result file."""

    def synchronize(self) -> None: ...

    def fault(self) -> Literal["address", "other"] | None:
        """After an error: whether the device's context is broken, and by a stray access."""

    def free_bytes(self) -> int: ...

    def poisoned_allocator(self, byte: int) -> AbstractContextManager[None]:
        """Memory that is allocated inside holds this byte, not an earlier result."""

    def guard_pages(self, nbytes: int) -> AbstractContextManager[torch.Tensor]:
        """At least so many bytes, with a guard page directly before and after them."""

    def flush_l2(self) -> None:
        """Leaves the cache cold and clean."""

    def timer(self, choice: str) -> Timer: ...

    def graph_timer(self) -> GraphTimer | None:
        """None if it has no graphs."""
