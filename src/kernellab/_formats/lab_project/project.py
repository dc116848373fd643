"""A command in a project: each kernel of its config.yaml in turn, then its outputs folder."""

import dataclasses
import datetime
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from kernellab._api.compiling import Compilation
from kernellab._files.tracebacks import short_path
from kernellab._formats.lab_project.config import (
    FILENAME,
    ProjectConfig,
    Section,
    read_config,
    split_reference,
)
from kernellab._formats.lab_project.test_runs import with_suites
from kernellab._jobs.records import Command
from kernellab._launch.flags import names_a_kernel
from kernellab._model.cases import Point
from kernellab._model.dtypes import dtype_name
from kernellab._model.errors import UsageError, suggest
from kernellab._model.options import Options
from kernellab._results.build_folder import require_usable, write_folder
from kernellab._results.result import Interrupted, Result
from kernellab._session.session import Session

USUAL_BACKENDS = ("triton", "cutile", "cuda", "cublas", "pytorch", "torch")


@dataclasses.dataclass(frozen=True)
class ProjectFlags:
    """What GPU Kernel Lab's scripts take beside the lab's own options."""

    kernel: str | None = None
    output_format: str = "both"
    pytest_args: Sequence[str] = ()


def with_project_flags(
    problem: object, impls: Sequence[object], keywords: dict[str, Any]
) -> tuple[object, dict[str, Any], ProjectFlags]:
    """Takes them out of the keywords. `kernel` is a project's unless a file of kernels is named."""
    keywords = dict(keywords)
    config, form, words = (
        keywords.pop(n, None) for n in ("config", "output_format", "pytest_args")
    )
    if config and problem:
        raise UsageError(f"Both --config and {problem} say what to run. Leave one out.")
    problem = problem or config
    is_project = problem is None or (
        isinstance(problem, str | os.PathLike) and split_reference(os.fspath(problem))
    )
    if not is_project and (config or form or words):
        raise UsageError(
            f"--config, --output-format and pytest's arguments are for a project, which {problem} "
            "is not. Name a .yaml file."
        )
    if (form := str(form or "both").lower()) not in (forms := ("json", "csv", "both")):
        raise UsageError(f"There is no output format '{form}'. {suggest(form, forms)}")
    is_its_own = is_project and not any(map(names_a_kernel, impls))
    kernel = keywords.pop("kernel", None) if is_its_own else None
    return problem, keywords, ProjectFlags(kernel, form, words or ())


def project_named(problem: object, flags: ProjectFlags | None = None) -> "Project | None":
    """The project that PROBLEM stands for, if it stands for one."""
    if problem is not None and not isinstance(problem, str | os.PathLike):
        return None
    found = split_reference(FILENAME if problem is None else os.fspath(problem))
    flags = flags or ProjectFlags()
    return Project(found[0], found[1] or flags.kernel, flags) if found else None


