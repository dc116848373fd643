"""Loads what a job names: the problem, and then its implementations."""

import os
from dataclasses import replace

import msgspec

from kernellab._check.convention import convention_of
from kernellab._check.settings import FULL_PRECISION, TorchSettings
from kernellab._files import read_log
from kernellab._files.imports import ImportScope, scope_of
from kernellab._files.snapshot_paths import in_snapshot, register, snapshot_holding
from kernellab._files.variable_scan import read_once_in
from kernellab._jobs.fingerprint import files_reached, fingerprint
from kernellab._jobs.importer import Importer
from kernellab._jobs.pickling import PythonObjects
from kernellab._jobs.problems import (
    LoadedImpl,
    LoadedProblem,
    is_file_reference,
    problem_of,
    users_problem,
)
from kernellab._jobs.records import ProblemRef
from kernellab._jobs.revisions import revisions_in, split_file
from kernellab._launch.flags import kernel_of, names_a_kernel
from kernellab._libraries.triton import kernel_function
from kernellab._model.device import DEVICE_VARIABLES
from kernellab._model.errors import UsageError, suggest
from kernellab._model.expectation import Expecting, Speed, as_expectations
from kernellab._model.formula import Formula
from kernellab._model.options import Options
from kernellab._model.problem import Impl, as_impl, name_of
from kernellab._model.signature import TensorParameter
from kernellab._model.snapshot import LAST_RIGHT, Revision, Snapshot
from kernellab._model.steps import Announce
from kernellab._model.task import INCOMING_GRADIENTS

_CELL = "a cell that this notebook has run"
_QUOTE = 'A case of several axes needs quotes: --case "m=4 n=3".'


def load_problem(
    ref: ProblemRef, objects: PythonObjects | None, announce: Announce, options: Options
) -> LoadedProblem:
    if options.read_log:
        read_log.start(options.read_log)
    settings = objects.settings if objects else TorchSettings()
    with settings.applied(), ImportScope().active():
        return _Loader(Importer(announce), settings, options).load(ref, objects)


