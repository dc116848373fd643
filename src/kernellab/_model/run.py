"""Runs: what was found out about one implementation at one case. This is the stored schema."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from kernellab._model.cases import Layout
from kernellab._model.expectation import Outcome
from kernellab._model.formula import Value

Verdict = Literal["right", "wrong", "crashed", "timed-out", "unsupported", "compiled"]
SuiteVerdict = Literal["right", "wrong"]
Reading = Literal["faster", "slower", "same", "unclear"]

Positive = Annotated[float, Meta(gt=0)]

FAILURES = ("wrong", "crashed", "timed-out")
REFUSES = "It refuses this case."
"""How the reason starts where an implementation itself declines."""
FAILS_OUTSIDE = "It FAILS outside"
"""How the warning starts for what is right only on a suite's own inputs."""
MAP_LEVELS = 9

_Length = Annotated[int, Meta(gt=0)]
_MapRow = Annotated[str, Meta(pattern=r"^[0-9]{1,128}\Z")]


class Interval(Struct, frozen=True):
    """An estimate with its 95% interval."""

    value: Positive
    low: Positive
    high: Positive

    @property
    def relative_width(self) -> float:
        """How far the further end lies from the estimate, as a share of it."""
        return max(self.high - self.value, self.value - self.low) / self.value


class Part(Struct, frozen=True):
    """One kernel's, copy's or fill's part of a call."""

    name: str
    launches: float
    time_us: float


class Conditions(Struct, frozen=True):
    """The card's state while a case was timed."""

    clock_mhz: tuple[int, int]
    max_clock_mhz: int
    throttled_by: list[str]
    other_processes: int


class Limit(Struct, frozen=True):
    """Which of the card's measured rates bounds a case, and the share of it that a run reached."""

    bound: Literal["memory", "compute"]
    share: float
    bandwidth_gbs: float
    matrix_tflops: float | None
    matrix_dtype: str | None = None


class ErrorMap(Struct, frozen=True):
    """Where an output is off, over its last two axes. Those before them are laid over one another.

    Attributes:
        cell: How many rows and columns of the output one cell covers.
        cells: A digit for each: 0 if none of it is off, 9 if all is, and 1 to 8 by eighths between.
    """

    output: str
    shape: Annotated[list[_Length], Meta(min_length=1)]
    cell: tuple[_Length, _Length]
    cells: Annotated[list[_MapRow], Meta(min_length=1, max_length=32)]


class Run(Struct, frozen=True, kw_only=True):
    """One implementation at one case. docs/results.md describes each field."""

    problem: str
    case: dict[str, Value]
    impl: str
    verdict: Verdict
    reason: str | None = None
    suite_verdict: SuiteVerdict | None = None
    dtype: str | None = None
    config: dict[str, Any] = field(default_factory=dict)
    device: str = ""
    card: str | None = None
    layout: Layout = "contiguous"
    backward: bool = False
    named: bool = False
    seed: int | None = None
    checked_against: str | None = None
    interpreted: bool = False
    again: str | None = None
    error_map: ErrorMap | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    expectations: list[Outcome] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    flops: float | None = None
    bytes: int | None = None

    timer: str | None = None
    cache: str | None = None
    samples_us: list[float] = field(default_factory=list)
    time_us: Interval | None = None
    span_us: float | None = None
    wall_us: float | None = None
    host_us: float | None = None
    resolution_us: float | None = None
    looks: int | None = None
    baseline: str | None = None
    baseline_samples_us: list[float] = field(default_factory=list)
    speedup: Interval | None = None
    reading: Reading | None = None
    band: float | None = None
    best: bool = False
    parts: list[Part] = field(default_factory=list)
    peak_bytes: int | None = None
    joules: float | None = None
    limit: Limit | None = None
    conditions: Conditions | None = None

    @property
    def _fails_outside(self) -> bool:
        return any(warning.startswith(FAILS_OUTSIDE) for warning in self.warnings)

    @property
    def tflops(self) -> float | None:
        return self.flops / self.time_us.value / 1e6 if self.flops and self.time_us else None

    @property
    def gbs(self) -> float | None:
        return self.bytes / self.time_us.value / 1e3 if self.bytes and self.time_us else None


def config_text(config: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in config.items())


def exit_status(runs: list[Run], compile_only: bool = False) -> int:
    """0 if all that ran holds, 1 if something failed, 3 if what was asked for never ran."""
    missed = any(outcome.state == "missed" for run in runs for outcome in run.expectations)
    if missed or any(run.verdict in FAILURES for run in runs):
        return 1
    asked = "compiled" if compile_only else "right"
    ran = {(run.problem, run.impl) for run in runs if run.verdict == asked}
    named = {(run.problem, run.impl) for run in runs if run.named}
    return 0 if ran and named <= ran else 3
