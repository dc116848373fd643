"""Loads what a job names: the problem, and then its implementations."""

from dataclasses import replace

from kernellab._check.convention import convention_of
from kernellab._check.settings import FULL_PRECISION, TorchSettings
from kernellab._files.imports import ImportScope
from kernellab._jobs.fingerprint import fingerprint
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
from kernellab._launch.flags import kernel_of, names_a_kernel
from kernellab._libraries.triton import kernel_function
from kernellab._model.device import DEVICE_VARIABLES
from kernellab._model.errors import UsageError, suggest
from kernellab._model.expectation import Expecting, Speed, as_expectations
from kernellab._model.formula import Formula
from kernellab._model.options import Options
from kernellab._model.problem import Impl, as_impl, name_of
from kernellab._model.signature import TensorParameter
from kernellab._model.steps import Announce
from kernellab._model.task import INCOMING_GRADIENTS

_QUOTE = 'A case of several axes needs quotes: --case "m=4 n=3".'


def load_problem(
    ref: ProblemRef, objects: PythonObjects | None, announce: Announce, options: Options
) -> LoadedProblem:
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
        self._origin = origin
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

        stem = given.rpartition(":")[2].removesuffix(".py") if isinstance(given, str) else None
        name = problem.name or stem or name_of(problem.reference)
        entries = [entry for _, entry in self._entries]
        return replace(origin, name=name, argument=ref.problem, entries=entries)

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

    def _entry(self, given: object, again: bool = False) -> LoadedImpl:
        """With `again`, what is already there is entered once more."""
        if isinstance(given, Expecting):
            entry = self._entry(given.impl, again)
            entry.impl = replace(entry.impl, expect=given.beside(entry.impl.expect))
            return entry
        impls, settings = self._problem._impls, self._settings
        found, name, imports = given, None, self._origin.imports
        if isinstance(given, str) and given in impls:
            found, settings = impls[given], self._problem_settings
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
            found, name = kernel_of(given, self._options.launch), given
        elif isinstance(given, str) and is_file_reference(given):
            found, (_, settings, imports) = self._importer.find(given)
            name = found.name if isinstance(found, Impl) and found.name else given
        elif isinstance(given, str):
            hint = suggest(given, [*impls, "reference"])
            raise UsageError(
                f"The problem has no implementation '{given}'. "
                + (_QUOTE if "=" in given else f"{hint} Or name yours: file.py:name.")
            )
        elif given is self._problem.baseline:
            settings = self._problem_settings
        else:
            imports = ImportScope.current()
        label = given if isinstance(given, str) else name_of(given)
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
        whens = [expected.when for expected in as_expectations(entry.impl.expect)]
        for formula in filter(None, [entry.impl.requires, *whens]):
            Formula(formula).require_names([*signature.variables, *DEVICE_VARIABLES])
        taken, stem, count = {e.impl.name for _, e in self._entries}, entry.impl.name, 1
        while entry.impl.name in taken:
            count += 1
            entry.impl = replace(entry.impl, name=f"{stem}#{count}")
        self._entries.append((source, entry))
        return entry
