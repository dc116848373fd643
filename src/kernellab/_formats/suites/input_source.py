"""A suite's own inputs, its own verdict beside the lab's, and then inputs outside its range."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import torch

from kernellab._check.bound_impl import BoundImpl
from kernellab._check.buffers import POISONS
from kernellab._check.checker import Checker
from kernellab._check.comparators import comparator_for
from kernellab._check.encodings import as_held, as_stated
from kernellab._check.failures import Failure, Overrun, Refused, Wrong
from kernellab._check.guarded_buffers import GuardedBuffers
from kernellab._check.inputs import Distribution
from kernellab._check.oracle import Oracle
from kernellab._check.reference import Reference
from kernellab._check.settings import TorchSettings
from kernellab._check.tensors import Tensors, bits, pieces, same_bits
from kernellab._check.vectors import Attempt, CheckReport, Results, TestVector
from kernellab._files.tracebacks import describe_error
from kernellab._formats.suites.generator import OUTSIDE, OWN
from kernellab._formats.suites.problem import InstanceProblem, SuiteReference, instance_of
from kernellab._model.errors import Unsupported, UsageError, first_few
from kernellab._model.steps import Announce, Step
from kernellab._model.task import Task
from kernellab._runtimes.protocols import Runtime

_OWN_VECTORS = 3
_ASSERTS_A_RANGE = {"binary_cross_entropy", "multinomial"}
"""On a GPU, a value outside it would end the process."""

_NO_ROOM = "There was no room to try other inputs than the suite's own."


def suite_checker(
    suite: str, strict: bool, task: Task, runtime: Runtime, seed: int, announce: Announce
) -> Checker:
    """`suite` is the suite's name. With `strict`, a failure on any inputs is wrong."""
    try:
        instance = instance_of(task)
    except Unsupported as why:
        raise Refused(str(why), why.cause) from None
    announce(Step("running the reference"))
    task = replace(task, tolerance=instance.tolerance())
    task = replace(task, scratch=instance.scratch, exact=instance.exact)
    source = _SuiteInputs(suite, strict, task, runtime, seed, announce, [OWN] * _OWN_VECTORS)
    return Checker(GuardedBuffers(task, runtime, announce), source, source.compare)


