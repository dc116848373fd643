"""diff: how do two binaries differ?"""

from __future__ import annotations

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Group, RenderableType
from rich.text import Text

from kernellab._api.bundles import binary_of, bundle_in
from kernellab._codegen.code import Code, read_cubin
from kernellab._files.outputs import DIFF, MARK
from kernellab._files.writing import StrPath
from kernellab._model.binary import Binary
from kernellab._model.errors import UsageError
from kernellab._model.run import FAILURES, Build, Run
from kernellab._report import differences as report
from kernellab._report.terminal import as_text
from kernellab._report.words import case_label, printable
from kernellab._results.build_folder import read_code, read_folder
from kernellab._results.diff_pairs import Pairing

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from kernellab._api.keywords import CompileKeywords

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


def diff(*given: Any, **options: Unpack[CompileKeywords]) -> Diff:
    """How do two binaries differ?

    `diff(problem, impl, impl)` compiles two implementations, and takes the options of `compile`.
    `diff(a, b)` takes two cubin files or Binaries, or two folders or results of `compile`.
    """
    if len(given) == 3:
        from kernellab._api.measuring import compile

        builds = compile(*given, **options).builds
        impls = list(dict.fromkeys(build.run.impl for build in builds))
        if len(impls) != 2:
            raise UsageError(f"diff compares two implementations, not {len(impls)}.")
        return diff_impls(builds, impls[0], impls[1])
    if len(given) != 2:
        raise UsageError(
            "diff takes a problem and two implementations, two cubins, or two folders of "
            "`compile`. For example: kernellab diff gemm triton cutile"
        )
    if options:
        raise UsageError(f"'{min(options)}' is for compiling, and these two are compiled already.")
    names = _names(given)
    with ThreadPoolExecutor(2) as pool:
        left, right = pool.map(_read, given)
    pairing = Pairing(names)
    if isinstance(left, _Builds) and isinstance(right, _Builds):
        pairing.add_builds(left.builds, right.builds)
        return Diff(pairing, _unbuilt(left.builds, right.builds), _versions(left, right))
    if isinstance(left, _Builds) or isinstance(right, _Builds):
        raise UsageError(
            f"Of {names[0]} and {names[1]}, only one is a compilation. Name a cubin inside it."
        )
    targets = dict.fromkeys(side[0].binary.target for side in (left, right))
    pairing.add_kernels(" and ".join(targets), left, right)
    return Diff(pairing)


def diff_impls(builds: Sequence[Build], one: str, other: str) -> Diff:
    """Two implementations among builds that were just made."""
    left, right = ([build for build in builds if build.run.impl == name] for name in (one, other))
    pairing = Pairing((one, other))
    if all(any(build.binaries for build in side) for side in (left, right)):
        pairing.add_builds(left, right)
    unbuilt = [build.run for build in (*left, *right) if not build.binaries]
    notes = [f"{b.run.impl}: {note}" for b in (*left, *right) for note in b.run.notes]
    return Diff(pairing, unbuilt, list(dict.fromkeys(notes)), _is_fresh=True)


@dataclass(frozen=True)
class _Builds:
    builds: list[Build]
    environment: dict[str, str | None]


def _names(given: Sequence[object]) -> tuple[str, str]:
    left, right = (os.fspath(g) if isinstance(g, str | os.PathLike) else "" for g in given)
    return (left, right) if left and right and left != right else ("the first", "the second")


def _read(given: Any) -> _Builds | list[Code]:
    if isinstance(given, Binary):
        return [Code.of(given)]
    if hasattr(given, "builds"):
        return _Builds(given.builds, given.environment)
    if not isinstance(given, str | os.PathLike):
        raise UsageError("To compare two implementations, name their problem before them.")
    path = Path(given).expanduser()
    try:
        if bundle := bundle_in(path):
            return [Code.of(binary_of(bundle))]
        if path.is_dir():
            return _Builds(*read_folder(path))
        if not path.is_file():
            raise UsageError(
                f"There is no cubin or folder {given}. To compare two implementations, name "
                "their problem before them: kernellab diff gemm triton cutile"
            )
        return read_cubin(read_code(path), str(given))
    except OSError as error:
        raise UsageError(f"Cannot read {given}: {error.strerror}.") from None


def _unbuilt(left: list[Build], right: list[Build]) -> list[Run]:
    """What failed on either side; and what was unsupported, if nothing else is there."""
    sides = [(side, any(build.binaries for build in side)) for side in (left, right)]
    return [b.run for side, built in sides for b in side if b.run.verdict in FAILURES or not built]


def _versions(left: _Builds, right: _Builds) -> list[str]:
    old, new = left.environment, right.environment
    changed = [name for name in {**old, **new} if old.get(name) != new.get(name)]
    listed = [f"{name} {old.get(name) or 'none'} → {new.get(name) or 'none'}" for name in changed]
    return [f"Versions: {', '.join(listed)}."] if listed else []
