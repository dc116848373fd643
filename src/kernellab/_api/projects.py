"""A command in a project: each kernel of its config.yaml in turn, then its outputs folder."""

import dataclasses
import datetime
import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from kernellab._api.build_folder import require_usable, write_folder
from kernellab._api.compiling import Compilation
from kernellab._api.project_tests import with_suites
from kernellab._api.result import Interrupted, Result
from kernellab._api.session import Session
from kernellab._formats.lab_project.config import (
    FILENAME,
    ProjectConfig,
    Section,
    read_config,
    split_reference,
)
from kernellab._model.errors import UsageError, suggest
from kernellab._model.options import Options
from kernellab._model.places import short_path
from kernellab._workers.jobs import Command

OUTPUTS = "outputs"
USUAL_BACKENDS = ("triton", "cutile", "cuda", "cublas", "pytorch", "torch")


def project_named(problem: object) -> "Project | None":
    """The project that PROBLEM stands for, if it stands for one."""
    if problem is not None and not isinstance(problem, str | os.PathLike):
        return None
    found = split_reference(FILENAME if problem is None else os.fspath(problem))
    return Project(*found) if found else None


class Project:
    """`only` names one of its kernels. What `options` were `given` comes before the file's."""

    def __init__(self, path: Path, only: str | None) -> None:
        if not path.is_file():
            raise UsageError(
                f"There is no file {path}. Name a problem, such as gemm, or start a project: "
                "kernellab new NAME."
            )
        self.config: ProjectConfig = read_config(path)
        self.outputs = self.config.root / OUTPUTS
        self._shown = short_path(str(self.config.path))
        listed = self.config.kernels
        if only and only not in listed:
            raise UsageError(f"{self._shown} has no kernel '{only}'. {suggest(only, listed)}")
        self.kernels = [only] if only else [name for name in listed if listed[name].enabled]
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
        config = self.config
        key = "tests" if command == "check" else "benchmarks"
        section: Section = getattr(config, key)
        if not section.enabled and command != "compile":
            raise UsageError(f"{self._shown}: {key}.enabled is false. Set it to true.")
        if command != "tune" and config.hardware.hardware_mode == "compile_only":
            options = replace(options, compile_only=True)
        if command in ("bench", "tune"):
            options = with_iterations(options, section, given)
        if "out" not in given:
            require_usable(self.outputs)
        asked = [name.lower() for name in options.backends]
        self._require_known(asked, section, key)
        backends = [] if impls else asked or section.backends

        result = self._each_kernel(command, impls, baseline, replace(options, backends=backends))
        _require_present(result, asked)
        if command == "check":
            result = with_suites(result, config, USUAL_BACKENDS, options)
        if command == "bench":
            self._write_results(result)
        if isinstance(result, Compilation) and "out" not in given:
            self._write_binaries(result)
        elif not result.compile_only and command != "tune" and config.sass_analysis.enabled:
            self._extract(result, impls, replace(options, backends=backends))
        return result

    def _require_known(self, asked: list[str], section: Section, key: str) -> None:
        """Only where every kernel lists its back ends is a wrong name known to be wrong."""
        lists = [entry.backends for entry in self.config.kernels.values()]
        listed = list(dict.fromkeys(name for names in lists for name in names))
        for name in asked if all(lists) else ():
            if name not in listed:
                raise UsageError(f"{self._shown} has no back end '{name}'. {suggest(name, listed)}")
        for name in section.backends if all(lists) else ():
            if name not in (*listed, *USUAL_BACKENDS):
                hint = suggest(name, listed)
                raise UsageError(f"{self._shown}: {key}.backends: no kernel has '{name}'. {hint}")

    def _each_kernel(
        self, command: Command, impls: Sequence[object], baseline: object, options: Options
    ) -> Result:
        results: list[Result] = []
        for kernel in self.kernels:
            own = self._options_for(kernel, command, options)
            try:
                reference = f"{self._shown}:{kernel}"
                results.append(Session(command, own).run(reference, impls, baseline))
            except Interrupted as interrupted:
                raise Interrupted(_joined([*results, interrupted.result])) from None
        return _joined(results)

    def _options_for(self, kernel: str, command: Command, options: Options) -> Options:
        config, entry = self.config, self.config.kernels[kernel]
        sizes = entry.sizes or config.benchmarks.sizes
        if command == "check" and config.has_classes(kernel):
            sizes = entry.sizes or config.tests.sizes or sizes
        elif command == "check":  # What can state its requirements gets the lab's awkward sizes.
            sizes = config.tests.sizes
        if not options.cases and not options.sizes:
            options = replace(options, sizes=sizes)
        if (target := config.hardware.target_sm) and not options.target:
            # What runs is compiled for the card that it runs on.
            only_compiles = options.compile_only or command == "compile"
            return replace(options, target=[target] if only_compiles else [], default_target=target)
        return options

    def _extract(self, result: Result, impls: Sequence[object], options: Options) -> None:
        """Writes the code of what ran. Whatever befalls that, the result stands."""
        for kernel in dict.fromkeys(run.problem for run in result.runs):
            own = self._options_for(kernel, "bench", options)
            own = replace(own, sizes=own.sizes[-1:], cases=own.cases[-1:])
            try:
                built = Session("compile", own).run(f"{self._shown}:{kernel}", impls, None)
            except KeyboardInterrupt:
                raise Interrupted(dataclasses.replace(result, interrupted=True)) from None
            except UsageError as error:
                last = result.runs[-1]
                note = f"The code of {kernel} was not written to {OUTPUTS}/. {error}"
                result.runs[-1] = replace(last, notes=[*last.notes, note])
            else:
                assert isinstance(built, Compilation)
                self._write_binaries(built)

    def _write_binaries(self, built: Compilation) -> None:
        """One case of each kernel, so that the files are plainly <backend>/add_sm100.cubin."""
        builds = [build for build in built.builds if "test" not in build.run.case]
        last = {b.run.problem: b.run.case for b in sorted(builds, key=lambda b: bool(b.binaries))}
        if kept := [build for build in builds if build.run.case == last[build.run.problem]]:
            write_folder(self.outputs, kept, built.environment)

    def _write_results(self, result: Result) -> None:
        stem = first = f"benchmark_results_{datetime.datetime.now():%Y%m%d_%H%M%S}"
        count = 1
        while any(self.outputs.glob(f"{stem}.*")):
            count += 1
            stem = f"{first}_{count}"
        for suffix in ("json", "csv"):
            result.save(self.outputs / f"{stem}.{suffix}")


def with_iterations(options: Options, section: Section, given: Sequence[str]) -> Options:
    if section.warmup_iterations is not None and "warmup" not in given:
        options = replace(options, warmup=section.warmup_iterations)
    if section.benchmark_iterations and not {"rounds", "precision", "budget"} & {*given}:
        options = replace(options, rounds=max(section.benchmark_iterations, 2))
    return options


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
