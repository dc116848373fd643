"""Trials whose inputs come from a suite's generator, and whose reference has weights."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch

from kernellab._check.inputs import Distribution, derived_seed
from kernellab._check.oracle import Oracle
from kernellab._check.reference import Perturbation, Reference
from kernellab._check.settings import TorchSettings
from kernellab._check.statistical import ChanceTrial
from kernellab._check.tensors import Tensors, pieces
from kernellab._check.tolerance import Expected, ExpectedInPieces
from kernellab._check.vectors import TestVector
from kernellab._files.tracebacks import describe_error
from kernellab._formats.suites.generator import OWN
from kernellab._formats.suites.problem import instance_of
from kernellab._model.errors import UsageError
from kernellab._model.steps import Announce, Step
from kernellab._model.task import Task
from kernellab._runtimes.protocols import Runtime

_PERTURBATIONS_IN_PIECES = 16


def _perturbed(
    tensor: torch.Tensor, perturbation: Perturbation, salt: object, bias: float = 0.0
) -> torch.Tensor:
    """In its own type, a piece at a time. Turns come in opposite pairs."""
    if not tensor.is_floating_point():
        return tensor
    generator = torch.Generator(tensor.device).manual_seed(
        derived_seed(salt, perturbation.turn // 2)
    )
    size = perturbation.size if perturbation.turn % 2 else -perturbation.size
    moved = tensor.clone(memory_format=torch.contiguous_format)
    for part in (moved.view(-1)[piece] for piece in pieces(moved.numel())):
        noise = torch.randn(len(part), generator=generator, device=part.device)
        exact = part if part.itemsize >= 4 else part.float()
        part.copy_(exact.addcmul(exact, noise.add_(bias), value=size))
    return moved


@contextmanager
def _perturbing(
    weights: Sequence[torch.Tensor], perturbation: Perturbation | None
) -> Iterator[None]:
    """A weight's rounding is the same at every position, so it does not average out. Tensor cores
    may cut bits off instead, which moves all weights the same way."""
    originals = [weight.data for weight in weights]
    try:
        for place, weight in enumerate(weights):
            if perturbation and perturbation.size:
                weight.data = _perturbed(weight.data, perturbation, place, bias=1.0)
        yield
    finally:
        for weight, original in zip(weights, originals, strict=True):
            weight.data = original


class _WithWeights(Reference):
    settings = TorchSettings()

    def __call__(
        self,
        inputs: Tensors,
        seed: int,
        wide: torch.dtype | None = None,
        perturbation: Perturbation | None = None,
    ) -> list[Any]:
        with _perturbing(instance_of(self._task).weights(), perturbation):
            return super().__call__(inputs, seed, wide, perturbation)


class SuiteOracle(Oracle):
    def __init__(
        self,
        distributions: list[Distribution],
        task: Task,
        runtime: Runtime,
        seed: int,
        announce: Announce,
    ) -> None:
        super().__init__(task, runtime, seed, announce)
        self.distributions, self._instance = distributions, instance_of(task)
        self._reference = _WithWeights(task, runtime.device)

    def count_in(self, other: "SuiteOracle") -> None:
        """An average of inputs in [0, 1) hardly varies, and yet the problem is no constant one."""
        self._extents[-1 - other._seed] = other._extents[0]

    def _draw(self, distribution: Distribution, seed: int) -> Tensors:
        if self.distributions[0] is OWN:
            distribution = OWN
        try:
            inputs = self._instance.draw(seed, distribution)
            # Indices that were worked out from other draws could point anywhere.
            kept = [
                n for n, t in inputs.items() if not t.is_floating_point() or n in self.task.exact
            ]
            if distribution is not OWN and kept:
                own = self._instance.draw(seed)
                inputs |= {name: own[name] for name in kept}
        except (UsageError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            if distribution is not OWN:  # Such as a Cholesky factor of what is no longer positive.
                return self._draw(OWN, seed)
            raise UsageError(f"The suite's generator failed. {describe_error(error)}") from None
        return inputs

    def _attempt(self, distribution: Distribution, seed: int) -> TestVector:
        vector = super()._attempt(distribution, seed)
        if self.truth.in_pieces and any(type_.dtype.is_float for type_ in self.task.drawn):
            vector.refinements = [self._shake_in_pieces]
        vector.is_another_answer = partial(self._is_another_answer, vector.inputs, vector.expected)
        if self._instance.is_random:
            return ChanceTrial(**vars(vector), redraw=partial(self._redraw, vector.inputs, seed))
        return vector

    def _is_another_answer(
        self, inputs: Tensors, expected: list[Expected], got: list[torch.Tensor]
    ) -> bool:
        self._announce(Step("running the suite's own check"))
        want = [each.truth.to(result.dtype) for each, result in zip(expected, got, strict=True)]
        with suppress(Exception):  # Then the lab's own rule decides.
            return self._instance.is_another_answer(inputs, got, want)
        return False

    def _redraw(self, inputs: Tensors, seed: int, turn: int) -> list[torch.Tensor]:
        self._announce(Step("running the reference"))
        return self._reference(inputs, derived_seed(seed, "redraw", turn))

    def _shake_in_pieces(self, vector: TestVector) -> None:
        """A suite's sizes cannot be made smaller, so the large ones need the perturbation too."""
        expected = [each for each in vector.expected if isinstance(each, ExpectedInPieces)]
        size = min(each.relative for each in expected) / 2
        with suppress(
            Exception
        ):  # There is no room, or the perturbation broke what the inputs promise.
            for perturbation in (
                Perturbation(size, turn) for turn in range(_PERTURBATIONS_IN_PIECES)
            ):
                self._announce(Step("running the reference"))
                inputs = {
                    name: tensor
                    if name in self.task.exact
                    else _perturbed(tensor, perturbation, name)
                    for name, tensor in vector.inputs.items()
                }
                results = self._reference(inputs, vector.seed, None, perturbation)
                for each, result in zip(expected, results, strict=True):
                    each.add_perturbed(result)
                del inputs, results, result
