"""Runs: what was found out about one implementation at one case. This is the stored schema."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from kernellab._model.binary import Binary
from kernellab._model.cases import Layout
from kernellab._model.errors import Cause, UsageError, suggest
from kernellab._model.expectation import Outcome
from kernellab._model.formula import Value

Verdict = Literal["right", "wrong", "crashed", "timed-out", "unsupported", "compiled", "unchecked"]
Asked = Literal["problem", "case", "dtype", "layout", "device"]
"""A field of a run whose value the user named, in a flag or a file."""
SuiteVerdict = Literal["right", "wrong"]
Property = Literal["nan", "strides", "accuracy", "deterministic", "batch_invariant", "graph"]
Holding = Literal["holds", "fails", "refuses", "untested"]
Reading = Literal["faster", "slower", "same", "unclear"]

Positive = Annotated[float, Meta(gt=0)]

FAILURES = ("wrong", "crashed", "timed-out")
WHOLE_STEPS = "whole steps"
"""The `cache` of a run that times a program's step. It is as the program leaves it."""
MAP_LEVELS = 9

_Length = Annotated[int, Meta(gt=0)]
_MapRow = Annotated[str, Meta(pattern=r"^[0-9]{1,128}\Z")]


class Interval(Struct, frozen=True):
    """An estimate with its 95% interval."""

    value: Positive
    low: Positive
    high: Positive

    def __float__(self) -> float:
        return self.value

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else str(self)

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
    """The GPU's state while a case was timed."""

    clock_mhz: tuple[int, int]
    max_clock_mhz: int
    throttled_by: list[str]
    other_processes: int


class Limit(Struct, frozen=True):
    """Which of the GPU's measured rates bounds a case, and the share of it that a run reached."""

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
    cause: Cause | None = None
    suite_verdict: SuiteVerdict | None = None
    in_range_only: bool = False
    dtype: str | None = None
    config: dict[str, Any] = field(default_factory=dict)
    device: str = ""
    card: str | None = None
    layout: Layout = "contiguous"
    backward: bool = False
    named: bool = False
    asked: list[Asked] = field(default_factory=list)
    empty: bool = False
    seed: int | None = None
    checked_against: str | None = None
    interpreted: bool = False
    again: str | None = None
    names: tuple[str, str] | None = None
    error_map: ErrorMap | None = None
    error_ratio: float | None = None
    properties: dict[Property, Holding] = field(default_factory=dict)
    property_reasons: dict[Property, str] = field(default_factory=dict)
    required: list[Property] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    expectations: list[Outcome] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    flops: float | None = None
    bytes: int | None = None
    count: int | None = None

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
    behind: float | None = None
    offered: int | None = None
    parts: list[Part] = field(default_factory=list)
    peak_bytes: int | None = None
    joules: float | None = None
    limit: Limit | None = None
    conditions: Conditions | None = None

    def _finding(self, name: Property, holding: Holding, why: str | None = None) -> "Run":
        reasons = {**self.property_reasons, **({name: why} if why else {})}
        return replace(
            self, properties={**self.properties, name: holding}, property_reasons=reasons
        )

    @property
    def tflops(self) -> float | None:
        return self.flops / self.time_us.value / 1e6 if self.flops and self.time_us else None

    @property
    def gbs(self) -> float | None:
        return self.bytes / self.time_us.value / 1e3 if self.bytes and self.time_us else None


def config_text(config: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in config.items())


def exit_status(runs: list[Run], compile_only: bool = False) -> int:
    """0 if all that was asked for ran and holds, 1 if something failed, and otherwise 3."""
    missed = any(outcome.state == "missed" for run in runs for outcome in run.expectations)
    if missed or lacking(runs) or any(run.verdict in FAILURES for run in runs):
        return 1
    is_empty = not any(_is_complete(run, compile_only) for run in runs)
    return 3 if is_empty or unmet(runs, compile_only) else 0


def lacking(runs: Sequence[Run]) -> list[tuple[Property, Run]]:
    """Each required property that fails or is refused somewhere, or that holds nowhere."""
    tried: dict[tuple[str, str, Property], list[Run]] = defaultdict(list)
    for run in runs:
        for name in run.required if run.verdict == "right" else ():
            tried[run.problem, run.impl, name].append(run)
    found = []
    for (*_, name), own in tried.items():
        against = [run for run in own if run.properties.get(name) in ("fails", "refuses")]
        if against or all(run.properties.get(name) != "holds" for run in own):
            found.append((name, (against or own)[0]))
    return found


def properties_named(names: str | Sequence[str]) -> list[Property]:
    words = (names if isinstance(names, str) else " ".join(map(str, names))).replace(",", " ")
    if not set("%<>=").isdisjoint(words):
        raise UsageError("`require` names properties. A condition on sizes goes in `requires`.")
    known = {name: name for name in get_args(Property)}
    for word in (found := words.lower().replace("-", "_").split()):
        if word not in known:
            raise UsageError(f"There is no property '{word}'. {suggest(word, known)}")
    return [known[word] for word in dict.fromkeys(found)]


def unmet(runs: Sequence[Run], compile_only: bool = False) -> list[tuple[Asked, Run]]:
    """What was named and never ran: the field, and a run that shows why.

    It must have run for each implementation that was named, and for one of the others.
    """
    wanted: dict[object, tuple[Asked, Run]] = {}
    met = set()
    for run in runs:
        for name in dict.fromkeys([*(("problem",) if run.named else ()), *run.asked]):
            fields = ("case", "dtype", "layout") if name == "case" else (name,)
            key = run.problem, run.named and run.impl, name, repr([getattr(run, f) for f in fields])
            wanted.setdefault(key, (name, run))
            if run.verdict in FAILURES or _is_complete(run, compile_only):
                met.add(key)
    return [found for key, found in wanted.items() if key not in met]


def _is_complete(run: Run, compile_only: bool) -> bool:
    """A right run has a cause if a part of its check or its timing had to be left out.

    An empty one shows nothing of a kernel, which is seldom even launched there.
    """
    if run.empty:
        return False
    return run.verdict == "compiled" if compile_only else run.verdict == "right" and not run.cause


class Build(Struct, frozen=True):
    """
    Attributes:
        run: Its problem, case, implementation, configuration and verdict.
        binaries: In the order of their first launches.
    """

    run: Run
    binaries: list[Binary] = field(default_factory=list)

    @property
    def target(self) -> str:
        return self.run.device
