"""Follows up a wrong result with further calls. Advice is given only where it is seen to work."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import torch

from kernellab._check.buffers import POISONS
from kernellab._check.comparisons import same_choice
from kernellab._check.diagnosis import NEVER_WRITTEN, element
from kernellab._check.failures import Failure, Mismatch, Overrun, Wrong
from kernellab._check.inputs import LARGE, Distribution
from kernellab._check.statements import missing_statement
from kernellab._check.tensors import Tensors, bits, same_bits
from kernellab._check.vectors import InputSource, TestVector
from kernellab._model.dtypes import TF32
from kernellab._model.errors import UsageError
from kernellab._model.task import Task

_NARROW = {TF32: torch.float16, "f16": torch.float16, "bf16": torch.bfloat16}
_KEPT = "It returns the same tensor from each call, and did not write these again."
_LOW_BITS = 0xFFF
"""Of an f32: under half of the last place of f16 and TF32."""


@dataclass(frozen=True)
class FollowUp:
    """
    Attributes:
        run: The implementation's results for a test vector, among memory with this poison.
        failing: The first inputs on which it fails as an implementation of another task, if any.
        allocates: Whether it returns its outputs, and is not given them.
    """

    source: InputSource
    run: Callable[[TestVector, int], list[torch.Tensor]]
    failing: Callable[[Task], Distribution | None]
    allocates: bool

    @property
    def task(self) -> Task:
        return self.source.task

    def explain(self, wrong: Wrong, vector: TestVector, poison: int) -> None:
        """Whatever befalls these calls, such as a lack of memory, the verdict stands."""
        if not (mismatch := wrong.mismatch):
            return
        with suppress(Failure, torch.OutOfMemoryError):
            if mismatch.if_computed is not None:
                kind = self._on_poison(mismatch, vector) or mismatch.if_computed
                wrong.reason = f"{mismatch.summary}\n{kind}".rstrip()
            elif not self.task.judged[mismatch.result].dtype.is_float:
                wrong.advice = self._on_ties(vector, poison)
            elif mismatch.precision:
                wrong.advice = self._on_precision(mismatch)

    def name_statement(self, failure: Failure, vector: TestVector, is_on_normal: bool) -> None:
        """Unless there is other advice already."""

        def passes(task: Task) -> bool:
            try:
                return not self.failing(task)
            except (Overrun, UsageError):
                raise
            except Failure:
                return False

        is_cpu = all(tensor.is_cpu for tensor in vector.inputs.values())
        if self.source.gives_advice and not failure.advice and not vector.is_random:
            with suppress(Failure, UsageError, torch.OutOfMemoryError):
                failure.advice = missing_statement(self.task, passes, is_on_normal, is_cpu)

    def _on_poison(self, mismatch: Mismatch, vector: TestVector) -> str | None:
        """A NaN in bf16 or an integer -1 has the bits of the first poison by itself."""
        earlier = self.run(vector, POISONS[0])[mismatch.result]
        one, address = element(earlier, mismatch.first), earlier.data_ptr()
        later = self.run(vector, POISONS[1])[mismatch.result]
        if not same_bits(one, element(later, mismatch.first)):
            return NEVER_WRITTEN
        is_new = self.allocates and self.task.judged[mismatch.result] not in self.task.mutated
        return _KEPT if is_new and later.data_ptr() == address else None

    def _on_ties(self, vector: TestVector, poison: int) -> str:
        got, want = tuple(self.run(vector, poison)), tuple(e.truth for e in vector.expected)
        for name, source in vector.inputs.items():
            for dim in range(-1, -source.ndim - 1, -1):
                with suppress(AssertionError, RuntimeError, IndexError):
                    typed = tuple(w.to(g.dtype) for g, w in zip(got, want, strict=True))
                    same_choice(name, dim)(got, typed, **vector.inputs)
                    problem = replace(self.task.problem, compare=same_choice(name, dim))
                    if not self.failing(replace(self.task, problem=problem)):
                        arguments = repr(name) + f", dim={dim}" * (dim != -1)
                        return (
                            f"They pick equal values from '{name}'. If ties may be broken in any "
                            f"way, state compare=kl.same_choice({arguments})."
                        )
        return ""

    def _on_precision(self, mismatch: Mismatch) -> str:
        precision, task = str(mismatch.precision), self.task
        if precision == "f32":
            return "The errors are as if it computed in f32."
        type_ = task.judged[mismatch.result]
        if type_.dtype.name == precision:
            has_sums = task.contracted_length > 1 or type_.numel < task.largest_numel
            cause = f"kept its sums in {precision}" if has_sums else None
            if cause and precision == "f16":  # The size of the errors cannot tell these apart.
                cause += ", or rounded its inputs to bf16"
        elif self._is_narrow(mismatch.result, self.source.first(1)[0], _NARROW[precision]):
            cause = f"computed in {'TF32' if precision == TF32 else precision}"
        else:
            cause = None
        if not cause:
            return ""
        said = f"The errors are as if it {cause}."
        problem = replace(task.problem, precision=precision)
        if inputs := self.failing(replace(task, problem=problem)):
            return said if inputs.edit else ""  # Edge cases come last.
        return f'{said} If that is meant, state precision="{precision}".'

    def _is_narrow(self, index: int, vector: TestVector, narrow: torch.dtype) -> bool:
        """Whether it drops the low bits of an input or of its result, at two scales.

        Cancellation gives errors of the same size, but loses no fixed number of bits.
        """
        names = [t.name for t in self.task.inputs if t.dtype.name == "f32"]

        def result(inputs: Tensors) -> torch.Tensor:
            return self.run(replace(vector, inputs=inputs), POISONS[0])[index].clone()

        def holds_at(scale: float) -> bool:
            free = {t.name: scale for t in self.task.inputs if not t.domain}
            scaled = {n: vector.inputs[n] * free.get(n, 1) for n in names}
            got = result(vector.inputs | scaled)
            if same_bits(got, got.to(narrow).to(got.dtype)):
                return True
            rounded = vector.inputs | {n: t.to(narrow).float() for n, t in scaled.items()}
            got = result(rounded)
            moved = ({n: (bits(rounded[n]) | _LOW_BITS).view(torch.float32)} for n in names)
            return any(same_bits(got, result(rounded | one)) for one in moved)

        return holds_at(1) and (bool(self.task.problem.inputs) or holds_at(LARGE / 4))
