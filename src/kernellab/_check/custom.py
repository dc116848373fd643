"""A problem's own `compare`: calling it, and making sure that it can say no."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from kernellab._check.convention import values_of
from kernellab._check.encodings import as_stated
from kernellab._check.tensors import bits
from kernellab._check.vectors import Results, TestVector
from kernellab._files.tracebacks import describe_error
from kernellab._model.dtypes import Encoding
from kernellab._model.errors import UsageError

_FEWEST_CORRUPTED = 16
_ANSWERS = "It must return a bool, a message, or None after an assert"


def compare(vector: TestVector, results: Results) -> None:
    if (objection := Custom.of(vector).objection(results)) is not None:
        raise vector.wrong(f"the problem's `compare` refuses the result. {objection}".strip())


@dataclass(frozen=True)
class Custom:
    """`values` are what its further parameters may take by name."""

    compare: Callable[..., Any]
    wanted: list[torch.Tensor]
    values: dict[str, Any]
    encodings: list[Encoding | None]

    @classmethod
    def of(cls, vector: TestVector) -> "Custom":
        task, wanted = vector.task, [expected.truth for expected in vector.expected]
        assert task.problem.compare
        encodings = [type_.encoding for type_ in task.judged]
        return cls(task.problem.compare, wanted, values_of(task, vector.inputs), encodings)

    def objection(self, results: list[torch.Tensor]) -> str | None:
        """None if it accepts them. No error is `> 1e-3` than a NaN, so a stray one is corrupted."""
        if (objection := self._ask(results)) is not None:
            return objection
        pairs = list(zip(results, self.wanted, strict=True))
        strays = [got.isnan() & ~want.isnan() for got, want in pairs]
        if not any(stray.any() for stray in strays):
            return None
        shown = [
            bits(_corrupted(want)).where(stray, bits(got)).view(got.dtype)
            for (got, want), stray in zip(pairs, strays, strict=True)
        ]
        return None if self._ask(shown) is None else "It holds NaN where the reference has none."

    def require_strict(self, is_named: bool) -> None:
        """A few corrupted elements may be right by a rule that ignores sign or scale."""
        if sum(want.numel() for want in self.wanted) < (1 if is_named else _FEWEST_CORRUPTED):
            return
        try:
            is_accepted = self._ask(list(map(_corrupted, self.wanted))) is None
        except _Failed:  # Such as for an index that is out of range.
            return
        if is_accepted:
            raise UsageError(
                "The problem's `compare` accepts a result that the lab has corrupted in every "
                f"element, so it proves nothing. {_ANSWERS}: is a `return` missing?"
            )

    def _ask(self, results: list[torch.Tensor]) -> str | None:
        sides = (tuple(map(as_stated, side, self.encodings)) for side in (results, self.wanted))
        got, want = (side[0] if len(side) == 1 else side for side in sides)
        try:
            answer = self.compare(got, want, **self._further())
        except AssertionError as error:
            return str(error)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            raise _Failed(f"The problem's `compare` failed. {describe_error(error)}") from None
        if isinstance(answer, str | None):
            return answer or None
        kind = getattr(answer, "dtype", type(answer))
        if kind not in (bool, torch.bool) and not (isinstance(kind, np.dtype) and kind.kind == "b"):
            raise UsageError(
                f"The problem's `compare` returns {getattr(kind, '__name__', kind)}. {_ANSWERS}. "
                "For an error, write: return error < 1e-3."
            )
        return None if torch.as_tensor(answer).all() else ""

    def _further(self) -> dict[str, Any]:
        try:
            parameters = list(inspect.signature(self.compare).parameters.values())[2:]
        except (TypeError, ValueError):
            return {}
        if any(p.kind == p.VAR_KEYWORD for p in parameters):
            return self.values
        return {p.name: self.values[p.name] for p in parameters if p.name in self.values}


class _Failed(UsageError):
    pass


def _corrupted(want: torch.Tensor) -> torch.Tensor:
    """Finite, and off in every element, in order and in direction."""
    if want.dtype == torch.bool:
        return ~want
    generator = torch.Generator(want.device).manual_seed(0)
    noise = torch.rand(want.shape, generator=generator, device=want.device)
    if not want.is_floating_point():
        return want ^ noise.mul_(63).add_(64).to(want.dtype)
    values, largest = want.float().nan_to_num(0, 0, 0), min(torch.finfo(want.dtype).max, 1e30)
    size = 1000 + 4 * (values.abs().max() if values.numel() else 0)
    corrupted = noise.add_(0.1).mul_(size).where(values < 0, -noise)
    return corrupted.clamp_(-largest, largest).to(want.dtype)
