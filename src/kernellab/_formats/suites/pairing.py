"""Which solution in a folder belongs to which problem."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kernellab._formats.suites.definitions import read_definition, read_solution
from kernellab._formats.suites.kinds import EXECBENCH, GPU_MODE, KERNELBENCH, Kind
from kernellab._model.errors import UsageError

_GENERATED = re.compile(r"level_([0-9]+)_problem_([0-9]+)(_|$)")
_NUMBERED = re.compile(r"([0-9]+)(_|$)")

Found = tuple[Kind, Path]


@dataclass
class Pairing:
    """`strays` says of each solution or problem that cannot take part why that is."""

    pairs: list[tuple[Found, Path]] = field(default_factory=list)
    strays: dict[Path, str] = field(default_factory=dict)
    unsolved: int = 0


def name_of_problem(kind: Kind, path: Path) -> str:
    if kind is EXECBENCH:
        return read_definition(path).name
    return path.absolute().parent.name if kind is GPU_MODE else path.stem


def pair_up(problems: Sequence[Found], solutions: Sequence[Path]) -> Pairing:
    pairing = Pairing()
    by_key: dict[tuple[Kind, str], list[Found]] = defaultdict(list)
    for kind, path in problems:
        try:
            for key in _keys_of_problem(kind, path):
                by_key[kind, key].append((kind, path))
        except UsageError as error:
            pairing.strays[path] = str(error)

    solved: dict[Found, list[Path]] = {p: [] for p in problems if p[1] not in pairing.strays}
    kinds = list(dict.fromkeys(kind for kind, _ in problems))
    for path in solutions:
        try:
            keys = [(k, key) for k in kinds for key in _keys_of_solution(k, path)]
            found = next((by_key[key] for key in keys if key in by_key), [])
            if not found and not any(kind.has_solution(path) for kind in kinds):
                continue
            solved[_nearest(found, path)].append(path)
        except UsageError as error:
            pairing.strays[path] = str(error)
    pairing.pairs = [(problem, path) for problem, paths in solved.items() for path in paths]
    pairing.unsolved = sum(not paths for paths in solved.values())
    return pairing


def _plain(name: str) -> str:
    return name.lower().replace("-", "_").removesuffix("_py")


def _keys_of_problem(kind: Kind, path: Path) -> set[str]:
    keys = {_plain(name_of_problem(kind, path))}
    if path.name == kind.filename:
        keys.add(str(path.absolute().parent))
    if kind is KERNELBENCH and (number := _NUMBERED.match(path.stem)):
        level = re.fullmatch(r"level_?([0-9]+)", path.absolute().parent.name.lower())
        keys |= {f"#{int(number[1])}", f"{int(level[1]) if level else ''}#{int(number[1])}#"}
    return keys


def _keys_of_solution(kind: Kind, path: Path) -> list[str]:
    """The surest comes first. A file that is named as a solution is one, whatever it holds."""
    if path.suffix.lower() != kind.solution_suffix:
        return []
    if kind is KERNELBENCH and (generated := _GENERATED.match(path.stem.lower())):
        return [f"{level}#{int(generated[2])}#" for level in (int(generated[1]), "")]
    if not kind.has_solution(path):
        return [_plain(path.stem)] if kind is KERNELBENCH else []
    if kind is EXECBENCH:
        return [_plain(read_solution(path).definition), str(path.absolute().parent)]
    names = [_plain(name) for name in (path.stem, *reversed(path.absolute().parent.parts))]
    number = _NUMBERED.match(path.stem) if kind is KERNELBENCH else None
    return [*names, *([f"#{int(number[1])}"] if number else [])]


def _nearest(problems: list[Found], solution: Path) -> Found:
    if not problems:
        raise UsageError("It matches no problem. Name it, or its folder, as its problem is named.")

    def nearness(problem: Found) -> tuple[int, int]:
        theirs, own = problem[1].absolute(), solution.absolute()
        shared = Path(os.path.commonpath([theirs, own]))
        return len(shared.parts), len(set(theirs.parent.parts) & set(own.parent.parts))

    first, *others = sorted(problems, key=nearness, reverse=True)
    if others and nearness(others[0]) == nearness(first):
        raise UsageError(f"It matches both {first[1]} and {others[0][1]}. Name one as PROBLEM.")
    return first


def is_anyones(kind: Kind, solution: Path) -> bool:
    """Whether nothing about it says which problem it is for."""
    stem = solution.stem.lower()
    is_numbered = kind is KERNELBENCH and (_GENERATED.match(stem) or re.match(r"[0-9]+_", stem))
    return kind is not EXECBENCH and not is_numbered
