"""A command on a folder of Exo sources: build what changed, then take each problem in turn."""

import dataclasses
import os
import sys
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import replace

from kernellab._api.compiling import Compilation
from kernellab._binaries.launch_log import CompileError
from kernellab._files.outputs import PLOT
from kernellab._files.tracebacks import short_path
from kernellab._files.writing import require_room, write_atomically
from kernellab._formats.lab_project.config import FILENAME, ProjectConfig, Section
from kernellab._formats.lab_project.project import with_iterations
from kernellab._formats.sporkbench import folder, sweeps
from kernellab._formats.sporkbench.folder import Member
from kernellab._formats.sporkbench.sweeps import ROUNDS
from kernellab._frontends.exo.architectures import architecture_of
from kernellab._frontends.exo.binaries import binaries_of
from kernellab._frontends.exo.building import Library, build
from kernellab._jobs.records import Command
from kernellab._model.binary import TARGETS, Target
from kernellab._model.errors import Unsupported, UsageError, suggest
from kernellab._model.options import Options
from kernellab._model.run import Build, Run
from kernellab._report.progress import progress_bar
from kernellab._results.result import Interrupted, Result
from kernellab._session.session import Session
from kernellab._toolchains.versions import compiler_versions

_STATIC_ONLY = "Its dynamic shared memory is set as it launches, and is not counted here."


def exo_folder_named(problem: object) -> "ExoFolder | None":
    """The source folder that PROBLEM stands for, if it stands for one."""
    if problem is None and os.path.isfile(FILENAME):
        problem = "."
    if not isinstance(problem, str | os.PathLike):
        return None
    found = folder.split_reference(os.fspath(problem))
    return ExoFolder(*found) if found else None


class ExoFolder:
    """`only` names one of its problems. Options that were `given` come before its defaults."""

    def __init__(self, root: Path, only: str | None) -> None:
        self._root, self._only, self._shown = root, only, short_path(str(root))
        self.writes_outputs = True

    def run(
        self,
        command: Command,
        impls: Sequence[object],
        baseline: object,
        options: Options,
        given: Collection[str] = (),
    ) -> Result:
        if command == "tune":
            raise UsageError("bench tries every proc and K_split, and marks the fastest. Use it.")
        if options.dtype:
            raise UsageError("The manifests set the types. Leave out --dtype.")
        config = folder.config_of(self._root)
        impls = [*impls, *options.backends] or procs_in(config, command)
        options = with_settings(config, command, options, given)
        libraries, unbuilt = self._build()
        everything = folder.problems_of(libraries)
        if not everything and not unbuilt:
            raise UsageError(f"The manifests of {self._shown} are empty. List a proc in one.")
        if self._only and self._only not in everything and not unbuilt:
            hint = suggest(self._only, everything)
            raise UsageError(f"{self._shown} has no problem '{self._only}'. {hint}")
        problems = {n: members for n, members in everything.items() if self._only in (None, n)}
        chosen, unknown = _chosen(problems, impls)
        if unknown and not unbuilt:
            hint = suggest(unknown[0], [m.proc.name for own in problems.values() for m in own])
            raise UsageError(f"No manifest lists the proc '{unknown[0]}'. {hint}")
        if unknown or not impls:  # What was asked for may be in a source that did not build.
            unbuilt = [replace(run, named=True) for run in unbuilt]
        if command == "compile" or options.compile_only:
            builds = [b for n in chosen for b in _builds(n, problems[n], chosen[n], options)]
            return Compilation._of([*builds, *map(Build, unbuilt)], dict(compiler_versions()))

        runs, environment = list(unbuilt), dict[str, str | None]()
        for name, named in chosen.items():
            first = problems[name][0]
            own = replace(
                options,
                cases=[sweeps.fitted(first.entry.algorithm, point) for point in options.cases],
                device=options.device or (None if first.is_on_gpu else "cpu"),
            )
            try:
                result = Session(command, own).run(f"{self._shown}:{name}", named, baseline)
            except Interrupted as interrupted:
                runs += interrupted.result.runs
                environment |= interrupted.result.environment
                raise Interrupted(Result(runs, environment, interrupted=True)) from None
            runs += [_as_asked(run, impls, first.baseline) for run in result.runs]
            environment |= result.environment
        result = Result(runs, environment)
        if any(run.time_us for run in runs) and self.writes_outputs:
            self._write_outputs(result)
        return result

    def _build(self) -> tuple[list[Library], list[Run]]:
        """A source that does not build costs one verdict."""
        sources = folder.sources_in(self._root)
        for source in sources:
            architecture_of(source)
        if not (ignore := self._root / folder.BUILDS / ".gitignore").parent.exists():
            write_atomically(ignore, b"*\n")
        pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
        try:
            with progress_bar() as progress:
                outcomes = pool.map(self._build_one, sources)
                built = list(progress.track(outcomes, len(sources), description="building"))
        finally:
            pool.shutdown(cancel_futures=True)
        libraries = [outcome for outcome in built if isinstance(outcome, Library)]
        return libraries, [outcome for outcome in built if isinstance(outcome, Run)]

    def _build_one(self, source: Path) -> Library | Run:
        name = str(source.relative_to(self._root))
        run = Run(problem=self._root.name, case={}, impl=name, verdict="unsupported", device="host")
        try:
            return build(source, folder.build_folder(self._root, source))
        except CompileError as error:
            require_room()
            reason = f"It does not compile. {error}"
            return replace(run, verdict="crashed", reason=reason, cause="does-not-compile")
        except Unsupported as error:
            return replace(run, reason=str(error), cause=error.cause)

    def _write_outputs(self, result: Result) -> None:
        from kernellab._api.reporting import export_sporkbench, report

        out = self._root / folder.BUILDS / "results"
        try:
            result.save(out / "result.json")
            export_sporkbench(result, out / "data.json")
            for stale in filter(PLOT.is_at, [*out.glob("*.png"), *out.glob("*.svg")]):
                stale.unlink()
            report(result, out)
            said = f"The result, its data file and its plots are in {short_path(str(out))}."
        except (UsageError, OSError) as error:  # The times are worth more than their files.
            said = f"warning: {error}"
        print(said, file=sys.stderr)


