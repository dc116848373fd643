"""assert_code: expectations of code that another program compiled."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernellab._codegen.code import read_cubin
from kernellab._codegen.expectations import judge_code
from kernellab._files.writing import StrPath
from kernellab._model.binary import Binary
from kernellab._model.errors import UsageError
from kernellab._model.expectation import STAGES, Expectation, Speed, as_expectations
from kernellab._report.expectations import describe_miss
from kernellab._results.build_folder import read_code

# A folder's .cu and .mlir files are as a rule sources, with other names than their binaries.
_SUFFIXES = [".cubin", *(f".{stage}" for stage in STAGES if stage not in ("sass", "cu", "mlir"))]


def assert_code(
    code: Binary | StrPath | Sequence[Binary | StrPath], *expectations: Expectation
) -> None:
    """Raises AssertionError, with the nearby code, unless every expectation holds.

    Args:
        code: Binaries, or the files of their stages, or a folder of those, as Triton dumps them:
            matmul.ttir, matmul.llir, matmul.spv. Files of one name are the stages of one kernel.
    """
    __tracebackhide__ = True
    expected = as_expectations(expectations)
    if not expected or any(isinstance(each, Speed) or each.when for each in expected):
        raise UsageError(
            "assert_code has only code: no case, GPU or time. Give it at least one of "
            "kl.has, kl.lacks, kl.in_order or kl.at_most, without `when`."
        )
    given = [code] if isinstance(code, Binary | str | os.PathLike) else list(code)
    binaries = [each for each in given if isinstance(each, Binary)]
    binaries += _read([Path(each).expanduser() for each in given if not isinstance(each, Binary)])
    outcomes = judge_code(expected, binaries, {})
    if missed := [describe_miss(outcome) for outcome in outcomes if outcome.state != "held"]:
        raise AssertionError("\n".join(missed))


def _read(paths: list[Path]) -> Iterator[Binary]:
    kernels: dict[Path, dict[str, bytes]] = defaultdict(dict)
    for path in paths:
        found = sorted(path.rglob("*")) if path.is_dir() else [path]
        if not (files := [file for file in found if file.suffix in _SUFFIXES and file.is_file()]):
            raise UsageError(f"There is no code at {path}. It needs {', '.join(_SUFFIXES)} files.")
        for file in files:
            kernels[file.with_suffix("")][file.suffix[1:]] = read_code(file)
    for stem, stages in kernels.items():
        if "cubin" not in stages:
            yield Binary(name=stem.name, language="", target="", stages=stages)
            continue
        for code in read_cubin(stages["cubin"], f"{stem}.cubin"):
            binary = code.binary
            yield Binary(
                name=binary.name,
                language="",
                target=binary.target,
                stages=stages,
                resources=binary.resources,
            )
            # The other stages hold all of the cubin's kernels, and must count only once.
            stages = {"cubin": stages["cubin"]}
