"""diff as GPU Kernel Lab's compare_sass.py did it: pairs of backends, and a report for each."""

import datetime
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernellab._codegen.code import Code
from kernellab._formats.lab_project.command import Project, named
from kernellab._model.errors import UsageError
from kernellab._report.words import case_label, printable
from kernellab._results.diff import Diff, diff_impls
from kernellab._results.result import Compilation


@dataclass(frozen=True)
class Extraction:
    """`folder` is where its files are, if they were written."""

    compilation: Compilation
    pairs: list[tuple[str, str]]
    folder: Path | None
    at_last_case: bool

    def describe(self, with_counts: bool) -> Iterator[str]:
        for build in self.compilation.builds if with_counts else ():
            for code in map(Code.of, build.binaries):
                where = f"{build.run.problem} {build.run.impl} {case_label(build.run)}"
                yield printable(
                    f"{where} on {build.target}: {len(code.instructions):,} lines of SASS"
                )
        kept = f"The files are in {self.folder}." if self.folder else "--out DIR keeps the files."
        yield printable(kept)

    def diffs(self) -> list[Diff]:
        builds = self.compilation.builds
        if self.at_last_case:
            last = {build.run.problem: build.run.case for build in builds}
            builds = [build for build in builds if build.run.case == last[build.run.problem]]
        return [diff_impls(builds, *pair) for pair in self.pairs]

    def save(self, diffs: Sequence[Diff]) -> list[Path]:
        if self.folder is None:
            return []
        paths = []
        for found, pair in zip(diffs, self.pairs, strict=True):
            stem = re.sub(r"[^\w-]+", "_", "sass_comparison_{}_vs_{}".format(*pair))[:200]
            paths.append(self.folder / f"{stem}_{datetime.datetime.now():%Y%m%d_%H%M%S}.txt")
            found.save(paths[-1])
        return paths


def extract(
    problem: str | None,
    backends: Sequence[str],
    options: dict[str, Any],
    compile: Callable[..., Compilation],
) -> Extraction:
    """Compiles the `backends`, or else those of the project's `compare_pairs`."""
    found = named(problem or options.get("config"))
    project = found and Project(found[0], found[1] or options.get("kernel"))
    names = [name.strip() for words in backends for name in words.split(",")]
    names = list(dict.fromkeys(name.lower() if project else name for name in names))
    pairs = list(itertools.combinations(names, 2))
    if not names and not project:
        raise UsageError(f"Name two implementations: kernellab diff {problem} triton cutile")
    if project and not names:
        analysis = project.config.sass_analysis
        if not analysis.enabled or not analysis.compare_pairs:
            raise UsageError(
                f"{project.config.path}: sass_analysis is off, or has no compare_pairs. "
                "Set them, or name two backends: --backends triton cutile"
            )
        pairs = list(dict.fromkeys(analysis.compare_pairs))
        names = list(dict.fromkeys(name for pair in pairs for name in pair))
    folder = options.get("out") or (project and project.outputs)
    return Extraction(
        compile(problem, backends=names, **options),
        pairs,
        Path(folder).expanduser() if folder else None,
        at_last_case=not {"cases", "sizes"} & set(options),
    )
