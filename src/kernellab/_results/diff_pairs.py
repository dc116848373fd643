"""Which builds of two compilations are to be compared with each other."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from kernellab._codegen.code import Code
from kernellab._codegen.differences import Difference, pair_kernels
from kernellab._model.run import Build, config_text
from kernellab._report.words import case_label, kernel_name

Key = tuple[str, ...]
_DISASSEMBLERS = 8


@dataclass
class Pairing:
    """`unmatched` has a sentence for each thing that only one side has."""

    names: tuple[str, str]
    differences: list[Difference] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)

    def add_kernels(self, where: str, left: Sequence[Code], right: Sequence[Code]) -> None:
        for pair in pair_kernels(left, right):
            kernels = " and ".join(dict.fromkeys(_short(code) for code in pair if code))
            label = f"{kernels}, {where}"
            if pair[0] and pair[1]:
                self.differences.append(Difference(label, pair[0], pair[1]))
            else:
                self.unmatched.append(f"Only {self.names[pair[0] is None]} has {label}.")

    def add_builds(self, left: Sequence[Build], right: Sequence[Build]) -> None:
        sides = [[build for build in side if build.binaries] for side in (left, right)]
        # What is the same throughout each side is no part of the key. So two implementations
        # can be compared, or two targets.
        columns = [list(zip(*map(_key, side), strict=True)) for side in sides if side]
        varies = [any(len(set(each)) > 1 for each in both) for both in zip(*columns, strict=True)]
        groups: dict[Key, tuple[list[Build], list[Build]]] = defaultdict(lambda: ([], []))
        for index, side in enumerate(sides):
            for build in side:
                key = tuple(p for p, counts in zip(_key(build), varies, strict=True) if counts)
                groups[key][index].append(build)
        pairs = [pair for group in groups.values() for pair in self._by_config(*group)]
        with ThreadPoolExecutor(_DISASSEMBLERS) as pool:
            read = [[pool.map(Code.of, build.binaries) for build in pair] for pair in pairs]
            for (ours, theirs), codes in zip(pairs, read, strict=True):
                self.add_kernels(_where(ours, theirs, names_impl=varies[1]), *map(list, codes))

    def _by_config(self, left: list[Build], right: list[Build]) -> Iterator[tuple[Build, Build]]:
        """Equal configurations; where the two sides share none, the first of each."""
        ours, theirs = ({config_text(b.run.config): b for b in side} for side in (left, right))
        if shared := [config for config in ours if config in theirs]:
            yield from ((ours.pop(config), theirs.pop(config)) for config in shared)
        elif ours and theirs:
            yield ours.pop(next(iter(ours))), theirs.pop(next(iter(theirs)))
        for name, rest in zip(self.names, (ours, theirs), strict=True):
            if rest:
                first, *others = rest.values()
                more = f", and {len(others)} more configurations" if others else ""
                self.unmatched.append(f"Only {name} has {_where(first, first, True)}{more}.")


def _key(build: Build) -> Key:
    return build.run.problem, build.run.impl, case_label(build.run, with_dtype=True), build.target


def _where(left: Build, right: Build, names_impl: bool) -> str:
    ours, theirs = ([*_key(build), config_text(build.run.config)] for build in (left, right))
    parts = [" and ".join(filter(None, dict.fromkeys(p))) for p in zip(ours, theirs, strict=True)]
    problem, impl, case, target, config = parts
    words = [problem, impl if names_impl else "", case, "on", target, config and f"({config})"]
    return " ".join(filter(None, words))


def _short(code: Code) -> str:
    name = code.binary.name
    # cuTile adds the signature to the name.
    return kernel_name(name.partition("_Kt")[0] if code.binary.language == "cutile" else name)
