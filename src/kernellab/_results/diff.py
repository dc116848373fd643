"""A Diff, and which builds of two compilations it compares with each other."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from rich.console import Group, RenderableType
from rich.text import Text

from kernellab._codegen.code import Code
from kernellab._codegen.differences import Difference, pair_kernels
from kernellab._files.outputs import DIFF, MARK
from kernellab._files.writing import StrPath
from kernellab._model.run import FAILURES, Build, Run, config_text
from kernellab._report import differences as report
from kernellab._report.terminal import as_text
from kernellab._report.words import case_label, kernel_name, printable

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


def _fields_of(difference: Difference) -> dict[str, object]:
    sides = [
        {
            "name": code.binary.name,
            "target": code.binary.target,
            "config": code.binary.config,
            "resources": code.binary.resources,
            "launch": code.binary.launch,
            "instructions": len(code.instructions),
            "opcodes": dict(Counter(each.opcode for each in code.instructions).most_common()),
            "findings": findings,
        }
        for code, findings in zip(
            (difference.left, difference.right), difference.findings, strict=True
        )
    ]
    return {"where": difference.where, "same": difference.same, "sides": sides}


_SHOWN_UNMATCHED = 5


@dataclass(frozen=True, repr=False)
class Diff:
    """How two sides' code differs. It prints as a report."""

    _pairing: Pairing
    _unbuilt: list[Run] = field(default_factory=list)
    _notes: list[str] = field(default_factory=list)
    _is_fresh: bool = False

    @property
    def same(self) -> bool:
        """Whether all of the code is the same, but for the names of registers and addresses."""
        pairing = self._pairing
        return self.status == 0 and not pairing.unmatched and all(self._each_same())

    @property
    def findings(self) -> list[str]:
        """The sentences that the report begins with."""
        return report.headlines(self._pairing.differences, self._pairing.names)

    @property
    def status(self) -> int:
        """1 if something did not compile, 3 if nothing could be compared, and otherwise 0."""
        if any(run.verdict in FAILURES for run in self._unbuilt):
            return 1
        return 0 if self._pairing.differences else 3

    def __bool__(self) -> bool:
        raise TypeError("A Diff is neither true nor false. Ask for its `same`.")

    def save(self, path: StrPath) -> None:
        """Writes the report as text, with the whole listing."""
        DIFF.write(path, f"{as_text(self._render(whole=True))}\n\n{MARK} diff.\n".encode())

    def __rich__(self) -> RenderableType:
        return self._render(whole=False)

    def __repr__(self) -> str:
        return as_text(self.__rich__())

    def _fields(self) -> dict[str, object]:
        """What `--json` writes."""
        pairing = self._pairing
        return {
            "sides": pairing.names,
            "same": self.same,
            "findings": self.findings,
            "kernels": list(map(_fields_of, pairing.differences)),
            "unmatched": pairing.unmatched,
            "unbuilt": self._unbuilt,
            "notes": self._notes,
        }

    def _each_same(self) -> list[bool]:
        return [difference.same for difference in self._pairing.differences]

    def _verdict(self) -> str:
        each = self._each_same()
        if self.same:
            kernels = f"{len(each)} kernels" if len(each) > 1 else "1 kernel"
            return f"no difference in {kernels}"
        if not each:
            return "nothing could be compared"
        if len(each) == 1 and not each[0]:
            return "the code differs"
        return f"{each.count(False)} of {len(each)} kernels that both have differ"

    def _render(self, whole: bool) -> RenderableType:
        names, unmatched = self._pairing.names, self._pairing.unmatched
        if not whole and (more := len(unmatched) - _SHOWN_UNMATCHED) > 0:
            unmatched = [*unmatched[:_SHOWN_UNMATCHED], f"... and {more} more on one side only."]
        unbuilt = [
            f"{run.verdict}  {run.impl}  {case_label(run)} on {run.device}: {run.reason}"
            for run in self._unbuilt
        ]
        return Group(
            Text(printable(f"{names[0]} and {names[1]}: {self._verdict()}."), style="bold"),
            *(Text(printable(s)) for s in (*self.findings, *unbuilt, *unmatched, *self._notes)),
            *report.details(self._pairing.differences, names, whole, self._is_fresh),
        )


def diff_impls(builds: Sequence[Build], one: str, other: str) -> Diff:
    """Two implementations among builds that were just made."""
    left, right = ([build for build in builds if build.run.impl == name] for name in (one, other))
    pairing = Pairing((one, other))
    if all(any(build.binaries for build in side) for side in (left, right)):
        pairing.add_builds(left, right)
    unbuilt = [build.run for build in (*left, *right) if not build.binaries]
    notes = [f"{b.run.impl}: {note}" for b in (*left, *right) for note in b.run.notes]
    return Diff(pairing, unbuilt, list(dict.fromkeys(notes)), _is_fresh=True)
