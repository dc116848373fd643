"""The lab's kernels and cases in another harness: a script for nvbench, and what it calls."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from kernellab._api import commands
from kernellab._api.keywords import CallsKeywords, read_request
from kernellab._api.running import run
from kernellab._files.outputs import SCRIPT
from kernellab._files.writing import StrPath
from kernellab._formats import claimed
from kernellab._formats.nvbench import script
from kernellab._jobs.revisions import without_revision
from kernellab._model.errors import UsageError
from kernellab._session.items import WorkItem

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from kernellab._jobs.calls import Call


def calls(problem: str, *impls: str, **options: Unpack[CallsKeywords]) -> list[Call]:
    """Checks what `bench` would time, and loads it into this process for another harness.

    Each has a `run` with its verdict. For one that is right, `with call.ready() as launch:`
    gives a function of no arguments that runs it. All is named as on the command line.
    """
    from kernellab._jobs.calls import calls_of

    if not all(isinstance(given, str) for given in (problem, *impls)):
        raise UsageError("kl.calls takes names, such as 'gemm' and 'file.py:name'.")
    asked = read_request("bench", problem, impls, options, "calls")
    brief = replace(asked, options=replace(asked.options, rounds=2), given=asked.given | {"rounds"})
    runs = run(replace(brief, writes_outputs=False)).runs
    names = {each.names for each in runs if each.names}
    refs = {pair: claimed(WorkItem(pair[0], pair[1:], asked.options)).ref() for pair in names}
    return calls_of(runs, asked.options, refs)


def export_nvbench(
    problem: str, impls: Sequence[str], keywords: dict[str, Any], out: StrPath
) -> None:
    """It compiles them first, so that a wrong name is found here and not on the GPU."""
    keywords = {name: value for name, value in keywords.items() if value not in (None, False)}
    SCRIPT.require(out, [str(without_revision(n)).rpartition(":")[0] for n in (problem, *impls)])
    commands.compile(problem, *impls, **keywords)
    home = os.path.relpath(Path.cwd(), Path(out).expanduser().resolve().parent)
    SCRIPT.write(out, script(problem, impls, keywords, home).encode())