def _as_asked(run: Run, impls: Sequence[object], baseline: str) -> Run:
    """That the baseline ran proves nothing. A named proc needs only one K_split for a case."""
    if run.impl == baseline and not run.named:
        return replace(run, asked=[])
    is_one_of_many = folder.split_variant(run.impl)[1] not in (None, 1) and run.impl not in impls
    return replace(run, named=False, asked=[]) if is_one_of_many else run


def _chosen(
    problems: dict[str, list[Member]], impls: Sequence[object]
) -> tuple[dict[str, list[object]], list[str]]:
    """What was named of each problem, and the names of no proc. One stands for all its K_splits."""
    chosen: dict[str, list[object]] = {name: [] for name in problems}
    variants = [(n, m, v) for n, members in problems.items() for m in members for v in m.variants]
    unknown = []
    exact = {name for _, member, variant in variants for name in (variant, member.proc.name)}
    by_lower = {name.lower(): name for name in exact}
    for impl in impls:
        if isinstance(impl, str) and impl not in exact:
            impl = by_lower.get(impl.lower(), impl)
        own: list[tuple[str, object]] = [
            *((name, v) for name, member, v in variants if impl in (v, member.proc.name)),
            *((name, impl) for name, members in problems.items() if impl == members[0].baseline),
        ]
        if not own and isinstance(impl, str) and not {".", ":"} & set(impl) and impl != "reference":
            unknown.append(impl)
            continue
        for name, named in own or [(name, impl) for name in problems]:
            chosen[name].append(named)
    return {name: named for name, named in chosen.items() if named or not impls}, unknown


def _builds(
    problem: str, members: list[Member], named: list[object], options: Options
) -> list[Build]:
    """A proc's code does not depend on the case, so none is needed."""
    builds = []
    for member in members:
        if named and not any(name in named for name in member.variants):
            continue
        targets: list[Target | None] = [TARGETS[n] for n in options.target if member.is_on_gpu]
        for target in targets or [None]:
            run = Run(
                problem=problem,
                case={},
                impl=member.proc.name,
                verdict="compiled",
                dtype=member.entry.types[0],
                named=bool(named),
                asked=["device"] if target else [],
            )
            try:
                binaries = binaries_of(member.library, member.proc, target)
            except Unsupported as error:
                run = replace(run, verdict="unsupported", reason=str(error), cause=error.cause)
                builds.append(Build(replace(run, device=str(target or ""))))
                continue
            notes = [_STATIC_ONLY] if member.is_on_gpu else []
            device = binaries[0].target if binaries else str(target or "")
            builds.append(Build(replace(run, device=device, notes=notes), binaries))
    return builds


def _section(config: ProjectConfig | None, command: Command) -> Section:
    if not config or command == "compile":
        return Section()
    key = "tests" if command == "check" else "benchmarks"
    section: Section = config.section(key)
    if not section.enabled:
        raise UsageError(f"{short_path(str(config.path))}: {key}.enabled is false. Set it to true.")
    return section


def procs_in(config: ProjectConfig | None, command: Command) -> list[str]:
    """Those that the file lists as back ends, in lower case."""
    return _section(config, command).backends


def with_settings(
    config: ProjectConfig | None, command: Command, options: Options, given: Collection[str]
) -> Options:
    section = _section(config, command)
    section = dataclasses.replace(
        section, benchmark_iterations=section.benchmark_iterations or ROUNDS
    )
    options = with_iterations(options, section, list(given))
    sizes = options.sizes or section.sizes
    cases = options.cases or [dict.fromkeys("MNK", size) for size in sizes]
    options = replace(options, cases=cases, sizes=[], backends=[])
    if config and config.hardware.hardware_mode == "compile_only":
        options = replace(options, compile_only=True)
    if config and config.hardware.target_sm and (options.compile_only or command == "compile"):
        options = replace(options, target=options.target or [config.hardware.target_sm])
    return options