class Project:
    """`only` names one of its kernels, or "all". Options that were `given` come before the file's.

    A kernel that is named runs even if it or its section is not enabled.
    """

    def __init__(self, path: Path, only: str | None, flags: ProjectFlags) -> None:
        if not path.is_file():
            raise UsageError(
                f"There is no file {path}. Name a problem, such as gemm, or start a project: "
                "kernellab new NAME."
            )
        self.config: ProjectConfig = read_config(path)
        self.outputs, self._only, self._flags = self.config.outputs, only, flags
        self._shown = short_path(str(self.config.path))
        listed = self.config.kernels
        if only and only not in (*listed, "all"):
            raise UsageError(f"{self._shown} has no kernel '{only}'. {suggest(only, listed)}")
        self.kernels = (
            [only] if only in listed else [n for n in listed if only or listed[n].enabled]
        )
        if not self.kernels:
            raise UsageError(f"{self._shown}: no kernel is enabled. Set `enabled: true` for one.")

    def run(
        self,
        command: Command,
        impls: Sequence[object],
        baseline: object,
        options: Options,
        given: Sequence[str] = (),
    ) -> Result:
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
        plans = {}
        for kernel in kernels:
            section = config.section(kind, kernel)
            own = replace(options, backends=[] if impls else asked or section.backends)
            own = with_iterations(own, section, given) if command in ("bench", "tune") else own
            plans[kernel] = self._options_for(kernel, command, own)

        result = self._each_kernel(command, impls, baseline, plans)
        chosen = [name for own in plans.values() for name in own.backends]
        _require_present(result, [name for name in chosen if asked or name not in USUAL_BACKENDS])
        if isinstance(result, Compilation) and not asked and not impls:
            result = _excusing_libraries(result)
        if command == "check":
            result = with_suites(result, config, USUAL_BACKENDS, options, self._flags.pytest_args)
        _add_notes(result, self._idle_keys(kind, kernels))
        if command == "bench":
            self._write_results(result)
        analysis = config.sass_analysis
        if "out" in given or not (analysis.save_artifacts or command == "compile"):
            return result
        if isinstance(result, Compilation):
            self._write_binaries(result)
        elif command != "tune" and analysis.enabled:
            self._extract(result, impls, plans)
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

    def _each_kernel(
        self, command: Command, impls: Sequence[object], baseline: object, plans: dict[str, Options]
    ) -> Result:
        results: list[Result] = []
        for kernel, options in plans.items():
            try:
                reference = f"{self._shown}:{kernel}"
                results.append(Session(command, options).run(reference, impls, baseline))
            except Interrupted as interrupted:
                raise Interrupted(_joined([*results, interrupted.result])) from None
        return _joined(results)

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

    def _extract(self, result: Result, impls: Sequence[object], plans: dict[str, Options]) -> None:
        """Writes the code of what ran. Whatever befalls that, the result stands."""
        for kernel in dict.fromkeys(run.problem for run in result.runs):
            own = plans[kernel]
            own = replace(own, sizes=own.sizes[-1:], cases=own.cases[-1:], dtype=own.dtype[:1])
            if dims := self.config.kernels[kernel].compile_dims:
                own = replace(own, cases=[dict(zip("mnk", dims, strict=True))])
            try:
                built = Session("compile", own).run(f"{self._shown}:{kernel}", impls, None)
            except KeyboardInterrupt:
                raise Interrupted(dataclasses.replace(result, interrupted=True)) from None
            except UsageError as error:
                _add_notes(result, [f"The code of {kernel} was not written. {error}"])
            else:
                assert isinstance(built, Compilation)
                self._write_binaries(built)

    def _write_binaries(self, built: Compilation) -> None:
        """One case of each kernel, so that the files are plainly <backend>/add_sm100.cubin."""
        builds = [build for build in built.builds if "test" not in build.run.case]
        first_type = {b.run.problem: b.run.dtype for b in reversed(builds)}
        builds = [build for build in builds if build.run.dtype == first_type[build.run.problem]]
        last = {b.run.problem: b.run.case for b in sorted(builds, key=lambda b: bool(b.binaries))}
        if kept := [build for build in builds if build.run.case == last[build.run.problem]]:
            write_folder(self.outputs, kept, built.environment)

    def _write_results(self, result: Result) -> None:
        stem = first = f"benchmark_results_{datetime.datetime.now():%Y%m%d_%H%M%S}"
        count = 1
        while any(self.outputs.glob(f"{stem}.*")):
            count += 1
            stem = f"{first}_{count}"
        chosen = self._flags.output_format
        for suffix in ("json", "csv") if chosen == "both" else (chosen,):
            result.save(self.outputs / f"{stem}.{suffix}")


def with_iterations(options: Options, section: Section, given: Sequence[str]) -> Options:
    if section.warmup_iterations is not None and "warmup" not in given:
        options = replace(options, warmup=section.warmup_iterations)
    if section.benchmark_iterations and not {"rounds", "precision", "budget"} & {*given}:
        options = replace(options, rounds=max(section.benchmark_iterations, 2))
    return options


def _add_notes(result: Result, notes: list[str]) -> None:
    if notes and result.runs:
        result.runs[0] = run = replace(result.runs[0], notes=[*result.runs[0].notes, *notes])
        if isinstance(result, Compilation):
            result.builds[0] = replace(result.builds[0], run=run)


def _excusing_libraries(built: Compilation) -> Compilation:
    """A back end that only calls torch or CuPy has no code to compile where there is no GPU."""
    builds = [
        replace(b, run=replace(b.run, named=False, asked=[])) if b.run.cause == "needs-gpu" else b
        for b in built.builds
    ]
    return Compilation._of(builds, built.environment)


def _joined(results: Sequence[Result]) -> Result:
    environment = {k: v for result in results for k, v in result.environment.items()}
    interrupted = any(result.interrupted for result in results)
    if compilations := [result for result in results if isinstance(result, Compilation)]:
        builds = [build for compilation in compilations for build in compilation.builds]
        return Compilation._of(builds, environment, interrupted)
    return Result([run for result in results for run in result.runs], environment, interrupted)


def _require_present(result: Result, asked: list[str]) -> None:
    seen = list(dict.fromkeys(run.impl for run in result.runs))
    for name in asked:
        if name not in seen:
            hint = suggest(name, [*seen, *(n for n in USUAL_BACKENDS if n not in (*seen, name))])
            raise UsageError(f"No kernel has the back end '{name}'. {hint}")
