"""A command in a project: each kernel of its config.yaml in turn, then its outputs folder."""

import dataclasses
import datetime
import os
from collections.abc import Collection
from pathlib import Path

from msgspec.structs import replace

from kernellab._files.dependency_scan import Dependencies
from kernellab._files.tracebacks import short_path
from kernellab._formats.lab_project import metrics
from kernellab._formats.lab_project.config import (
    FILENAME,
    ProjectConfig,
    Section,
    read_config,
    split_reference,
)
from kernellab._formats.lab_project.test_runs import with_suites
from kernellab._jobs.revisions import without_revision
from kernellab._launch.flags import names_a_kernel
from kernellab._model.cases import Point
from kernellab._model.dtypes import dtype_name
from kernellab._model.errors import Place, UsageError, suggest
from kernellab._model.options import Command, Options, Request
from kernellab._model.run import Run
from kernellab._results.build_folder import require_usable, write_folder
from kernellab._results.result import Compilation, Interrupted, Result
from kernellab._session.items import WorkItem
from kernellab._session.session import Session

USUAL_BACKENDS = ("triton", "cutile", "cuda", "cublas", "pytorch", "torch")


OPTIONS = ("config", "output_format", "pytest_args")


def named(problem: object) -> tuple[Path, str | None] | None:
    """The config.yaml that PROBLEM stands for, and one of its kernels."""
    if problem is not None and not isinstance(problem, str | os.PathLike):
        return None
    return split_reference(FILENAME if problem is None else os.fspath(problem))


def takes(request: Request) -> bool:
    return bool(named(request.problem))


def run(request: Request, session: Session) -> Result:
    """`kernel` is one of the project's, unless a file of kernels is named."""
    found, options = named(request.problem), request.options
    assert found
    if any(names_a_kernel(without_revision(impl)) for impl in request.impls):
        return Project(*found).run(request, session)
    request = replace(request, options=replace(options, kernel=None))
    return Project(found[0], found[1] or options.kernel).run(request, session)


def claimed(item: WorkItem) -> WorkItem | None:
    if not (found := named(item.problem)) or not found[1]:
        return None
    root = found[0].parent.resolve()
    return dataclasses.replace(
        item,
        loader=f"{__package__}.loading:load",
        by_place={root / metrics.FILE: root},
        dependencies={root / "config": Dependencies(frozenset([f"kernels.{found[1]}"]))},
    )


