"""Trials whose inputs come from a suite's generator, and whose reference has weights."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch

from kernellab._check.allowance import Expected, ExpectedInPieces
from kernellab._check.inputs import Family, derived_seed
from kernellab._check.oracle import Oracle
from kernellab._check.reference import Reference, Shake
from kernellab._check.settings import TorchSettings
from kernellab._check.suites.chance import ChanceTrial
from kernellab._check.suites.drawing import OWN
from kernellab._check.suites.problem import posed_of
from kernellab._check.tensors import Tensors, pieces
from kernellab._check.trial import Trial
from kernellab._model.errors import UsageError
from kernellab._model.places import describe_error
from kernellab._model.steps import Announce, Step
from kernellab._model.task import Task
from kernellab._runtimes.protocols import Runtime

_SHAKES_IN_PIECES = 16


def _shaken(tensor: torch.Tensor, shake: Shake, salt: object, bias: float = 0.0) -> torch.Tensor:
    """In its own type, a piece at a time. Turns come in opposite pairs."""
    if not tensor.is_floating_point():
        return tensor
    generator = torch.Generator(tensor.device).manual_seed(derived_seed(salt, shake.turn // 2))
    size = shake.size if shake.turn % 2 else -shake.size
    moved = tensor.clone(memory_format=torch.contiguous_format)
    for part in (moved.view(-1)[piece] for piece in pieces(moved.numel())):
        noise = torch.randn(len(part), generator=generator, device=part.device)
        exact = part if part.itemsize >= 4 else part.float()
        part.copy_(exact.addcmul(exact, noise.add_(bias), value=size))
    return moved


@contextmanager
def _shaking(weights: Sequence[torch.Tensor], shake: Shake | None) -> Iterator[None]:
    """A weight's rounding is the same at every position, so it does not average out. Tensor cores
    may cut bits off instead, which moves all weights the same way."""
    originals = [weight.data for weight in weights]
    try:
        for place, weight in enumerate(weights):
            if shake and shake.size:
                weight.data = _shaken(weight.data, shake, place, bias=1.0)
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
        shake: Shake | None = None,
    ) -> list[Any]:
        with _shaking(posed_of(self._task).weights(), shake):
            return super().__call__(inputs, seed, wide, shake)


class SuiteOracle(Oracle):
    def __init__(
        self, families: list[Family], task: Task, runtime: Runtime, seed: int, announce: Announce
    ) -> None:
        super().__init__(task, runtime, seed, announce)
        self.families, self._posed = families, posed_of(task)
        self._reference = _WithWeights(task, runtime.device)

    def count_in(self, other: "SuiteOracle") -> None:
        """An average of inputs in [0, 1) hardly varies, and yet the problem is no constant one."""
        self._extents[-1 - other._seed] = other._extents[0]

    def _draw(self, family: Family, seed: int) -> Tensors:
        if self.families[0] is OWN:
            family = OWN
        try:
            inputs = self._posed.draw(seed, family)
            # Indices that were worked out from other draws could point anywhere.
            kept = [
                n for n, t in inputs.items() if not t.is_floating_point() or n in self.task.exact
            ]
            if family is not OWN and kept:
                own = self._posed.draw(seed)
                inputs |= {name: own[name] for name in kept}
        except (UsageError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            if family is not OWN:  # Such as a Cholesky factor of what is no longer positive.
                return self._draw(OWN, seed)
            raise UsageError(f"The suite's generator failed. {describe_error(error)}") from None
        return inputs

    def _attempt(self, family: Family, seed: int) -> Trial:
        trial = super()._attempt(family, seed)
        if self.truth.in_pieces and any(type_.dtype.is_float for type_ in self.task.drawn):
            trial.refinements = [self._shake_in_pieces]
        trial.is_another_answer = partial(self._is_another_answer, trial.inputs, trial.expected)
        if self._posed.is_random:
            return ChanceTrial(**vars(trial), redraw=partial(self._redraw, trial.inputs, seed))
        return trial

    def _is_another_answer(
        self, inputs: Tensors, expected: list[Expected], got: list[torch.Tensor]
    ) -> bool:
        self._announce(Step("running the suite's own check"))
        want = [each.truth.to(result.dtype) for each, result in zip(expected, got, strict=True)]
        with suppress(Exception):  # Then the lab's own rule decides.
            return self._posed.is_another_answer(inputs, got, want)
        return False

    def _redraw(self, inputs: Tensors, seed: int, turn: int) -> list[torch.Tensor]:
        self._announce(Step("running the reference"))
        return self._reference(inputs, derived_seed(seed, "redraw", turn))

    def _shake_in_pieces(self, trial: Trial) -> None:
        """A suite's sizes cannot be made smaller, so the large ones need the shake too."""
        expected = [each for each in trial.expected if isinstance(each, ExpectedInPieces)]
        size = min(each.relative for each in expected) / 2
        with suppress(Exception):  # There is no room, or the shake broke what the inputs promise.
            for shake in (Shake(size, turn) for turn in range(_SHAKES_IN_PIECES)):
                self._announce(Step("running the reference"))
                inputs = {
                    name: tensor if name in self.task.exact else _shaken(tensor, shake, name)
                    for name, tensor in trial.inputs.items()
                }
                results = self._reference(inputs, trial.seed, None, shake)
                for each, result in zip(expected, results, strict=True):
                    each.add_shaken(result)
                del inputs, results, result