class _SuiteInputs(Oracle):
    gives_advice = False
    perturbs_in_pieces = True  # A suite's sizes cannot be made smaller.

    def __init__(
        self,
        suite: str,
        strict: bool,
        task: Task,
        runtime: Runtime,
        seed: int,
        announce: Announce,
        distributions: list[Distribution],
    ) -> None:
        self._suite, self._strict, self._instance = suite, strict, instance_of(task)
        self._is_own, self._zeroes_outputs = distributions[0] is OWN, self._instance.zeroes_outputs
        reference = Reference(task, runtime.device, TorchSettings(), self._instance.weights)
        super().__init__(task, runtime, seed, announce, distributions, self._generate, reference)
        self._another = partial(_SuiteInputs, suite, strict, task, runtime, announce=announce)
        self._report = CheckReport()

    def _generate(self, distribution: Distribution, seed: int) -> Tensors:
        distribution = OWN if self._is_own else distribution
        try:
            inputs = self._drawn(seed, distribution)
            # Indices that were worked out from other draws could point anywhere.
            exact = self.task.exact
            kept = [n for n, t in inputs.items() if not t.is_floating_point() or n in exact]
            if distribution is not OWN and kept:
                own = self._drawn(seed, OWN)
                inputs |= {name: own[name] for name in kept}
        except (UsageError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            if distribution is not OWN:  # Such as a Cholesky factor of what is not positive now.
                return self._generate(OWN, seed)
            raise UsageError(f"The suite's generator failed. {describe_error(error)}") from None
        return inputs

    def _drawn(self, seed: int, distribution: Distribution) -> Tensors:
        return {name: as_held(t) for name, t in self._instance.draw(seed, distribution).items()}

    def _inputs(self, vector: TestVector) -> Tensors:
        """In the suite's own types."""
        return {t.name: as_stated(vector.inputs[t.name], t.encoding) for t in self.task.inputs}

    def _results(self, results: Results) -> Results:
        return [as_stated(r, t.encoding) for r, t in zip(results, self.task.judged, strict=True)]

    def _make(self, index: int) -> TestVector | None:
        if (vector := super()._make(index)) and self._zeroes_outputs:
            vector.prepare = self._zero_outputs
        return vector

    def _zero_outputs(self, tensors: Tensors) -> None:
        for name in tensors.keys() & {type_.name for type_ in self.task.outputs}:
            bits(tensors[name]).zero_()

    def compare(self, vector: TestVector, results: Results) -> None:
        """Where the problem has several right answers, the suite may know this one."""
        pairs = list(zip(vector.expected, results, strict=True))
        if any(expected.off(got) is not None for expected, got in pairs):
            self._announce(Step("running the suite's own check"))
            want = [expected.truth.to(got.dtype) for expected, got in pairs]
            with suppress(Exception):  # Then the lab's own rule decides.
                if self._instance.is_another_answer(
                    self._inputs(vector), self._results(results), self._results(want)
                ):
                    return
            del want
        comparator_for(self.task)(vector, results)

    def observe(self, bound: BoundImpl, vector: TestVector, results: Results) -> None:
        if not self._report.suite_verdict and not isinstance(bound.impl.fn, SuiteReference):
            self._announce(Step("running the suite's own check"))
            with suppress(Exception, SystemExit):  # The lab's verdict does not need the suite's.
                is_accepted = self._instance.accepts(self._inputs(vector), self._results(results))
                self._report.suite_verdict = "right" if is_accepted else "wrong"

    @contextmanager
    def checking(self, bound: BoundImpl, report: CheckReport, attempt: Attempt) -> Iterator[None]:
        self._report = report
        with super().checking(bound, report, attempt):
            try:
                yield
                if not isinstance(bound.impl.fn, SuiteReference):
                    self._try_outside(bound, attempt)
            except Wrong as wrong:
                wrong.advice = ""
                if report.suite_verdict == "right":
                    wrong.reason += f"\n{self._suite}'s own check passes it."
                raise
            if report.suite_verdict == "wrong":
                why = "rounding explains how it differs from the reference."
                why = (
                    "it cannot tell: the reference is random." if self._instance.is_random else why
                )
                report.warnings.append(f"{self._suite}'s own check refuses it, though {why}")

    def _try_outside(self, bound: BoundImpl, attempt: Attempt) -> None:
        """Other inputs, other weights, and state. Without `strict`, a failure is a warning."""
        instance, task, report = self._instance, self.task, self._report
        has_floats = any(t.dtype.is_float and t.name not in task.scratch for t in task.inputs)
        is_free = not instance.is_random and not instance.counter.operations & _ASSERTS_A_RANGE
        where = f"outside {self._suite}'s own range of inputs"
        try:
            self._attempt_each(bound, attempt, OUTSIDE if has_floats and is_free else [])
            where = f"with other weights than the constants that {self._suite} starts with"
            with instance.other_weights() as are_drawn:
                self._attempt_each(bound.remade(), attempt, [OWN] if are_drawn else [])
            where = f"in the state that a call leaves, which {self._suite} does not read"
            self._try_updates(bound)
        except (Failure, torch.OutOfMemoryError) as failure:
            if not isinstance(failure, Failure) or _lacks_room(failure):
                report.warnings.append(_NO_ROOM)
                report.left_out = "out-of-memory" if self._strict else None
            elif self._strict or isinstance(failure, Overrun) or self._runtime.fault():
                raise failure.after(f"It fails {where}. ") from None
            else:
                report.in_range_only = True
                why = f"It FAILS {where}, which --no-strict allows.\n{failure.reason}"
                report.warnings.append(why)

    def _try_updates(self, bound: BoundImpl) -> None:
        """One more call, as a solution of the problem whose results are that state."""
        self._announce(Step("running the reference"))
        what = "its state"
        try:
            if not (instance := self._instance.of_updates) or not instance.updates:
                return
            what = first_few(instance.updates.names)
            posed = Task.of(InstanceProblem.of(instance, self.task.problem.name), self.task.case)
            task = replace(self.task, problem=posed.problem, outputs=posed.outputs)
            source = _SuiteInputs(
                self._suite, self._strict, task, self._runtime, self._seed, self._announce, [OWN]
            )
            buffers = GuardedBuffers(task, self._runtime, self._announce)
            checker, [vector] = Checker(buffers, source, comparator_for(task)), source.first(1)
            if vector.is_random and vector.rerun:  # The random numbers may not reach the state.
                vector.is_random = not all(map(same_bits, vector.rerun(1), vector.rerun(2)))
            checker.compare(vector, checker.call(bound.remade(task=task), vector))
        except Wrong as wrong:
            raise wrong.after(f"The reference updates {what}.\n") from None
        except (Refused, Unsupported, UsageError) as refusal:
            if isinstance(refusal, Refused) and _lacks_room(refusal):
                raise
            why = (
                f"Its results are right, but the reference also updates {what}, which the lab "
                f"could not judge. {refusal}"
            )
            if self._strict:
                self._report.unchecked = f"{why} --no-strict judges only the results."
            else:
                self._report.in_range_only = True
                self._report.warnings.append(why)

    def _attempt_each(self, bound: BoundImpl, attempt: Attempt, each: list[Distribution]) -> None:
        for index, distribution in enumerate(each):
            other = self._another(seed=self._seed + 1 + index, distributions=[distribution])
            other._zeroes_outputs = False
            if (vector := other.vector(0)) and _is_meaningful(vector):
                self.count_in(other)  # An average of inputs in [0, 1) hardly varies.
                attempt(bound, vector, POISONS[index % 2])
            del vector, other


def _lacks_room(failure: Failure) -> bool:
    return failure.cause == "out-of-memory" or isinstance(failure.__cause__, torch.OutOfMemoryError)


def _is_meaningful(vector: TestVector) -> bool:
    """Where the reference gives NaN or overflows, the inputs are outside the problem's domain."""
    flats = [e.truth.reshape(-1) for e in vector.expected if e.truth.is_floating_point()]
    parts = (flat[piece] for flat in flats for piece in pieces(len(flat)))
    return all((part.float() < torch.inf).all() for part in parts)