class Project:
    """`only` names one of its kernels, or "all". Options that were `given` come before the file's.

    A kernel that is named runs even if it or its section is not enabled.
    """

    def __init__(self, path: Path, only: str | None) -> None:
        if not path.is_file():
            raise UsageError(
                f"There is no file {path}. Name a problem, such as gemm, or start a project: "
                "kernellab new NAME.",
                cause="not-found",
                place=Place(str(path)),
            )
        self.config: ProjectConfig = read_config(path)
        self.outputs, self._only = self.config.outputs, only
        self._shown = short_path(str(self.config.path))
        listed = self.config.kernels
        if only and only not in (*listed, "all"):
            raise UsageError(f"{self._shown} has no kernel '{only}'. {suggest(only, listed)}")
        self.kernels = (
            [only] if only in listed else [n for n in listed if only or listed[n].enabled]
        )
        if not self.kernels:
            raise UsageError(f"{self._shown}: no kernel is enabled. Set `enabled: true` for one.")

    def run(self, request: Request, session: Session) -> Result:
        command, options, given = request.command, request.options, request.given
        impls = request.impls
        config, kind = self.config, "tests" if command == "check" else "benchmarks"
        is_forced = self._only or command == "compile"
        kernels = [name for name in self.kernels if is_forced or config.section(kind, name).enabled]
        if not kernels:
            key = config.key_of(kind, self.kernels[0])
            raise UsageError(f"{self._shown}: {key}.enabled is false. Set it to true.")
        if command != "tune" and "compile_only" not in given:
            options = replace(options, compile_only=config.hardware.hardware_mode == "compile_only")
        if "out" not in given:
            require_usable(self.outputs)
        asked = [name.lower() for name in options.backends]
        items = {}
        for kernel in kernels:
            section = config.section(kind, kernel)
            own = replace(options, backends=[] if impls else asked or section.backends)
            own = with_iterations(own, section, given) if command in ("bench", "tune") else own
            own = self._options_for(kernel, command, own)
            item = WorkItem(f"{self._shown}:{kernel}", impls, own, request.baseline)
            items[kernel] = claimed(item) or item

        result = session.run(command, list(items.values()))
        chosen = [name for item in items.values() for name in item.options.backends]
        result = _with_absent(result, [n for n in chosen if asked or n not in USUAL_BACKENDS])
        if isinstance(result, Compilation) and not asked and not impls:
            result = _excusing_libraries(result)
        if command == "check":
            result = with_suites(result, config, USUAL_BACKENDS, options, request.pytest_args)
        result = _noting(result, self._idle_keys(kind, kernels))
        if not request.writes_outputs:
            return result
        if command == "bench":
            self._write_results(result, request.output_format)
        analysis = config.sass_analysis
        if "out" in given or not (analysis.save_artifacts or command == "compile"):
            return result
        if isinstance(result, Compilation):
            self._write_binaries(result)
        elif command != "tune" and analysis.enabled:
            return self._extract(result, items, session)
        return result

    def _idle_keys(self, kind: str, kernels: list[str]) -> list[str]:
        """A note for each key that is accepted, and does nothing in the lab."""
        config, notes = self.config, []
        if tools := [f"hardware.{key}" for key in vars(config.hardware) if self._is_path(key)]:
            notes.append(
                f"{', '.join(tools)}: no effect on the lab, which finds its own tools. "
                "The project's classes are given them."
            )
        if keys := [config.key_of(kind, k) for k in kernels if config.section(kind, k).metrics]:
            listed = ", ".join(f"{key}.metrics" for key in dict.fromkeys(keys))
            notes.append(f"{listed}: no effect. The lab's files always hold every figure.")
        if config.idle_keys:
            notes.append(f"{', '.join(config.idle_keys)}: no effect. No code looks that up.")
        return notes

    def _is_path(self, key: str) -> bool:
        return key.endswith("_path") and bool(getattr(self.config.hardware, key))

    def _options_for(self, kernel: str, command: Command, options: Options) -> Options:
        config, entry = self.config, self.config.kernels[kernel]
        tests, timed = (config.section(kind, kernel) for kind in ("tests", "benchmarks"))
        # What can state its requirements gets the lab's awkward sizes, unless `tests` has some.
        sections = [timed] if command != "check" else [tests, *[timed] * config.has_classes(kernel)]
        sizes = entry.sizes if command != "check" or config.has_classes(kernel) else []
        section = next((each for each in sections if each.sizes or each.cases), sections[0])
        cases, sizes = ([], sizes) if sizes else (section.cases, section.sizes)
        if entry.compile_dims and (command == "compile" or options.compile_only):
            dims: Point = dict(zip("mnk", entry.compile_dims, strict=True))
            cases = [*(c for c in cases if c != dims and command != "compile"), dims]
        if not options.cases and not options.sizes:
            options = replace(options, cases=cases, sizes=[] if cases else sizes)
        dtypes = [dtype_name(word) for word in sections[0].dtypes or tests.dtypes]
        options = replace(
            options, dtype=options.dtype or dtypes[: 1 if command == "compile" else None]
        )
        if (target := config.hardware.target_sm) and not options.target:
            # What runs is compiled for the GPU that it runs on.
            only_compiles = options.compile_only or command == "compile"
            return replace(options, target=[target] if only_compiles else [], default_target=target)
        return options

    def _extract(self, result: Result, items: dict[str, WorkItem], session: Session) -> Result:
        """Writes the code of what ran. Whatever befalls that, the result stands."""
        for kernel in dict.fromkeys(run.problem for run in result.runs):
            own = items[kernel].options
            own = replace(own, sizes=own.sizes[-1:], cases=own.cases[-1:], dtype=own.dtype[:1])
            if dims := self.config.kernels[kernel].compile_dims:
                own = replace(own, cases=[dict(zip("mnk", dims, strict=True))])
            try:
                item = dataclasses.replace(items[kernel], options=own, baseline=None)
                built = session.run("compile", [item])
            except KeyboardInterrupt:
                raise Interrupted(dataclasses.replace(result, interrupted=True)) from None
            except UsageError as error:
                result = _noting(result, [f"The code of {kernel} was not written. {error}"])
            else:
                assert isinstance(built, Compilation)
                self._write_binaries(built)
        return result

    def _write_binaries(self, built: Compilation) -> None:
        """One case of each kernel, so that the files are plainly <backend>/add_sm100.cubin."""
        builds = [build for build in built.builds if "test" not in build.run.case]
        first_type = {b.run.problem: b.run.dtype for b in reversed(builds)}
        builds = [build for build in builds if build.run.dtype == first_type[build.run.problem]]
        last = {b.run.problem: b.run.case for b in sorted(builds, key=lambda b: bool(b.binaries))}
        if kept := [build for build in builds if build.run.case == last[build.run.problem]]:
            write_folder(self.outputs, kept, built.environment)

    def _write_results(self, result: Result, chosen: str) -> None:
        stem = first = f"benchmark_results_{datetime.datetime.now():%Y%m%d_%H%M%S}"
        count = 1
        while any(self.outputs.glob(f"{stem}.*")):
            count += 1
            stem = f"{first}_{count}"
        for suffix in ("json", "csv") if chosen == "both" else (chosen,):
            result.save(self.outputs / f"{stem}.{suffix}")


def with_iterations(options: Options, section: Section, given: Collection[str]) -> Options:
    if section.warmup_iterations is not None and "warmup" not in given:
        options = replace(options, warmup=section.warmup_iterations)
    if section.benchmark_iterations and not {"rounds", "precision", "budget"} & {*given}:
        options = replace(options, rounds=max(section.benchmark_iterations, 2))
    return options


def _noting(result: Result, notes: list[str]) -> Result:
    noted = [replace(run, notes=[*run.notes, *notes]) for run in result.runs[:1]]
    return result._holding([*noted, *result.runs[1:]])


def _excusing_libraries(built: Result) -> Result:
    """A backend that only calls torch or CuPy has no code to compile where there is no GPU."""
    return built._holding(
        [replace(r, named=False, asked=[]) if r.cause == "needs-gpu" else r for r in built.runs]
    )


def _with_absent(result: Result, asked: list[str]) -> Result:
    """Only loading every kernel shows that none has a backend. What the others gave is kept."""
    seen, runs = list(dict.fromkeys(run.impl for run in result.runs)), list(result.runs)
    for name in (name for name in dict.fromkeys(asked) if name not in seen):
        hint = suggest(name, [*seen, *(n for n in USUAL_BACKENDS if n not in (*seen, name))])
        why = f"No kernel has the backend '{name}'. {hint}"
        if not runs:
            raise UsageError(why)
        absent = Run(problem=runs[0].problem, case={}, impl=name, verdict="unsupported", named=True)
        runs.append(replace(absent, reason=why, dtype=runs[0].dtype, device=runs[0].device))
    return result._holding(runs)
