"""What one result should be, and how far each element may lie from that.

docs/checking.md states the rule and the reason for each term.
"""

import math
from functools import cached_property, partial
from typing import Protocol

import torch

from kernellab._check.encodings import as_integers
from kernellab._check.tensors import pieces, same_bits, torch_dtype
from kernellab._model.task import TensorType

FEW_ELEMENTS = 256
OWN_SIZE = 1.5
NEIGHBOURS = 2.5
_UNPERTURBED_NEIGHBOURS = 3.0
_JUMP = 1.5
_OWN_NEIGHBOURS = 4.0
_OWN_OUTLIER = 64.0
_FEWEST_FOR_A_BIAS = 32


class Expected(Protocol):
    truth: torch.Tensor

    def off(self, got: torch.Tensor) -> torch.Tensor | None:
        """A mask of the elements that are not allowed, or None if all are."""

    def extent(self) -> tuple[float, float, float] | None:
        """The least and greatest value and a typical tolerance; None if nothing can be judged."""


def _neighbourhood(values: torch.Tensor) -> torch.Tensor:
    """The mean of each row, or of the whole if that is more."""
    return values.mean(-1, keepdim=True).clamp_min(values.mean()) if values.ndim else values


def _finite(values: torch.Tensor) -> torch.Tensor:
    return values.nan_to_num_(0.0, 0.0, 0.0)


