"""Makes a task's test vectors: draws inputs, and asks the reference what they should give."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial

import torch

from kernellab._check.accuracy import Accuracy
from kernellab._check.bound_impl import BoundImpl
from kernellab._check.custom import Custom
from kernellab._check.drift import drifts
from kernellab._check.edge_cases import edge_cases
from kernellab._check.encodings import mismatch_of
from kernellab._check.failures import Refused
from kernellab._check.inputs import (
    NORMAL,
    Distribution,
    default_generators,
    derived_seed,
    distributions,
    draw,
    seed_torch,
)
from kernellab._check.kept_results import tables_among
from kernellab._check.module_buffers import reporting_on_buffers
from kernellab._check.perturbation import Perturber
from kernellab._check.reference import IN_PIECES, Perturbation, Reference, Truth, disagree, ways_for
from kernellab._check.roundings import relative_error, slack
from kernellab._check.statements import missing_statement
from kernellab._check.statistical import note_on
from kernellab._check.tensors import Tensors, torch_dtype
from kernellab._check.tolerance import Expected, ExpectedFloats, ExpectedInPieces, ExpectedIntegers
from kernellab._check.traits import Traits, Undefined, traits_of
from kernellab._check.users_inputs import NoInputs
from kernellab._check.vectors import Attempt, CheckReport, InputSource, Results, TestVector
from kernellab._files.tracebacks import describe_error
from kernellab._files.writing import require_room
from kernellab._model.errors import UsageError
from kernellab._model.steps import Announce, Step
from kernellab._model.task import Task
from kernellab._runtimes.protocols import Runtime

_HEADROOM = 16
_PERTURBATIONS_IN_PIECES = 16
_CONSTANT = (
    "The reference gives the same value everywhere, on all inputs, so this problem proves "
    "nothing. Check the reference."
)

Draw = Callable[[Distribution, int], Tensors]


class _Unusable(Exception):
    """A way of finding the truth does not work for this reference."""


class _ReferenceFailed(Exception):
    pass


def require_intact(runtime: Runtime, task: Task, error: BaseException) -> None:
    """After an error in the reference."""
    require_room(error)
    if runtime.fault():
        raise UsageError(
            f"The reference broke the GPU's context at {task.case}. If an input holds indices, "
            f"give it a domain: 'ids:i64[n] in 0..v'. {describe_error(error)}"
        ) from None


def every_distribution(task: Task) -> list[Distribution]:
    """Which there are depends on the sizes too."""
    return [*distributions(task), *edge_cases(task)]


class Oracle(InputSource):
    """The source of drawn inputs. A problem with a generator of its own gives the last three.

    Attributes:
        perturbs_in_pieces: Whether a case too large for float64 is perturbed all the same.
    """

    perturbs_in_pieces = False
    is_random = False

    def __init__(
        self,
        task: Task,
        runtime: Runtime,
        seed: int,
        announce: Announce,
        own_distributions: Sequence[Distribution] = (),
        own_draw: Draw | None = None,
        reference: Reference | None = None,
    ) -> None:
        super().__init__(task, free := runtime.free_bytes())
        self._runtime, self._seed, self._announce = runtime, seed, announce
        self._distributions = own_distributions or every_distribution(task)
        self._accuracy = Accuracy()
        self._draw = own_draw or partial(draw, task, device=runtime.device)
        self._reference = reference or Reference(task, runtime.device)
        self.count = len(self._distributions)
        self._extents: dict[int, list[tuple[float, float, float] | None]] = {}
        self._failure: str | None = None
        self._why: str | None = None
        self._unjudged: set[str] = set()
        drawn, judged = (sum(t.numel for t in group) for group in (task.drawn, task.judged))
        self._ways = ways_for(task)
        self.checked_against = self.truth.name
        if not self.truth.in_pieces and 2 * task.nbytes + 32 * drawn + 96 * judged > free:
            self._step_down("it does not fit in memory", to=IN_PIECES)
        each = task.nbytes + (0 if self.truth.in_pieces else 28 * judged)
        self.room = free // 4 // max(each, 1)

    @property
    def truth(self) -> Truth:
        return self._ways[0]

    @contextmanager
    def checking(self, bound: BoundImpl, report: CheckReport, attempt: Attempt) -> Iterator[None]:
        self._accuracy, form = Accuracy(), self.task.problem._form
        with reporting_on_buffers(form, self._unjudged, report):
            yield
        if self.task.is_empty and not self.task.case.chosen_by_lab:
            raise Refused("It did not fail, but the results have no elements here.", "no-inputs")
        if self.truth.wide and (ratio := self._accuracy.ratio) is not None:
            report.error_ratio, report.findings["accuracy"] = ratio, self._accuracy.fault()
        if self.is_random and not self.task.problem.compare:
            report.notes.append(note_on(self.task))
        elif self._why:
            report.notes.append(f"Checked against {self.truth.name}. In float64, {self._why}.")
        if form and form.one_signed:
            report.notes.append(
                f"Only the example's sign was tried for {', '.join(form.one_signed)}. If both "
                "signs occur, give an example that has both."
            )
        case, axes = self.task.case, self.task.problem._parsed.axes
        is_degenerate = case.chosen_by_lab and any(case.values[axis] in (0, 1) for axis in axes)
        if self._is_constant() and not is_degenerate:
            report.warnings.append(_CONSTANT)

    def passed(self, vector: TestVector, results: Results) -> None:
        self._accuracy.add(vector, results)

    def own_results(self, inputs: Tensors, seed: int) -> Results | None:
        """The reference in its own types. None if it fails there."""
        return self._probe(Truth(""), inputs, seed, None)

    @cached_property
    def traits(self) -> Traits | None:
        self._announce(Step("running the reference"))
        inputs = self._draw(NORMAL, derived_seed(self._seed, 0))
        try:
            return traits_of(partial(self._reference, inputs, 0))
        except Exception as error:  # Some operations cannot be watched.
            require_intact(self._runtime, self.task, error)
            return None

    @cached_property
    def tables(self) -> frozenset[int]:
        return tables_among(self._varied_inputs(), self.own_results)

    def _varied_inputs(self) -> Iterator[Tensors]:
        for index, distribution in enumerate(self._distributions):
            if not distribution.applies:
                with suppress(NoInputs):
                    yield self._draw(distribution, derived_seed(self._seed, index))

    def count_in(self, other: "Oracle") -> None:
        """Its first vector also shows whether the results vary."""
        self._extents[-1 - other._seed] = other._extents[0]

    def _why_none(self) -> Exception:
        case = self.task.case
        if self._failure and not case.chosen_by_lab:
            return UsageError(f"{self._failure}\n{self._missing_statement()}".rstrip())
        if self._failure:
            return Refused(self._failure, "no-inputs")
        return Refused(
            "No valid inputs: the reference gave no finite value on any inputs. "
            + (
                "Make `inputs` give values that it is defined for."
                if self.task.problem.inputs
                else "Give the inputs a domain, such as 'x:f32[n] in 0.5..2'."
            ),
            "no-inputs",
        )

    def _missing_statement(self) -> str:
        def runs(task: Task) -> bool:
            return bool(Oracle(task, self._runtime, self._seed, self._announce).vector(0))

        is_cpu = self._runtime.device.type == "cpu"
        return missing_statement(self.task, runs, True, is_cpu) if self.gives_advice else ""

    def _is_constant(self) -> bool:
        """Whether the results were the same, within their tolerance, on all inputs so far."""
        for column in zip(*self._extents.values(), strict=True):
            extents = [extent for extent in column if extent]
            for (low, _, some), (_, high, more) in itertools.product(extents, repeat=2):
                if high - low > some + more:
                    return False
        return True

    def _make(self, index: int) -> TestVector | None:
        distribution, seed = self._distributions[index], derived_seed(self._seed, index)
        if self.task.is_empty and index:
            return None
        if distribution.applies:
            return self._edge_case(distribution, seed)
        while True:
            try:
                vector = self._within_range(distribution, seed)
                extents = [expected.extent() for expected in vector.expected]
            except _ReferenceFailed as failure:
                where = self.task.case
                self._failure = self._failure or f"The reference failed at {where}. {failure}"
                return None
            except NoInputs as error:
                if not self.task.case.chosen_by_lab:
                    raise
                self._failure = self._failure or str(error)
                return None
            except torch.OutOfMemoryError:
                if self.truth.in_pieces:
                    why = "The reference does not fit in memory at this case."
                    raise Refused(why, "out-of-memory") from None
                self._step_down("it does not fit in memory")
            except _Unusable as unusable:
                self._step_down(str(unusable))
            else:
                if self.task.problem.compare and not self._extents and not self.task.is_empty:
                    Custom.of(vector).require_strict(not self.task.case.chosen_by_lab)
                self._extents[index] = extents
                return vector if any(extents) or self.task.is_empty else None

    def _within_range(self, distribution: Distribution, seed: int) -> TestVector:
        """Partial sums must not overflow merely because the lab chose large inputs."""
        vector = self._attempt(distribution, seed)
        while self._nears_overflow(vector):
            scales = {name: scale / 4 for name, scale in vector.distribution.scales.items()}
            scale = distribution.scale if scales else vector.distribution.scale / 4
            del vector
            vector = self._attempt(replace(distribution, scale=scale, scales=scales), seed)
        return vector

    def _edge_case(self, distribution: Distribution, seed: int) -> TestVector | None:
        """It is left out wherever the reference has trouble with it, or room is short."""
        assert distribution.applies
        has_ordinary = any(map(any, self._extents.values()))
        is_too_large = self.truth.in_pieces and not self.task.problem.compare
        if not has_ordinary or is_too_large or not self.traits:
            return None
        if not distribution.applies(self.traits):
            return None
        with suppress(_ReferenceFailed, _Unusable, Undefined, torch.OutOfMemoryError):
            vector = self._within_range(distribution, seed)
            return vector if any(expected.extent() for expected in vector.expected) else None
        return None

    def _step_down(self, why: str, to: Truth | None = None) -> None:
        self._ways = [to] if to else self._ways[1:]
        self._why, self.checked_against = self._why or why, self.truth.name

    def _attempt(self, distribution: Distribution, seed: int) -> TestVector:
        self._announce(Step("running the reference"))
        inputs = self._draw(distribution, seed)
        traits = self.traits if distribution.edit else None
        if traits and (traits.casts_to_integers or traits.overwrites_by_index):
            try:
                traits_of(partial(self._reference, inputs, seed), is_strict=True)
            except Undefined:
                raise
            except Exception:  # The next call will meet it too.
                pass
        own = self._own(inputs, seed)
        if distribution.edit and any(map(self._is_undefined, own)):
            raise Undefined
        expected = self._expect(inputs, seed, own, distribution)
        vector = TestVector(self.task, distribution, seed, inputs, expected)
        addresses = {tensor.untyped_storage().data_ptr() for tensor in inputs.values()}
        vector.aliases = frozenset(
            at for at, value in enumerate(own) if value.untyped_storage().data_ptr() in addresses
        )
        vector.rerun, vector.is_random = partial(self._rerun, inputs, seed), self.is_random
        has_floats = any(type_.dtype.is_float for type_ in self.task.drawn)
        if has_floats and self.truth.in_pieces:
            vector.refinements = [self._perturb_in_pieces] if self.perturbs_in_pieces else []
        elif has_floats:
            probe = partial(self._probe, self.truth)
            is_pointwise = lambda: bool(self.traits and self.traits.is_pointwise)  # noqa: E731
            Perturber(self.task, self.truth.wide, probe, self._draw, is_pointwise).start(vector)
            if self.truth.wide == torch.float64:
                vector.drifts = drifts(self.task, distribution, inputs, expected, probe)
        return vector

    def _is_undefined(self, result: torch.Tensor) -> bool:
        """A `compare` cannot be told to pass over what is infinite."""
        values = result.float() if result.itemsize == 1 else result
        return bool((~values.isfinite() if self.task.problem.compare else values.isnan()).any())

    def _rerun(self, inputs: Tensors, seed: int, turn: int) -> Results:
        self._announce(Step("running the reference"))
        return self._reference(inputs, derived_seed(seed, "redraw", turn))

    def _perturb_in_pieces(self, vector: TestVector) -> None:
        expected = [each for each in vector.expected if isinstance(each, ExpectedInPieces)]
        size = min(each.relative for each in expected) / 2
        with suppress(Exception):  # There is no room, or the inputs lose what they promise.
            for turn in range(_PERTURBATIONS_IN_PIECES):
                self._announce(Step("running the reference"))
                perturbation = Perturbation(size, turn)
                inputs = {
                    name: t if name in self.task.exact else perturbation.in_own_type(t, name)
                    for name, t in vector.inputs.items()
                }
                results = self._reference(inputs, vector.seed, None, perturbation)
                for each, result in zip(expected, results, strict=True):
                    each.add_perturbed(result)
                del inputs, results, result

    def _probe(
        self, truth: Truth, inputs: Tensors, seed: int, perturbation: Perturbation | None
    ) -> list[torch.Tensor] | None:
        self._announce(Step("running the reference"))
        try:
            results = self._reference(inputs, seed, truth.wide, perturbation)
        except torch.OutOfMemoryError:
            raise
        except Exception:  # They lack a property that the problem's own inputs have.
            return None
        if [result.shape for result in results] != [type_.shape for type_ in self.task.judged]:
            return None
        return [result.to(self._runtime.device) for result in results]

    def _own(self, inputs: Tensors, seed: int) -> list[torch.Tensor]:
        generators = default_generators(self._runtime.device)
        seed_torch(seed, self._runtime.device)
        states = [generator.get_state() for generator in generators]
        try:
            own = self._reference(inputs, seed)
            self._runtime.synchronize()
        except (UsageError, torch.OutOfMemoryError):
            raise
        except (Exception, SystemExit) as error:
            require_intact(self._runtime, self.task, error)
            raise _ReferenceFailed(describe_error(error)) from None
        self._unjudged.update(self._reference.unjudged_updates(inputs))
        for type_, value in zip(self.task.judged, own, strict=True):
            if mismatch := mismatch_of(value, type_):
                raise _ReferenceFailed(f"Its result {mismatch}")
        self.is_random |= not all(
            torch.equal(state, generator.get_state())
            for state, generator in zip(states, generators, strict=True)
        )
        if self.truth.wide and self.is_random:
            raise _Unusable("it would draw other random numbers")
        return [value.to(self._runtime.device) for value in own]

    def _expect(
        self, inputs: Tensors, seed: int, own: Results, distribution: Distribution
    ) -> list[Expected]:
        task, wide = self.task, self.truth.wide
        try:
            truths = self._reference(inputs, seed, wide) if wide else own
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            raise _Unusable(f"it fails: {describe_error(error).splitlines()[0]}") from None
        expected: list[Expected] = []
        for type_, truth, value in zip(task.judged, truths, own, strict=True):
            if not isinstance(truth, torch.Tensor) or truth.shape != value.shape:
                raise _Unusable("it gives another shape")
            # A truth that is not widened has errors of its own, as large as the kernel's.
            relative = relative_error(task, type_, task.precision) * (1 if wide else 2)
            relative += slack(type_, distribution) if type_.dtype.is_float else 0
            truth = truth.to(value.device)
            if self.truth.in_pieces or not value.numel():
                expected.append(ExpectedInPieces(relative, value))
            elif type_.dtype.is_float:
                expected.append(floats := ExpectedFloats(type_, relative, truth, value))
                floats.judges_only_finite = bool(distribution.edit)
            else:
                expected.append(ExpectedIntegers(relative, truth, value, task.longest_axis, type_))
            if wide and not self._extents and disagree(truth, value):
                raise _Unusable("it computes something else")
        return expected

    def _nears_overflow(self, vector: TestVector) -> bool:
        if vector.distribution.largest_scale <= 2:
            return False
        for type_, expected in zip(self.task.judged, vector.expected, strict=True):
            if type_.dtype.is_float and type_.dtype.itemsize > 1:
                dtype = torch.float16 if self.task.precision == "f16" else torch_dtype(type_.dtype)
                extent = expected.extent()
                if not extent or max(-extent[0], extent[1]) > torch.finfo(dtype).max / _HEADROOM:
                    return True
        return False
