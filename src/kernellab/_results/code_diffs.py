"""The code for a report: each slower implementation's, against that of the fastest.

A result holds no binaries. They come from a `compile` folder, or are compiled for the page.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from kernellab._files.writing import StrPath
from kernellab._model.errors import UsageError
from kernellab._model.run import Build, Run
from kernellab._report.page.code import MOST_DIFFS, CodeDiff, code_diff
from kernellab._report.words import case_label
from kernellab._results.build_folder import read_folder
from kernellab._results.diff import diff_impls

_MOST_NOTES = 4

_Versions = Mapping[str, str | None]
_Timed = Mapping[tuple[str, str, str], Run]


@dataclass(frozen=True)
class Code:
    diffs: list[CodeDiff] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def code_in(folders: Sequence[StrPath], runs: list[Run], environment: _Versions) -> Code:
    problems = {run.problem for run in runs}
    builds: list[Build] = []
    versions: dict[str, str | None] = {}
    for folder in folders:
        found, compiled_with = read_folder(folder)
        if not (own := [build for build in found if build.run.problem in problems]):
            raise UsageError(
                f"{folder} has no code for this result's problems. "
                "Run `kernellab compile --out DIR` with the arguments that gave the result."
            )
        builds += own
        versions |= compiled_with
    return code_of(runs, environment, builds, versions, is_fresh=False)


def code_of(
    runs: list[Run],
    environment: _Versions,
    builds: Sequence[Build],
    versions: Mapping[str, str | None] = {},
    is_fresh: bool = True,
) -> Code:
    """Only fresh builds show the text of their source lines: a file may have changed since."""
    timed = {(*_case(run), run.impl): run for run in runs if run.time_us}
    pairs = list(_pairs(builds, timed))
    notes = []
    if not pairs:
        notes.append("No two of these implementations have code for the same case and target.")
    if len(pairs) > MOST_DIFFS:
        notes.append(f"{MOST_DIFFS} of {len(pairs):,} diffs are shown.")
    for name, version in versions.items():
        if version and (ran_with := environment.get(name)) and ran_with != version:
            notes.append(f"It was compiled with {name} {version}, and ran with {ran_with}.")
    sm = environment.get("sm")
    return Code([_diff(*pair, timed, sm, is_fresh) for pair in pairs[:MOST_DIFFS]], notes)


def _case(run: Run) -> tuple[str, str]:
    return run.problem, case_label(run, with_dtype=True)


def _pairs(builds: Sequence[Build], timed: _Timed) -> Iterator[tuple[list[Build], list[Build]]]:
    """The fastest with each other, the last case first. With no times, the first with each."""
    groups: dict[object, dict[str, list[Build]]] = defaultdict(lambda: defaultdict(list))
    for build in builds:
        if build.binaries:
            groups[_case(build.run), build.target][build.run.impl].append(build)

    def time_us(side: list[Build]) -> float:
        run = timed.get((*_case(side[0].run), side[0].run.impl))
        return run.time_us.value if run and run.time_us else math.inf

    ordered = [sorted(group.values(), key=time_us) for group in reversed(groups.values())]
    for best, *others in sorted(ordered, key=lambda sides: time_us(sides[0]) == math.inf):
        yield from ((best, other) for other in others)


def _diff(
    best: list[Build], other: list[Build], timed: _Timed, sm: str | None, is_fresh: bool
) -> CodeDiff:
    names, sides, notes = (best[0].run.impl, other[0].run.impl), [], []
    for name, side in zip(names, (best, other), strict=True):
        run = timed.get((*_case(side[0].run), name))
        as_timed = [build for build in side if run and build.run.config == run.config]
        sides += as_timed or side
        if run and len(as_timed) != 1:
            notes.append(f"The configuration of {name} that is shown need not be the one timed.")
        elif timed and not run:
            notes.append(f"The result has no time for {name} at this case.")
    if sm and best[0].target.rstrip("af") != f"sm_{sm}":
        notes.append(f"This code is for {best[0].target}, and the GPU that ran was sm_{sm}.")
    diff = diff_impls(sides, *names)
    notes += [*diff._pairing.unmatched, *diff._notes][:_MOST_NOTES]
    return code_diff(names, diff._verdict(), diff._pairing.differences, notes, is_fresh)