def _same(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return (a == b) | (a.isnan() & b.isnan())


def _distance(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    working = torch.float64 if a.itemsize == 8 else torch.float32
    return (a.to(working) - b.to(working)).abs_()


def _underflow(dtype: torch.dtype) -> float:
    """GPUs flush subnormal f32 and bf16 to zero, and keep those of the other types."""
    info = torch.finfo(dtype)
    return float(info.tiny if info.tiny < 1e-30 else info.tiny * info.eps)


class ExpectedFloats:
    def __init__(
        self, type_: TensorType, relative: float, truth: torch.Tensor, own: torch.Tensor | None
    ) -> None:
        self.type, self.relative, self.truth = type_, relative, truth.double()
        self._dtype = torch_dtype(type_.dtype)
        self._largest = float(torch.finfo(self._dtype).max)
        self.own = self.truth.to(self._dtype) if own is None else own
        self._in_range = self.truth.abs() <= self._largest
        self._moved: torch.Tensor | None = None
        self._moved_nearby: torch.Tensor | float = 0.0
        self._perturbations = 0
        self._floor = self.truth.new_zeros(())
        self.own_factor, self.moved_bias = 1.0, 0.0
        self.judges_only_finite = self.tracks_bias = False

    def bias(self, got: torch.Tensor) -> tuple[float, float]:
        """By what share the values are too large on average, and the standard error of that.

        The latter is infinite where a few elements outweigh the rest.
        """
        truth = self.truth.where(self._in_range & ~self._unjudged, 0.0)
        products, squares = _finite(got.double() - truth).mul_(truth), truth.mul_(truth)
        total = squares.sum()
        share = products.sum() / total
        products -= squares * share
        # A new process takes 0.1 s to load the GPU's kernels for `square` and `norm`.
        sums = [total, share, squares.mul_(squares).sum(), products.mul_(products).sum()]
        weight, bias, fourths, residue = torch.stack(sums).tolist()
        if not weight > math.sqrt(_FEWEST_FOR_A_BIAS * fourths):
            return 0.0, torch.inf
        return bias, math.sqrt(residue) / weight

    def movement(self, perturbed: torch.Tensor) -> torch.Tensor:
        return _finite((perturbed.double() - self.truth).abs_()).mul_(self._in_range)

    def add_perturbed(self, perturbed: torch.Tensor) -> None:
        moved = self.movement(perturbed)
        self._moved_nearby = self._moved_nearby + _neighbourhood(moved)
        self._moved = moved if self._moved is None else self._moved.maximum(moved)
        self._perturbations += 1
        if self.tracks_bias:
            self.moved_bias = max(self.moved_bias, abs(self.bias(perturbed)[0]))
        self.__dict__.pop("tolerance", None)

    def add_floor(self, least: torch.Tensor | float) -> None:
        self._floor = self._floor.maximum(torch.as_tensor(least).to(self._floor))
        self.__dict__.pop("tolerance", None)

    @cached_property
    def tolerance(self) -> torch.Tensor:
        size = self.truth.abs().where(self._in_range, 0.0)
        last_rounding = self.type.dtype.rounding if self._dtype.itemsize == 1 else 0.0
        tolerance = size * (OWN_SIZE * self.relative + last_rounding)
        tolerance += self._floor + _underflow(self._dtype)
        if self._moved is None:
            tolerance += _UNPERTURBED_NEIGHBOURS * self.relative * _neighbourhood(size)
        else:
            tolerance += self._moved
            tolerance += self._moved_nearby * (NEIGHBOURS / self._perturbations)
        del size
        if self._dtype.itemsize == 1:  # The last rounding would drown the reference's own error.
            return tolerance

        # The reference's own error, beyond that of storing the result.
        error = _finite((self.own.double() - self.truth.to(self._dtype)).abs_())
        ratios = error / tolerance
        worst, mean = torch.stack([ratios.max(), ratios.mean()]).tolist()
        self.own_factor = max(1.0, min(2 * worst, _OWN_OUTLIER * mean))
        tolerance *= self.own_factor
        return tolerance.maximum(2 * error + _OWN_NEIGHBOURS * _neighbourhood(error))

    @cached_property
    def _unjudged(self) -> torch.Tensor:
        """Where the reference itself breaks down in the result's type."""
        finite = self.own.double().isfinite()
        if self.judges_only_finite:
            return ~(self._in_range & finite)
        return (self._in_range & ~finite) | (self.truth.isnan() & finite)

    def off(self, got: torch.Tensor) -> torch.Tensor | None:
        got = got.double()
        allowed = (got - self.truth).abs_() <= self.tolerance
        if allowed.all():
            return None
        allowed |= self._unjudged | _same(got, self.truth) | _same(got, self.own.double())
        overflows = self.truth.abs() + self.tolerance > self._largest
        # The fp8 conversions of GPUs saturate; those of torch may not.
        beyond = got.abs() >= self._largest if self._dtype.itemsize == 1 else got.isinf()
        allowed |= overflows & beyond & (got.sign() == self.truth.sign())
        return None if allowed.all() else ~allowed

    def extent(self) -> tuple[float, float, float] | None:
        judged = self._in_range & ~self._unjudged
        if not judged.any():
            return None
        low = self.truth.where(judged, torch.inf).min()
        high = self.truth.where(judged, -torch.inf).max()
        return low.item(), high.item(), self.tolerance.mean().item()


class ExpectedIntegers:
    """Exact, but for elements that a slight change of the floating-point inputs would change.

    `longest_axis` is that of the inputs. If the results could be indices along it, one that jumps
    is part of a tie, whose other members no number of perturbations would all bring up.
    """

    def __init__(
        self,
        relative: float,
        truth: torch.Tensor,
        own: torch.Tensor,
        longest_axis: int,
        type_: TensorType | None = None,
    ) -> None:
        self.relative, self.truth = relative, truth
        self._own, self._longest_axis = own, longest_axis
        self._integers = partial(as_integers, type_=type_)
        self._moved: torch.Tensor | None = None

    def add_perturbed(self, perturbed: torch.Tensor) -> None:
        moved = (self._integers(perturbed) - self._integers(self.truth)).abs_()
        self._moved = moved if self._moved is None else self._moved.maximum(moved)

    def off(self, got: torch.Tensor) -> torch.Tensor | None:
        if same_bits(got, self._own):
            return None
        # An unwritten boolean holds a byte that is neither 0 nor 1.
        values, truth = self._integers(got), self._integers(self.truth)
        allowed = (values == truth) | (values == self._integers(self._own))
        if self._moved is not None:
            near = (values - truth).abs_() <= _JUMP * self._moved
            allowed |= near & (self._moved > 0)
            if got.itemsize >= 4 and self._could_index(self.truth).all():
                allowed |= (self._moved > 1) & self._could_index(values)
        return None if allowed.all() else ~allowed

    def _could_index(self, values: torch.Tensor) -> torch.Tensor:
        return (values >= 0) & (values < self._longest_axis)

    def extent(self) -> tuple[float, float, float] | None:
        return (self.truth.min().item(), self.truth.max().item(), 0) if self.truth.numel() else None


class ExpectedInPieces:
    """For results too large to widen: the reference's own values, compared a piece at a time."""

    def __init__(self, relative: float, own: torch.Tensor) -> None:
        self.relative, self.truth = relative, own.contiguous()
        self._moved: torch.Tensor | None = None

    def add_perturbed(self, perturbed: torch.Tensor) -> None:
        """The movements are kept in bf16, which has the range for them and takes little room."""
        flat, truth = perturbed.reshape(-1), self.truth.view(-1)
        if self._moved is None:
            self._moved = torch.zeros_like(truth, dtype=torch.bfloat16)
        for piece in pieces(len(flat)):
            moved = _finite(_distance(flat[piece], truth[piece])).bfloat16()
            self._moved[piece] = self._moved[piece].maximum(moved)

    def off(self, got: torch.Tensor) -> torch.Tensor | None:
        if same_bits(got, self.truth):
            return None
        mask = None
        flat, truth = got.reshape(-1), self.truth.view(-1)
        for piece in pieces(len(flat)):
            allowed = self._allowed(flat[piece], truth[piece])
            if self._moved is not None:
                allowed |= _distance(flat[piece], truth[piece]) < _JUMP * self._moved[piece]
            if not allowed.all():
                mask = torch.zeros_like(flat, dtype=torch.bool) if mask is None else mask
                mask[piece] = ~allowed
        return None if mask is None else mask.view(got.shape)

    def _allowed(self, got: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
        if not truth.is_floating_point():
            return got == truth
        info = torch.finfo(truth.dtype)
        relative = OWN_SIZE * self.relative + (info.eps if info.bits == 8 else 0)
        floor = _underflow(truth.dtype)
        working = torch.float64 if info.bits == 64 else torch.float32
        got, truth = got.to(working), truth.to(working)
        size = _finite(truth.abs())
        floor += _UNPERTURBED_NEIGHBOURS * self.relative * size.mean().item()
        return ((got - truth).abs_() <= size.mul_(relative).add_(floor)) | _same(got, truth)

    def extent(self) -> tuple[float, float, float] | None:
        flat = self.truth.view(-1)
        sample = flat[:: max(1, len(flat) >> 20) | 1].double()
        sample = sample[sample.isfinite()]
        return (sample.min().item(), sample.max().item(), 0) if sample.numel() else None
