"""What may be expected of an implementation's code and speed, and how that came out."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from msgspec import Struct

from kernellab._model.errors import UsageError, suggest
from kernellab._model.formula import Formula

FEATURES = ("tensor_cores", "block_loads", "async_loads", "spills")
STAGES = ("mlir", "tir", "cu", "triton", "ttir", "ttgir", "llir", "ptx", "sass", "amdgcn", "spv")
_SPELLINGS = {"llvm": "llir", "llvmir": "llir", "spirv": "spv"}


class Outcome(Struct, frozen=True):
    """How one expectation came out. `detail` says why, with the nearby code."""

    expected: str
    state: Literal["held", "missed", "skipped"]
    detail: str = ""


@dataclass(frozen=True, repr=False)
class Expectation:
    """`when` is a formula over the case and the GPU, as `requires` is."""

    text: str
    _: KW_ONLY
    when: str | None = None
    kernel: str | None = None

    def __post_init__(self) -> None:
        if self.when is not None:
            Formula(str(self.when))

    def __repr__(self) -> str:
        where = f" in the kernel {self.kernel}" if self.kernel else ""
        return f"{self.text}{where}{f' when {self.when}' if self.when else ''}"


@dataclass(frozen=True, repr=False)
class Count(Expectation):
    """`what` is a pattern if there is a stage, and otherwise a feature."""

    what: str
    stage: str | None
    least: int
    most: float


@dataclass(frozen=True, repr=False)
class Order(Expectation):
    patterns: tuple[str, ...]
    stage: str


@dataclass(frozen=True, repr=False)
class Ceiling(Expectation):
    limits: tuple[tuple[str, int], ...]


@dataclass(frozen=True, repr=False, eq=False)
class Speed(Expectation):
    rival: str | Callable[..., Any]
    by: float


@dataclass(frozen=True)
class Expecting:
    """An implementation or its name, with more expectations, of which one layer's are to count."""

    impl: object
    more: tuple[Expectation, ...]
    layer: str

    def beside(self, own: object) -> list[Expectation]:
        both = (*as_expectations(own), *self.more)
        return [e for e in both if self.layer == ("speed" if isinstance(e, Speed) else "code")]


def has(
    what: str,
    *,
    stage: str | None = None,
    count: int | tuple[int, int | None] = (1, None),
    kernel: str | None = None,
    when: str | None = None,
) -> Expectation:
    """Expects a feature, or a pattern in one stage of the code.

    Args:
        what: "tensor_cores", "block_loads", "async_loads" or "spills". With a `stage`, a regular
            expression that is searched for in each line.
        stage: "ttir", "ttgir", "llir", "ptx", "sass", "amdgcn" or "spv". Also CuTe DSL's "mlir",
            TileLang's "tir" and "cu", and Helion's "triton".
        count: How many lines or instructions: a number, or the least and the most.
        kernel: Only the kernels whose name contains this. By default, all that a call launches.
        when: A formula over the case and the GPU, such as "sm >= 90". Elsewhere it is skipped.
    """
    ends = count if isinstance(count, tuple | list) and len(count) == 2 else (count, count)
    least = _whole(ends[0], "count")
    most = math.inf if ends[1] is None else _whole(ends[1], "count")
    if least > most or (least, most) == (0, math.inf):
        raise UsageError(f"count={count} holds for any code or for none. Write 4, or (2, 8).")
    if stage is not None:
        stage = _stage(stage)
        subject = f"'{_pattern(what)}' in {stage}"
    elif (subject := what) not in FEATURES:
        hint = suggest(str(what), FEATURES)
        raise UsageError(f"There is no feature {what!r}. {hint} For a pattern, add stage=...")
    if (least, most) == (1, math.inf) or not most:
        text = f"{'has' if most else 'lacks'} {subject}"
    else:
        span = f"at least {least}" if most == math.inf else f"{least} to {most}"
        text = f"has {least if least == most else span} of {subject}"
    return Count(text, what, stage, least, most, kernel=kernel, when=when)


def lacks(
    what: str, *, stage: str | None = None, kernel: str | None = None, when: str | None = None
) -> Expectation:
    """The opposite of `has`. It is missed too if the stage does not exist."""
    return has(what, stage=stage, count=0, kernel=kernel, when=when)


def in_order(
    *patterns: str, stage: str, kernel: str | None = None, when: str | None = None
) -> Expectation:
    """Expects each pattern on a later line than the one before it, within one kernel."""
    if len(patterns) < 2:
        raise UsageError("in_order takes two patterns or more. For one, use `has`.")
    stage = _stage(stage)
    listed = ", then ".join(f"'{_pattern(pattern)}'" for pattern in patterns)
    return Order(f"has {listed} in {stage}", patterns, stage, kernel=kernel, when=when)


def at_most(
    *,
    registers: int | None = None,
    shared_bytes: int | None = None,
    kernel: str | None = None,
    when: str | None = None,
) -> Expectation:
    """Limits each kernel's registers a thread, or its shared memory a block."""
    given = {"registers": registers, "shared_bytes": shared_bytes}
    limits = tuple((name, _whole(n, name)) for name, n in given.items() if n is not None)
    if not limits:
        raise UsageError("at_most needs a limit, such as at_most(registers=128).")
    listed = " and ".join(f"{limit:,} {name.replace('_', ' ')}" for name, limit in limits)
    return Ceiling(f"uses at most {listed}", limits, kernel=kernel, when=when)


def faster_than(
    rival: str | Callable[..., Any], *, by: float = 1.0, when: str | None = None
) -> Expectation:
    """Expects the whole 95% interval of the speed-up over `rival` to lie above `by`.

    Args:
        rival: An implementation, or its name. `bench` times it too.
        by: 1.5 asks for half as fast again, and 0.9 allows it to be a tenth slower.
    """
    if not isinstance(rival, str) and not callable(rival):
        raise UsageError(f"faster_than takes an implementation or its name, not {rival!r}.")
    if isinstance(by, bool) or not isinstance(by, int | float) or not 0 < by < math.inf:
        raise UsageError(f"faster_than(by={by!r}) needs a factor above 0, such as 1.2.")
    label = getattr(rival, "name", None) or getattr(getattr(rival, "fn", rival), "__name__", None)
    name = rival if isinstance(rival, str) else label or "its rival"
    return Speed(f"is more than {by:g}× as fast as {name}", rival, by, when=when)


def as_expectations(given: object) -> tuple[Expectation, ...]:
    """Reads None, one expectation, or several."""
    if given is None:
        return ()
    listed = (
        tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    )
    for item in listed:
        if not isinstance(item, Expectation):
            raise UsageError(
                f"{item!r} is no expectation. Make one with kl.has, kl.lacks, kl.in_order, "
                "kl.at_most or kl.faster_than."
            )
    return listed


def _whole(value: object, name: str) -> int:
    if type(value) is not int or value < 0:
        raise UsageError(f"{name} must be a whole number, 0 or more, not {value!r}.")
    return value


def _stage(given: object) -> str:
    word = re.sub(r"[\s._-]", "", str(given).lower())
    if (stage := _SPELLINGS.get(word, word)) not in STAGES:
        raise UsageError(f"There is no stage {given!r}. {suggest(word, STAGES)}")
    return stage


def _pattern(pattern: str) -> str:
    if not isinstance(pattern, str) or not pattern or "\n" in pattern:
        raise UsageError(f"{pattern!r} is no pattern. Write a regular expression for one line.")
    try:
        re.compile(pattern)
    except re.error as error:
        raise UsageError(
            f"'{pattern}' is no regular expression: {error}. For plain text, use re.escape."
        ) from None
    return pattern
