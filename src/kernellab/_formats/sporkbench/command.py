"""A command on a folder of Exo sources: build what changed, then take each problem in turn."""

import dataclasses
import os
import sys
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from kernellab._binaries.launch_log import CompileError
from kernellab._files.outputs import PLOT
from kernellab._files.tracebacks import short_path
from kernellab._files.writing import require_room, write_atomically
from kernellab._formats.lab_project.command import with_iterations
from kernellab._formats.lab_project.config import FILENAME, ProjectConfig, Section
from kernellab._formats.sporkbench import folder, sweeps
from kernellab._formats.sporkbench.data_file import VIEW, export
from kernellab._formats.sporkbench.folder import Member
from kernellab._formats.sporkbench.sweeps import ROUNDS
from kernellab._frontends.exo.architectures import architecture_of
from kernellab._frontends.exo.binaries import binaries_of
from kernellab._frontends.exo.building import Library, build
from kernellab._model.binary import TARGETS, Target
from kernellab._model.errors import Unsupported, UsageError, suggest
from kernellab._model.options import Command, Options, Request
from kernellab._model.run import Build, Run
from kernellab._report.progress import progress_bar
from kernellab._results.result import Compilation, Result
from kernellab._session.items import WorkItem
from kernellab._session.session import Session
from kernellab._toolchains.versions import compiler_versions
from kernellab._workers.executor import LocalExecutor
from kernellab._workers.pool import Pool, cores

_STATIC_ONLY = "Its dynamic shared memory is set as it launches, and is not counted here."


def _named(problem: object) -> tuple[Path, str | None] | None:
    """The source folder that PROBLEM stands for, and one of its problems."""
    if problem is None and os.path.isfile(FILENAME):
        problem = "."
    is_path = isinstance(problem, str | os.PathLike)
    return folder.split_reference(str(problem)) if is_path else None


def takes(request: Request) -> bool:
    return bool(_named(request.problem))


def run(request: Request, session: Session) -> Result:
    found = _named(request.problem)
    assert found
    return _Folder(*found).run(request, session)


def claimed(item: WorkItem) -> WorkItem | None:
    return _claimed(item, found[0]) if (found := _named(item.problem)) else None


def _claimed(item: WorkItem, root: Path) -> WorkItem:
    files = [root / FILENAME]
    for source in folder.sources_in(root):
        files += [source, source.with_name(f"{source.name}.json")]
        files += sorted(folder.build_folder(root, source).glob("[!.]*"))
    loader = f"{__package__}.problems:load"
    return dataclasses.replace(item, loader=loader, by_place=dict.fromkeys(files, root))


def viewed(result: Result) -> Result:
    return dataclasses.replace(result, _view=VIEW)


class _Folder:
    """`only` names one of its problems. Options that were given come before its defaults."""

    def __init__(self, root: Path, only: str | None) -> None:
        self._root, self._only, self._shown = root, only, short_path(str(root))

    def run(self, request: Request, session: Session) -> Result:
        command, impls, options = request.command, request.impls, request.options
        if command == "tune":
            raise UsageError("bench tries every proc and K_split, and marks the fastest. Use it.")
        if options.dtype:
            raise UsageError("The manifests set the types. Leave out --dtype.")
        config = folder.config_of(self._root)
        impls = [*impls, *options.backends] or _section(config, command).backends
        options = _with_settings(config, command, options, request.given)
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

        items = []
        for name, named in chosen.items():
            first = problems[name][0]
            own = replace(
                options,
                cases=[sweeps.fitted(first.entry.algorithm, point) for point in options.cases],
                device=options.device or (None if first.is_on_gpu else "cpu"),
            )
            item = WorkItem(f"{self._shown}:{name}", named, own, request.baseline)
            items.append(_claimed(item, self._root))
        result = session.run(command, items, unbuilt, VIEW)
        baselines = {name: members[0].baseline for name, members in problems.items()}
        ran = [_as_asked(r, impls, baselines[r.problem]) for r in result.runs[len(unbuilt) :]]
        result = result._holding([*unbuilt, *ran])
        if any(run.time_us for run in ran) and request.writes_outputs:
            self._write_outputs(result)
        return result

    def _build(self) -> tuple[list[Library], list[Run]]:
        """A source that does not build costs one verdict."""
        sources = folder.sources_in(self._root)
        for source in sources:
            architecture_of(source)
        if not (ignore := self._root / folder.BUILDS / ".gitignore").parent.exists():
            write_atomically(ignore, b"*\n")
        with Pool([LocalExecutor() for _ in range(cores())]) as pool, progress_bar() as progress:
            ended = pool.map([partial(self._build_one, source) for source in sources])
            by_place = dict(progress.track(ended, len(sources), description="building"))
        built = [by_place[place] for place in range(len(sources))]
        libraries = [outcome for outcome in built if isinstance(outcome, Library)]
        return libraries, [outcome for outcome in built if isinstance(outcome, Run)]

    def _build_one(self, source: Path, _: object) -> Library | Run:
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
        out = self._root / folder.BUILDS / "results"
        try:
            result.save(out / "result.json")
            export(result, out / "data.json")
            for stale in filter(PLOT.is_at, [*out.glob("*.png"), *out.glob("*.svg")]):
                stale.unlink()
            result.report(out)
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


def _with_settings(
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
