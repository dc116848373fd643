"""diff: how do two binaries differ?"""

from __future__ import annotations

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernellab._api.commands import compile
from kernellab._codegen.code import Code, read_cubin
from kernellab._formats.replay.bundles import binary_of, bundle_in
from kernellab._model.binary import Binary
from kernellab._model.errors import Place, UsageError
from kernellab._model.run import FAILURES, Build, Run
from kernellab._results.build_folder import read_code, read_folder
from kernellab._results.diff import Diff, Pairing, diff_impls

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from kernellab._api.keywords import CompileKeywords


def diff(*given: Any, **options: Unpack[CompileKeywords]) -> Diff:
    """How do two binaries differ?

    `diff(problem, impl, impl)` compiles two implementations, and takes the options of `compile`.
    `diff(a, b)` takes two cubin files or Binaries, or two folders or results of `compile`.
    """
    if len(given) == 3:
        builds = compile(*given, **options).builds
        impls = list(dict.fromkeys(build.run.impl for build in builds))
        if len(impls) != 2:
            raise UsageError(f"diff compares two implementations, not {len(impls)}.")
        return diff_impls(builds, impls[0], impls[1])
    if len(given) != 2:
        raise UsageError(
            "diff takes a problem and two implementations, two cubins, or two folders of "
            "`compile`. For example: kernellab diff gemm triton cutile",
            cause="arguments",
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
                "their problem before them: kernellab diff gemm triton cutile",
                cause="not-found",
                place=Place(str(given)),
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