class _Loader:
    def __init__(self, importer: Importer, settings: TorchSettings, options: Options) -> None:
        self._importer, self._options = importer, options
        self._settings = settings
        self._entries: list[tuple[object, LoadedImpl]] = []

    def load(self, ref: ProblemRef, objects: PythonObjects | None) -> LoadedProblem:
        given = objects.problem if objects else ref.problem
        if objects and ref.problem is None and not ref.loader:
            origin = users_problem(given, None, None, ImportScope.current())
        else:
            origin = problem_of(ref, self._options, self._importer)
        if origin.entries:
            return origin
        self._origin, self._ref = origin, ref
        self._read_in_cells = dict.fromkeys(objects.read_in_cells if objects else (), _CELL)
        self._problem = problem = origin.problem
        self._problem_settings = origin.settings or self._settings
        named = objects.impls if objects else ref.impls
        for impl in named or problem._impls:
            entry = self._entry(impl, again=True)
            entry.named, entry.competes = bool(named) or origin.has_users_impls, True

        if (chosen := objects.baseline if objects else ref.baseline) is not None:
            entry = self._entry(chosen)
            entry.named, entry.baseline = True, 0
        else:
            if problem.baseline is not None:
                self._entry(problem.baseline).baseline = 0
            reference = self._reference()
            if reference.baseline is None:
                reference.baseline = 0 if problem.baseline is None else 1

        for entry in [entry for _, entry in self._entries if entry.competes]:
            speeds = [e for e in as_expectations(entry.impl.expect) if isinstance(e, Speed)]
            entry.rivals = {speed: self._place_of(speed.rival) for speed in speeds}

        if ref.last_right:
            self._add_last_right(ref.last_right, as_baseline=chosen is None)

        stem = given.rpartition(":")[2].removesuffix(".py") if isinstance(given, str) else None
        name = problem.name or stem or name_of(problem.reference)
        entries = [entry for _, entry in self._entries]
        return replace(origin, name=name, argument=ref.problem, entries=entries)

    def _add_last_right(self, snapshot: Snapshot, as_baseline: bool) -> None:
        """Of the problem's own implementations, only those whose source differs run twice."""
        added = []
        for entry in [entry for _, entry in self._entries if entry.competes]:
            if not entry.argument or not (revision := self._last_right(snapshot, entry.argument)):
                continue
            old = self._old_entry(revision, f"{entry.impl.name}@{LAST_RIGHT}")
            if revision.is_problems_own and old.source == entry.source:
                self._entries.pop()
            else:
                old.competes, old.argument = True, None
                added.append(old)
        if as_baseline and len(added) == 1:
            added[0].baseline = -1  # The problem's own baseline is still timed beside them.

    def _last_right(self, snapshot: Snapshot, impl: str) -> Revision | None:
        is_problems_own = impl in self._problem._impls
        parts = split_file((self._ref.problem or "") if is_problems_own else impl)
        if not parts:
            return None
        copy = in_snapshot(snapshot, os.path.expanduser(parts[0]))
        is_there = copy and os.path.isfile(copy)
        return Revision(impl, snapshot, f"{copy}{parts[1]}", is_problems_own) if is_there else None

    def _revision(self, name: str) -> Revision | None:
        """One that only an expectation names has not been looked up yet."""
        found = self._ref.revisions.get(name) or revisions_in(self._ref.problem, [name]).get(name)
        if isinstance(found, str):
            raise UsageError(found, cause="revision")
        return found

    def _old_entry(self, revision: Revision, name: str) -> LoadedImpl:
        """Its expectations were those of its time, and are not judged."""
        snapshot, reference = revision.snapshot, revision.reference
        register(snapshot)
        if revision.is_problems_own:
            ref = msgspec.structs.replace(self._ref, problem=reference)
            old = problem_of(ref, self._options, self._importer)
            if revision.impl not in (impls := old.problem._impls):
                raise UsageError(
                    f"At {snapshot.label}, the problem has no implementation '{revision.impl}'. "
                    + suggest(revision.impl, impls),
                    cause="not-found",
                )
            if not old.imports.redirection and snapshot.commit:
                raise UsageError(
                    f"{revision.impl} is bundled with kernellab, so it has no revision. "
                    f"Name a file of yours: file.py:name@{snapshot.label}.",
                    cause="revision",
                )
            found, settings = impls[revision.impl], old.settings or self._settings
            entry = self._new_entry(found, name, name, settings, old.imports, again=True)
        else:
            entry = self._entry(reference, again=True, name=name)
        entry.impl = replace(entry.impl, expect=())
        entry.argument = f"{revision.impl}@{snapshot.commit}"
        if redirection := entry.imports.redirection:
            with entry.imports.active():
                entry.warnings = redirection.finish_loading()
        return entry

    def _reference(self) -> LoadedImpl:
        """An implementation that is the reference itself takes its place."""
        problem = self._problem
        for name, impl in problem._impls.items():
            if impl.fn is problem.reference:
                return self._entry(name)
        impl = Impl(problem.reference, name="reference", outputs="returned")
        entry = LoadedImpl(impl, FULL_PRECISION, self._origin.imports, "reference")
        return self._add("reference", entry, again=False)

    def _place_of(self, rival: object) -> int:
        named = [entry for _, entry in self._entries if entry.impl.name == rival]
        found = named[0] if named else self._entry(rival)
        return next(at for at, (_, entry) in enumerate(self._entries) if entry is found)

    def _entry(self, given: object, again: bool = False, name: str | None = None) -> LoadedImpl:
        """With `again`, what is already there is entered once more. `name` replaces its own."""
        if isinstance(given, Expecting):
            entry = self._entry(given.impl, again)
            entry.impl = replace(entry.impl, expect=given.beside(entry.impl.expect))
            return entry
        impls, settings = self._problem._impls, self._settings
        found, imports = given, self._origin.imports
        if isinstance(given, str) and given in impls:
            found, settings = impls[given], self._problem_settings
        elif isinstance(given, str) and (revision := self._revision(given)):
            known = [entry for _, entry in self._entries if entry.impl.name == given]
            return known[0] if known and not again else self._old_entry(revision, given)
        elif given == "reference" and not again:
            return self._reference()
        elif given == "reference":
            found = Impl(self._problem.reference, name="reference", outputs="returned")
            settings = FULL_PRECISION
        elif self._origin.impl:
            with imports.active():
                found = self._origin.impl(given)
            imports = getattr(found.fn, "imports", None) or ImportScope.current()
        elif isinstance(given, str) and names_a_kernel(given):
            found, name = kernel_of(given, self._options.launch), name or given
            imports = scope_of(found.path) if snapshot_holding(given) else imports
        elif isinstance(given, str) and is_file_reference(given):
            found, (_, settings, imports) = self._importer.find(given)
            name = name or (found.name if isinstance(found, Impl) and found.name else given)
        elif isinstance(given, str):
            hint = suggest(given, [*impls, "reference"])
            raise UsageError(
                f"The problem has no implementation '{given}'. "
                + (_QUOTE if "=" in given else f"{hint} Or name yours: file.py:name."),
                cause="not-found",
            )
        elif given is self._problem.baseline:
            settings = self._problem_settings
        else:
            imports = ImportScope.current()
        return self._new_entry(found, given, name, settings, imports, again)

    def _new_entry(
        self,
        found: object,
        given: object,
        name: str | None,
        settings: TorchSettings,
        imports: ImportScope,
        again: bool,
    ) -> LoadedImpl:
        label = name or (given if isinstance(given, str) else name_of(given))
        if kernel_function(found):
            raise UsageError(f"{label} is a Triton kernel. Name the function that launches it.")
        if not callable(found):
            raise UsageError(f"{label} is of type {type(found).__name__}, not a function.")
        impl = as_impl(found, name)
        if self._options.scratch and given != "reference":
            impl = replace(impl, scratch=[*impl.scratch, *self._options.scratch])
        entry = LoadedImpl(impl, settings, imports, given if isinstance(given, str) else None)
        return self._add(given if given == "reference" else found, entry, again)

    def _add(self, source: object, entry: LoadedImpl, again: bool) -> LoadedImpl:
        known = [e for s, e in self._entries if s is source or s == source == "reference"]
        if known and not again:
            return known[0]
        signature = self._problem._parsed
        convention_of(entry.impl, self._problem)
        tensors = [p.name for p in signature.inputs if isinstance(p, TensorParameter)]
        for name in entry.impl.scratch if tensors else ():
            if name not in (allowed := [*tensors, INCOMING_GRADIENTS]):
                raise UsageError(f"scratch: '{name}' is no input tensor. {suggest(name, allowed)}")
        with entry.imports.active():
            entry.source = fingerprint(entry.impl)
            if entry.impl.env:
                entry.read_once = self._read_in_cells | read_once_in(files_reached(entry.impl))
        whens = [expected.when for expected in as_expectations(entry.impl.expect)]
        for formula in filter(None, [entry.impl.requires, *whens]):
            Formula(formula).require_names([*signature.variables, *DEVICE_VARIABLES])
        taken, stem, count = {e.impl.name for _, e in self._entries}, entry.impl.name, 1
        while entry.impl.name in taken:
            count += 1
            entry.impl = replace(entry.impl, name=f"{stem}#{count}")
        self._entries.append((source, entry))
        return entry
