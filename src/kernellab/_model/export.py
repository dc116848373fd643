"""What `tune --export` found: a few configurations, their rule, and what the rule loses."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct, field

from kernellab._model.formula import Value
from kernellab._model.run import Interval

Variables = Mapping[str, Value]
"""What a rule may read of a case: its values, its `dtype` and its `layout`."""

Obstacle = Literal["not-timed", "none-right", "too-few", "several-gpus"]
ExportOutcome = Literal["holds", "missed", "unclear", "not-written"]


def product_of(case: Variables, names: Sequence[str]) -> Any:
    numbers: list[Any] = [case[name] for name in names]
    return math.prod(numbers)


class Condition(Struct, frozen=True):
    """A test of one variable, or of the product of several."""

    names: tuple[str, ...]
    test: Literal["at-most", "multiple-of", "is"]
    value: Value

    def holds(self, case: Variables) -> bool:
        if self.test == "is":
            return case[self.names[0]] == self.value
        product = product_of(case, self.names)
        return bool(product <= self.value if self.test == "at-most" else product % self.value == 0)


class Branch(Struct, frozen=True):
    condition: Condition
    then: "Branch | int"
    otherwise: "Branch | int"


Rule = Branch | int
"""A decision tree, whose leaves are places in a list of configurations."""


def pick(rule: Rule, case: Variables) -> int:
    while isinstance(rule, Branch):
        rule = rule.then if rule.condition.holds(case) else rule.otherwise
    return rule


def branches(rule: Rule) -> Iterator[Branch]:
    if isinstance(rule, Branch):
        yield rule
        yield from branches(rule.then)
        yield from branches(rule.otherwise)


class Choice(Struct, frozen=True):
    """What the rule picks at one case.

    Attributes:
        config: A place in the export's `configs`.
        ratio: Its time over that of the fastest other one, measured after the rule was fixed.
            None if no other runs at this case.
    """

    case: dict[str, Value]
    dtype: str | None
    layout: str
    config: int
    ratio: Interval | None = None

    @property
    def loss(self) -> float:
        return max(self.ratio.value - 1, 0.0) if self.ratio else 0.0


class Export(Struct, frozen=True, kw_only=True):
    """docs/tuning.md describes each field.

    Attributes:
        sources: For each of `configs`, its values as Python literals.
    """

    path: str
    within: float
    max_configs: int
    outcome: ExportOutcome
    cause: Obstacle | None = None
    reason: str | None = None
    configs: list[dict[str, Any]] = field(default_factory=list)
    sources: list[dict[str, str]] = field(default_factory=list)
    rule: Branch | int = 0
    choices: list[Choice] = field(default_factory=list)
    mean_loss: float | None = None
    worst_loss: float | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def status(self) -> int:
        return {"holds": 0, "missed": 1}.get(self.outcome, 1 if self.cause == "too-few" else 3)


def outcome_of(choices: list[Choice], within: float) -> ExportOutcome:
    """As with a speed-up's reading, the whole interval must lie on one side of the share."""
    ratios = [choice.ratio for choice in choices if choice.ratio]
    if any(ratio.low - 1 > within for ratio in ratios):
        return "missed"
    return "unclear" if any(ratio.high - 1 > within for ratio in ratios) else "holds"
