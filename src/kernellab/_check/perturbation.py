"""Finds what rounding could do to the results, by running the reference on perturbed inputs."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

from kernellab._check.inputs import NORMAL, Distribution, derived_seed
from kernellab._check.reference import Perturbation, Probe
from kernellab._check.tensors import Tensors, torch_dtype
from kernellab._check.tolerance import FEW_ELEMENTS, NEIGHBOURS, ExpectedFloats, ExpectedIntegers
from kernellab._check.vectors import TestVector
from kernellab._model.dtypes import DTYPES
from kernellab._model.task import Task

_LATER_PERTURBATIONS = (4, 28)
_INNER_TURNS = 3
_POOLED_DRAWS = 16
_CANCELLATION_ROUNDINGS = 16
_SATURATION_ROUNDINGS = 6
_SATURATING_SCALES = (2.0**17, 2.0**20)


@dataclass(frozen=True)
class Perturber:
    task: Task
    wide: torch.dtype | None
    probe: Probe
    draw: Callable[[Distribution, int], Tensors]
    is_pointwise: Callable[[], bool]

    def start(self, vector: TestVector) -> None:
        """Perturbs once, and leaves the rest to the vector's refinements."""
        self._perturbation(vector, range(1))
        first, second = _LATER_PERTURBATIONS
        vector.refinements = [
            partial(self._perturbation, turns=range(1, 1 + first)),
            self._add_inner_roundings,
            self._add_floors,
            partial(self._perturbation, turns=range(1 + first, 1 + first + second)),
        ]
        # A large error of the reference may be a jump, which more perturbations explain.
        floats = [e for e in vector.expected if isinstance(e, ExpectedFloats) and e.extent()]
        if any(e.own_factor > 2 for e in floats):
            vector.refinements.pop(0)(vector)

    def _perturbed(
        self, inputs: Tensors, seed: int, turn: int, size: float
    ) -> list[torch.Tensor] | None:
        """The results for inputs that are each off by about `size` of their value."""
        device = next(iter(inputs.values())).device
        # Turns come in opposite pairs, so that a one-sided response is not missed.
        generator = torch.Generator(device).manual_seed(
            derived_seed(seed, "perturbation", turn // 2)
        )
        perturbed = dict(inputs)
        for type_ in self.task.drawn:
            if type_.dtype.is_float and type_.name not in self.task.exact:
                exact = inputs[type_.name].double()
                noise = torch.empty_like(exact).normal_(generator=generator)
                moved = noise.mul_(size if turn % 2 else -size).add_(1).mul_(exact)
                moved = moved.to(self.wide or torch_dtype(type_.dtype))
                if type_.domain:
                    inside = (moved.double() >= type_.domain[0]) & (
                        moved.double() < type_.domain[1]
                    )
                    moved = moved.double().where(inside, exact).to(moved.dtype)
                perturbed[type_.name] = moved
        return self.probe(perturbed, seed, Perturbation(size, turn))

    def _perturbation(self, vector: TestVector, turns: range) -> None:
        perturbable = {
            index: expected
            for index, expected in enumerate(vector.expected)
            if isinstance(expected, ExpectedFloats | ExpectedIntegers)
            # On exact inputs a tie in a comparison has one answer: > is not >=.
            and not (vector.distribution.kind == "exact" and expected.truth.dtype == torch.bool)
        }
        for relative, turn in itertools.product({e.relative for e in perturbable.values()}, turns):
            if results := self._perturbed(vector.inputs, vector.seed, turn, relative / 2):
                for index, expected in perturbable.items():
                    if expected.relative == relative:
                        expected.add_perturbed(results[index])

    def _add_inner_roundings(self, vector: TestVector) -> None:
        """Leaves the inputs as they are, since moving them parts the equal maxima of a row."""
        for index, expected in enumerate(vector.expected):
            if isinstance(expected, ExpectedIntegers) and expected.truth.dtype != torch.bool:
                for turn in range(_INNER_TURNS):
                    inner = Perturbation(expected.relative / 2, turn)
                    if results := self.probe(vector.inputs, vector.seed, inner):
                        expected.add_perturbed(results[index])

    def _add_floors(self, vector: TestVector) -> None:
        """Takes from other inputs the scale that this vector's results cannot show.

        A result of few elements has no neighbours, and one of small inputs hides that a formula
        such as exp(x) - 1 passes through values near 1.
        """
        for index, expected in enumerate(vector.expected):
            if not isinstance(expected, ExpectedFloats):
                continue
            few = expected.type.numel < FEW_ELEMENTS and self.task.largest_numel < FEW_ELEMENTS**2
            working = min(expected.type.dtype.rounding, DTYPES["f32"].rounding)
            expected.add_floor(_SATURATION_ROUNDINGS * working * self._bound(vector, index))
            weight = 2 * _CANCELLATION_ROUNDINGS * working / expected.relative
            # Values near 1 among small ones or zeros may each err as they would among their like.
            is_sparse = vector.distribution.kind in ("spiky", "edges")
            if is_sparse and expected.type.numel >= self.task.largest_numel:
                weight = max(weight, 0.5 * (self.task.contracted_length == 1))
            weights = [(NORMAL, max(weight, bool(vector.distribution.edit)))]
            for distribution, weight in [*weights, *([(vector.distribution, 1.0)] if few else [])]:
                movements = []
                for turn in range(_POOLED_DRAWS if few else 1):
                    seed = derived_seed(vector.seed, "floor", turn)
                    inputs = self.draw(distribution, seed)
                    still = self._perturbed(inputs, seed, 0, 0.0)
                    perturbed = self._perturbed(inputs, seed, 0, expected.relative / 2)
                    if still and perturbed:
                        other = ExpectedFloats(expected.type, 0.0, still[index], None)
                        movements.append(other.movement(perturbed[index]).mean().item())
                if movements:  # The upper quartile: a mean would follow one freak draw.
                    typical = sorted(movements)[3 * len(movements) // 4]
                    expected.add_floor(NEIGHBOURS * weight * typical)

    def _bound(self, vector: TestVector, index: int) -> torch.Tensor | float:
        """Where a function such as c * tanh(x / c) levels off. A formula may pass through it."""
        free = [t.name for t in self.task.inputs if t.dtype.is_float and not t.domain]

        def sizes_at(scale: float) -> torch.Tensor:
            inputs = vector.inputs | {
                name: _away_from_zero(vector.inputs[name]) * scale for name in free
            }
            results = self._perturbed(inputs, vector.seed, 0, 0.0)
            return results[index].double().abs() if results else torch.tensor(torch.inf)

        if not free or not self.is_pointwise():
            return 0.0
        near, far = (torch.maximum(sizes_at(s), sizes_at(-s)) for s in _SATURATING_SCALES)
        return far.where((far <= 1.1 * near) & near.isfinite(), 0.0)


def _away_from_zero(tensor: torch.Tensor) -> torch.Tensor:
    values = tensor.double()
    return values + values.abs().nan_to_num(0, 0).mean().copysign(values)
