"""One call: its work items in turn, with its journal, its machines, and Ctrl-C."""

import contextlib
import sys
from collections.abc import Sequence

from msgspec.structs import replace

from kernellab._jobs.pickling import NotPortable, PythonObjects
from kernellab._jobs.records import Finished, PlanJob, ProblemRef
from kernellab._jobs.revisions import without_revision
from kernellab._jobs.source_files import SourceFiles, headers_in_the_environment, source_files_of
from kernellab._launch.flags import names_a_kernel
from kernellab._model.errors import UsageError
from kernellab._model.options import ALL_GPUS, Command, Options
from kernellab._model.run import Build, Run
from kernellab._remote.cluster import Cluster
from kernellab._remote.hosts import executors_for
from kernellab._remote.upload import upload_of
from kernellab._results.result import Compilation, Interrupted, Result, View
from kernellab._session.compiling import compile_here, compile_the_rest, trace_the_unseen
from kernellab._session.items import WorkItem
from kernellab._session.journal import Journal
from kernellab._session.resume import ResumeState
from kernellab._session.schedule import Schedule, builds_of
from kernellab._workers.executor import LocalExecutor
from kernellab._workers.pool import Pool, Unreachable


class Session(contextlib.ExitStack):
    """
    Attributes:
        reused: How many cases were taken from the journal.
    """

    def __init__(self, journal: Journal | None = None) -> None:
        super().__init__()
        self._journal, self.reused = journal, 0
        self._clusters: dict[object, Cluster | UsageError] = {}
        self._schedule = Schedule()

    def run(
        self,
        command: Command,
        items: Sequence[WorkItem],
        known: Sequence[Run] = (),
        view: View | None = None,
    ) -> Result:
        """`known` runs come first. Raises Interrupted, with what was finished, after Ctrl-C."""
        builds, environment = [Build(run) for run in known], dict[str, str | None]()
        errors: list[UsageError] = []
        is_cut_short = False
        if len(items) > 1 and any(item.options.export for item in items):
            why = "--export writes the rule of one problem. Name one, with --kernel in a project."
            raise UsageError(why, cause="arguments")
        for item in items:
            self._schedule = Schedule()
            try:
                builds += self._run_item(command, item)
            except UsageError as error:
                errors.append(error)
                if not item.instead or len(errors) == len(items):  # Then the call is what is bad.
                    raise errors[0] from None
                builds.append(Build(item.instead(error)))
            except (KeyboardInterrupt, Unreachable) as stop:
                if isinstance(stop, Unreachable):
                    resume = "With --json, --resume goes on from here."
                    print(f"kernellab: {stop} {resume}", file=sys.stderr)
                builds, is_cut_short = [*builds, *self._builds()], True
            environment |= self._schedule.environment
            self.reused += self._schedule.reused
            if is_cut_short:
                break
        runs = [build.run for build in builds]
        export = self._schedule.export
        result = Result(runs, environment, is_cut_short, export=export, _view=view or View())
        if any(_only_compiles(command, item.options) for item in items):
            result = Compilation._of(builds, environment, is_cut_short)
        if is_cut_short:
            raise Interrupted(result)
        return result

    def _builds(self) -> list[Build]:
        return builds_of([slot.outcome for slot in self._schedule.slots if slot.outcome])

    def _run_item(self, command: Command, item: WorkItem) -> list[Build]:
        options, (ref, objects) = item.options, item.named()
        _require_sense(command, ref, options)
        try:
            return self._in_workers(command, item, item.ref())
        except NotPortable as why:
            if _only_compiles(command, options) or _is_spread(options):
                what = "Compiling" if _only_compiles(command, options) else "Running elsewhere"
                raise UsageError(
                    f"{what} needs a worker, and this cannot be sent to one ({why}). "
                    "Name it as 'file.py:name'."
                ) from None
            note = (
                "It ran in the calling process, with no time limit and no guard pages, "
                f"since it cannot be sent to a worker ({why}). Name it as 'file.py:name'."
            )
        self._schedule = Schedule()  # Nothing could tell a journal whether such an object changed.
        self._on_one_device(PlanJob(command, ref, options), objects)
        return [Build(replace(b.run, notes=[*b.run.notes, note])) for b in self._builds()]

    def _in_workers(self, command: Command, item: WorkItem, ref: ProblemRef) -> list[Build]:
        schedule, options = self._schedule, item.options
        if _only_compiles(command, options):
            here = compile_here(schedule, ref, options)
            if not options.compile_only:  # With that, nothing may run.
                trace_the_unseen(schedule, here)
            return self._builds()
        schedule.resume = resume = self._resume_state(command, item, ref)
        if resume and (whole := resume.whole()):
            schedule.reused, schedule.environment = len(whole[0]), whole[1]
            return builds_of(whole[0])
        job = PlanJob(command, ref, options)
        if _is_spread(options):
            upload = upload_of(_sources(item, ref)) if options.on else None
            cluster = self._cluster(options)
            cluster.send(upload)
            kind = schedule.run(cluster, job).info.kind
        else:
            kind = self._on_one_device(job)
        if command != "tune" and not ref.replay:
            compile_the_rest(schedule, ref, options, kind == "cpu")
        if resume:
            resume.close([slot.key for slot in schedule.slots], schedule.environment)
        return self._builds()

    def _on_one_device(self, job: PlanJob, objects: PythonObjects | None = None) -> str:
        """Returns the kind of device."""
        executor = LocalExecutor(job.options.device, objects=objects)
        try:
            with Pool([executor], inline=True) as pool:
                return self._schedule.run(pool, job).info.kind
        except KeyboardInterrupt:
            running = next((slot for slot in self._schedule.slots if not slot.outcome), None)
            if running and isinstance(executor.unfinished, Finished):
                running.outcome = executor.unfinished
            raise

    def _resume_state(
        self, command: Command, item: WorkItem, ref: ProblemRef
    ) -> ResumeState | None:
        if not self._journal:
            return None
        try:
            sources = _sources(item, ref)
        except UsageError as error:
            print(f"warning: This cannot be resumed. {error}", file=sys.stderr)
            return None
        sources.fixed |= headers_in_the_environment(sources)
        return ResumeState(self._journal, command, ref, item.options, sources)

    def _cluster(self, options: Options) -> Cluster:
        """Connects when it is first needed, and stays connected to the end of the call.

        A place that refused is not asked again for each of a batch's problems.
        """
        key = options.on, options.device
        if key not in self._clusters:
            try:
                executors = self.enter_context(executors_for(options))
                self._clusters[key] = cluster = Cluster(executors)
                self.enter_context(cluster)
            except UsageError as error:
                self._clusters[key] = error
        if isinstance(found := self._clusters[key], UsageError):
            raise found
        return found


def _sources(item: WorkItem, ref: ProblemRef) -> SourceFiles:
    return source_files_of(ref, item.options.send, item.by_place, item.dependencies)


def _only_compiles(command: Command, options: Options) -> bool:
    return command == "compile" or bool(options.compile_only)


def _is_spread(options: Options) -> bool:
    return bool(options.on) or options.device == ALL_GPUS


def _require_sense(command: Command, ref: ProblemRef, options: Options) -> None:
    names = [without_revision(name) for name in (*ref.impls, ref.baseline)]
    if options.launch and not any(map(names_a_kernel, names)):
        flag = next(iter(options.launch)).replace("_", "-")
        why = f"--{flag} is for a kernel in a file. Name one, such as add.cu."
        raise UsageError(why, cause="arguments")
    if options.on and options.compile_only and command != "compile":
        why = "Only compiling is asked for, and that is done here. Leave out --on."
        raise UsageError(why, cause="arguments")
    if options.on and options.save_failed:
        why = "--save-failed would leave its bundles on that machine. Run it there."
        raise UsageError(why, cause="arguments")
