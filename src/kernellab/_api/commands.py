"""check, bench, tune and compile."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from kernellab._api.keywords import (
    BenchKeywords,
    CheckKeywords,
    CompileKeywords,
    TuneKeywords,
    read_request,
)
from kernellab._api.running import run
from kernellab._model.problem import Implementation, Problem
from kernellab._results.result import Compilation, Result

if TYPE_CHECKING:
    from typing_extensions import Unpack

Given = str | Implementation
Several = Given | Sequence[Given] | Mapping[str, Implementation]


def check(
    problem: Problem | str | None = None, *impls: Several, **options: Unpack[CheckKeywords]
) -> Result:
    """Is it right? With no `cases`, awkward sizes are chosen.

    Args:
        problem: A Problem, a bundled name such as "gemm", "file.py:name", or a project's
            folder. Left out, the config.yaml of the current folder.
        impls: Callables, Impls, names or "file.py:name". Left out, all that the problem has.
        options: The command's options: `cases`, `dtype`, `device`, `backward`, `layout`,
            `huge`, `sanitize`, `tuned`, `timeout`, `seed`, `json`, `csv`, `html`, `resume`,
            `on` and `send`.
    """
    return run(read_request("check", problem, impls, options))


def bench(
    problem: Problem | str | None = None, *impls: Several, **options: Unpack[BenchKeywords]
) -> Result:
    """Checks, then times what is right against the baseline and the GPU's limits.

    It takes the arguments of `check`, and `baseline`, `cache`, `timer`, `precision`, `band`,
    `budget`, `warmup`, `rounds` and `sustained`.
    """
    return run(read_request("bench", problem, impls, options))


def tune(problem: Problem | str, impl: Given, **options: Unpack[TuneKeywords]) -> Result:
    """Finds the fastest right configuration for each case, and keeps it for `bench`.

    The configurations are those of `Impl(tune=...)`, or else of its `@triton.autotune`. The
    winner's run has `best` set. It takes the options of `bench`, and `trials`. With `export`,
    `within` and `max_configs`, it writes a few configurations and their rule to a Python file.
    """
    return run(read_request("tune", problem, [impl], options))


def compile(
    problem: Problem | str | None = None, *impls: Several, **options: Unpack[CompileKeywords]
) -> Compilation:
    """What code comes out? It needs no GPU. With no `cases`, it takes the problem's last.

    It takes the arguments of `check`, and `target`, such as "sm_80,sm_100", and `out`, a folder
    for every stage of every binary.
    """
    result = run(read_request("compile", problem, impls, options))
    assert isinstance(result, Compilation)
    return result
