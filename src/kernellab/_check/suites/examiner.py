"""The check on a suite's own inputs, the suite's verdict beside it, and then other inputs."""

from dataclasses import replace
from functools import partial

import torch

from kernellab._check.bound_impl import BoundImpl
from kernellab._check.buffers import POISONS
from kernellab._check.checker import Checker
from kernellab._check.failures import Failure, Overrun, Refused, Wrong
from kernellab._check.guarded_buffers import Call
from kernellab._check.inputs import Distribution
from kernellab._check.tensors import pieces
from kernellab._check.vectors import TestVector
from kernellab._formats.suites.generator import OUTSIDE, OWN
from kernellab._formats.suites.input_source import SuiteOracle
from kernellab._formats.suites.problem import SuiteReference, instance_of
from kernellab._frontends.triton import interpreter
from kernellab._model.errors import Unsupported
from kernellab._model.steps import Announce, Step
from kernellab._model.task import Task
from kernellab._runtimes.protocols import Runtime

_OWN_VECTORS = 3
_ASSERTS_A_RANGE = {"binary_cross_entropy", "multinomial"}
"""On a GPU, a value outside it would end the process."""

_NO_ROOM = "There was no room to try other inputs than the suite's own."
_RANDOM = (
    "The reference is random. A result that differs from the one for the same seed is judged "
    "only by its statistics, which a few wrong elements do not move."
)


class SuiteExaminer(Checker):
    """`suite` is the suite's name. With `strict`, a failure on any inputs is wrong."""

    oracle: SuiteOracle
    gives_advice = False

    def __init__(
        self, suite: str, strict: bool, task: Task, runtime: Runtime, seed: int, announce: Announce
    ) -> None:
        try:
            self._instance = instance = instance_of(task)
        except Unsupported as why:
            raise Refused(str(why), why.cause) from None
        announce(Step("running the reference"))
        task = replace(
            task, tolerance=instance.tolerance(), scratch=instance.scratch, exact=instance.exact
        )
        super().__init__(task, runtime, seed, announce)
        self._suite, self._strict, self._announce = suite, strict, announce
        self._oracle_for = partial(SuiteOracle, task=task, runtime=runtime, announce=announce)
        self.oracle = self._oracle_for([OWN] * _OWN_VECTORS, seed=seed)
        self.buffers.zeroes_outputs = instance.zeroes_outputs
        self._seed = seed

    def check(self, bound: BoundImpl, *, may_fault: bool, briefly: bool = False) -> list[str]:
        self.warnings = []
        try:
            notes = super().check(bound, may_fault=may_fault, briefly=briefly)
            if not isinstance(bound.impl.fn, SuiteReference):
                self._try_outside(bound)
        except Wrong as wrong:
            wrong.advice = ""
            if self.suite_verdicts.get(bound.index) == "right":
                wrong.reason += f"\n{self._suite}'s own check passes it."
            raise
        if self.suite_verdicts.get(bound.index) == "wrong":
            self.warnings.append(
                f"{self._suite}'s own check refuses it, though "
                + (
                    "it cannot tell: the reference is random."
                    if self._instance.is_random
                    else "rounding explains how it differs from the reference."
                )
            )
        return [*notes, *([_RANDOM] if self._instance.is_random else [])]

    def _notice(self, call: Call, results: list[torch.Tensor]) -> None:
        state, fn = call.bound.index, call.bound.impl.fn
        if state in self.suite_verdicts or isinstance(fn, SuiteReference):
            return
        self._announce(Step("running the suite's own check"))
        try:
            accepted = self._instance.accepts(call.vector.inputs, results)
        except (Exception, SystemExit):  # It gives no verdict, and the lab's does not need one.
            return
        self.suite_verdicts[state] = "right" if accepted else "wrong"

    def _try_outside(self, bound: BoundImpl) -> None:
        """Other inputs, and other weights. Without `strict`, a failure there is a warning."""
        instance, task = self._instance, self._task
        has_floats = any(t.dtype.is_float and t.name not in task.scratch for t in task.inputs)
        is_free = not instance.is_random and not instance.counter.operations & _ASSERTS_A_RANGE
        where = f"outside {self._suite}'s own range of inputs"
        self.buffers.zeroes_outputs = False
        try:
            self._attempt_outside(bound, OUTSIDE if has_floats and is_free else [])
            where = f"with other weights than the constants that {self._suite} starts with"
            with instance.other_weights() as are_drawn:
                self._attempt_outside(bound.remade(), [OWN] if are_drawn else [])
        except (Failure, torch.OutOfMemoryError) as failure:
            if not isinstance(failure, Failure) or _lacks_room(failure):
                self.warnings.append(_NO_ROOM)
                if self._strict:
                    self.left_out[bound.index] = "out-of-memory"
            elif self._strict or isinstance(failure, Overrun) or self._runtime.fault():
                raise failure.after(f"It fails {where}. ") from None
            else:
                self.in_range_only.add(bound.index)
                self.warnings.append(
                    f"It FAILS {where}, which --no-strict allows.\n{failure.reason}"
                )
        finally:
            self.buffers.zeroes_outputs = instance.zeroes_outputs

    def _attempt_outside(self, bound: BoundImpl, distributions: list[Distribution]) -> None:
        for index, distribution in enumerate(distributions):
            oracle = self._oracle_for([distribution], seed=self._seed + 1 + index)
            if (vector := oracle.vector(0)) and _is_meaningful(vector):
                self.oracle.count_in(oracle)
                poison = POISONS[index % 2]
                with (
                    interpreter.interpreting(self._task.largest_numel),
                    self._explaining(bound, vector, poison),
                ):
                    self._attempt(bound, vector, poison, guard=False)
            del vector, oracle


def _lacks_room(failure: Failure) -> bool:
    return failure.cause == "out-of-memory" or isinstance(failure.__cause__, torch.OutOfMemoryError)


def _is_meaningful(vector: TestVector) -> bool:
    """Where the reference gives NaN or overflows, the inputs are outside the problem's domain."""
    flats = [e.truth.reshape(-1) for e in vector.expected if e.truth.is_floating_point()]
    parts = (flat[piece] for flat in flats for piece in pieces(len(flat)))
    return all((part.float() < torch.inf).all() for part in parts)
