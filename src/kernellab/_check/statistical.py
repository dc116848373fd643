"""Results that are random by design, as after dropout: another stream of numbers is right too."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch

from kernellab._check.failures import Refused, Wrong
from kernellab._check.roundings import relative_error
from kernellab._check.vectors import TestVector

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


@dataclass(eq=False, kw_only=True)
class ChanceTrial(TestVector):
    """`redraw` gives the reference's results on these inputs under another seed."""

    redraw: Callable[[int], list[torch.Tensor]]

    def judge(self, results: list[torch.Tensor]) -> None:
        try:
            super().judge(results)
        except Wrong:
            for index, got in enumerate(results):
                if self.expected[index].off(got) is None:
                    continue
                average, drawn = self._draws[index]
                if not drawn.std(0).any():  # This result is not a random one.
                    raise
                self._require_like(index, got, average, drawn)

    def _require_like(
        self, index: int, got: torch.Tensor, average: torch.Tensor, drawn: torch.Tensor
    ) -> None:
        type_ = self.task.judged[index]
        if not type_.dtype.is_float or type_.numel < _FEWEST_ELEMENTS:
            raise Refused(
                f"'{type_.name}' is random, and it draws other numbers than the reference. Then "
                f"only a floating-point result of {_FEWEST_ELEMENTS} elements or more is judged.",
                "other",
            )
        relative = relative_error(self.task, type_, self.task.precision)
        slack = _DEVIATIONS * drawn.std(0) + 2 * relative * average.square().mean().sqrt()
        found, usual = _statistics(got, average), drawn.mean(0)
        for name, mine, theirs, most in zip(_STATISTICS, found, usual, slack, strict=True):
            if not abs(mine - theirs) <= most:
                raise self.wrong(
                    f"the reference is random, and '{type_.name}' is neither its result for the "
                    f"same seed nor like those for {2 * _DRAWS} others.\n"
                    f"Its {name} is {mine:.3g}, where theirs is {theirs:.3g} ± {most:.2g}."
                )

    @cached_property
    def _draws(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """For each result its average, and the statistics of draws that had no part in that."""
        averages = [torch.zeros_like(e.truth, dtype=torch.float32) for e in self.expected]
        for turn in range(_DRAWS):
            for average, result in zip(averages, self.redraw(turn), strict=True):
                average.add_(result.float(), alpha=1 / _DRAWS)
        rows = [list(map(_statistics, self.redraw(_DRAWS + n), averages)) for n in range(_DRAWS)]
        return list(zip(averages, map(torch.stack, zip(*rows, strict=True)), strict=True))
