"""Results that are random by design, as after dropout: another stream of numbers is right too."""

from weakref import WeakKeyDictionary

import torch

from kernellab._check.failures import Refused, Wrong
from kernellab._check.roundings import relative_error
from kernellab._check.vectors import Comparator, Results, TestVector

_DRAWS = 24
_DEVIATIONS = 8.0
_FEWEST_ELEMENTS = 256
_STATISTICS = ("spread", "scale", "mean", "mean distance from the average result")


def _statistics(result: torch.Tensor, average: torch.Tensor) -> torch.Tensor:
    """All in the unit of the values."""
    off = result.float() - average
    size = average.square().mean().sqrt().clamp_min(torch.finfo(torch.float32).tiny)
    return torch.stack(
        [off.square().mean().sqrt(), (off * average).mean() / size, off.mean(), off.abs().mean()]
    )


def unless_right_by(same_numbers: Comparator) -> Comparator:
    """`same_numbers` judges a kernel that draws the reference's own random numbers."""
    draws: WeakKeyDictionary[TestVector, list[tuple[torch.Tensor, torch.Tensor]]]
    draws = WeakKeyDictionary()

    def compare(vector: TestVector, results: Results) -> None:
        try:
            same_numbers(vector, results)
        except Wrong:
            for index, got in enumerate(results):
                if vector.expected[index].off(got) is None:
                    continue
                draws[vector] = draws.get(vector) or _draws(vector)
                average, drawn = draws[vector][index]
                if not drawn.std(0).any():  # This result is not a random one.
                    raise
                _require_like(vector, index, got, average, drawn)

    return compare


def _require_like(
    vector: TestVector, index: int, got: torch.Tensor, average: torch.Tensor, drawn: torch.Tensor
) -> None:
    type_ = vector.task.judged[index]
    if not type_.dtype.is_float or type_.numel < _FEWEST_ELEMENTS:
        raise Refused(
            f"'{type_.name}' is random, and it draws other numbers than the reference. Then "
            f"only a floating-point result of {_FEWEST_ELEMENTS} elements or more is judged.",
            "other",
        )
    relative = relative_error(vector.task, type_, vector.task.precision)
    slack = _DEVIATIONS * drawn.std(0) + 2 * relative * average.square().mean().sqrt()
    found, usual = _statistics(got, average), drawn.mean(0)
    for name, mine, theirs, most in zip(_STATISTICS, found, usual, slack, strict=True):
        if not abs(mine - theirs) <= most:
            raise vector.wrong(
                f"the reference is random, and '{type_.name}' is neither its result for the "
                f"same seed nor like those for {2 * _DRAWS} others.\n"
                f"Its {name} is {mine:.3g}, where theirs is {theirs:.3g} ± {most:.2g}."
            )


def _draws(vector: TestVector) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """For each result its average, and the statistics of draws that had no part in that."""
    assert vector.rerun
    averages = [torch.zeros_like(e.truth, dtype=torch.float32) for e in vector.expected]
    for turn in range(_DRAWS):
        for average, result in zip(averages, vector.rerun(turn), strict=True):
            average.add_(result.float(), alpha=1 / _DRAWS)
    rows = [list(map(_statistics, vector.rerun(_DRAWS + n), averages)) for n in range(_DRAWS)]
    return list(zip(averages, map(torch.stack, zip(*rows, strict=True)), strict=True))
