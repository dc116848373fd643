"""Each implementation's properties, summed up over its right runs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from kernellab._model.run import Holding, Property, Run, lacking

_WORST_FIRST: tuple[Holding, ...] = ("fails", "refuses", "holds", "untested")


@dataclass(frozen=True)
class Finding:
    """`run` is the first that shows it. One that `is_lacking` was required, and gives status 1."""

    name: Property
    run: Run
    is_lacking: bool

    @property
    def holding(self) -> Holding:
        return self.run.properties.get(self.name, "untested")

    @property
    def is_caveat(self) -> bool:
        """Whether it fails and leaves the status alone."""
        return self.holding == "fails" and not self.is_lacking

    @property
    def reason(self) -> str:
        untried = "It could not be tried at any case here." * (self.holding == "untested")
        return self.run.property_reasons.get(self.name, untried)


def findings_of(runs: Sequence[Run]) -> dict[tuple[str, str], list[Finding]]:
    """By problem and implementation, with a finding for every property."""
    groups: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in runs:
        if run.properties or (run.required and run.verdict == "right"):
            groups[run.problem, run.impl].append(run)
    return {key: _findings(own) for key, own in groups.items()}


def _findings(runs: list[Run]) -> list[Finding]:
    def worst(name: Property) -> Run:
        return min(runs, key=lambda run: _WORST_FIRST.index(run.properties.get(name, "untested")))

    lacks = dict(lacking(runs))
    return [
        Finding(name, lacks.get(name) or worst(name), name in lacks) for name in get_args(Property)
    ]
