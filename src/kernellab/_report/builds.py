"""The table of a compilation: one row for each binary."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from kernellab._model.binary import Binary
from kernellab._model.run import Build, config_text
from kernellab._report import words
from kernellab._report.tables import table_of
from kernellab._report.terminal import _failures, _remarks

_HEADERS = (
    "case",
    "target",
    "impl",
    "verdict",
    "kernel",
    "registers",
    "spills",
    "shared",
    "occupancy",
    "config",
)


def render(builds: Sequence[Build]) -> RenderableType:
    groups: dict[str, list[Build]] = defaultdict(list)
    for build in builds:
        groups[build.run.problem].append(build)
    parts: list[RenderableType] = []
    for problem, group in groups.items():
        heading = Text(words.printable(f"{problem}, compiled only"), style="bold")
        parts += [heading, table_of(_HEADERS, list(_rows(group)))]
        runs = [build.run for build in group]
        for message in itertools.chain(_remarks(runs), _failures(runs)):
            parts += [Text(), Text(words.printable(message))]
        parts.append(Text())
    return Group(*parts[:-1]) if parts else Text("Nothing was compiled.")


def _rows(builds: list[Build]) -> Iterator[list[str]]:
    cases: dict[str, list[Build]] = defaultdict(list)
    for build in builds:
        cases[words.case_label(build.run, with_dtype=True)].append(build)
    for label, group in cases.items():
        for build in group:
            run = build.run
            bare = [["", "", "", "", "", config_text(run.config)]]
            for cells in list(map(_cells, build.binaries)) or bare:
                yield [label, build.target, run.impl, words.verdict(run), *cells]
                label = ""


def _cells(binary: Binary) -> list[str]:
    figures = ["", "", "", ""]
    if used := binary.resources:
        share = "" if used.occupancy is None else f"{used.occupancy:.0%}"
        figures = [
            str(used.registers),
            f"{used.spill_bytes:,} B",
            f"{used.shared_bytes:,} B",
            share,
        ]
    # cuTile adds the signature to the name.
    name = binary.name.partition("_Kt")[0] if binary.language == "cutile" else binary.name
    return [words.kernel_name(name), *figures, config_text(binary.config)]
