"""A sweep: the runs that belong on one plot."""

from collections import defaultdict

from msgspec import Struct

from kernellab._model.cases import case_text
from kernellab._model.run import Run


class Sweep(Struct, frozen=True):
    """`name` is for files. No two of its cases have the same value of `axis`, if it has one."""

    name: str
    title: str
    axis: str
    runs: list[Run]


def is_baseline(run: Run) -> bool:
    return run.baseline == run.impl


def sweeps_along_axes(name: str, title: str, runs: list[Run]) -> list[Sweep]:
    """The axis with the most values goes along; one sweep for each setting of the others.

    Axes that change in step with it, as in m=n=k, are not settings.
    """
    cases = [run.case for run in runs]
    axes = [a for a in (cases[0] if cases else ()) if all(type(c.get(a)) is int for c in cases)]
    along = max(axes, key=lambda a: (len({c[a] for c in cases}), cases[0][a] != 1), default="")
    count = len({case.get(along) for case in cases})
    in_step = {
        axis
        for axis in axes
        if len({c[axis] for c in cases}) == len({(c[along], c[axis]) for c in cases}) == count > 1
    }
    groups: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        fixed = {a: value for a, value in run.case.items() if a != along and a not in in_step}
        groups[case_text(fixed)].append(run)
    return [
        Sweep(f"{name} {text}".strip().replace("=", "").replace(" ", "_"), heading, along, own)
        for text, own in groups.items()
        for heading in [f"{title}, {text}" if text else title]
    ]
