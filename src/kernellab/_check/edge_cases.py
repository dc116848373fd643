"""Inputs that real programs produce and random draws do not: padding, masks, ties and extremes.

Each is an edit of normal inputs. It applies only where the reference gives it one right answer.
`draw` then restores what the signature promises of their order.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial

import torch

from kernellab._check.encodings import as_integers, integer_limits
from kernellab._check.inputs import LARGE, Distribution
from kernellab._check.orders import Parts, draw_splits
from kernellab._check.tensors import Tensors, bits
from kernellab._check.traits import Traits
from kernellab._model.task import Task, TensorType

_MEANS = {"f64": 256.0, "f32": 256.0, "f16": 32.0, "bf16": 16.0}
_HUGE = 2.0**13
_OCTAVES = 12
_MOST_MASKED = 4
_SMALLEST_TILE = 16

_Edit = Callable[[torch.Tensor, TensorType, float, torch.Generator], None]
"""Changes one input in place, at a scale."""


def edge_cases(task: Task) -> list[Distribution]:
    if task.problem.inputs:
        return []
    return [*_of_integers(task), *([] if task.backward else _of_floats(task))]


def _case(
    name: str,
    edits: dict[TensorType, _Edit],
    applies: Callable[[Traits], bool] = lambda _: True,
    scale: float = 1.0,
) -> Iterator[Distribution]:
    def edit(tensors: Tensors, scale: float, generator: torch.Generator) -> None:
        for type_, change in edits.items():
            held = tensors[type_.name]
            values = as_integers(held, type_) if type_.kind == "unsigned" else held
            change(values, type_, scale, generator)
            if values is not held:
                held.copy_(values)

    if edits and all(type_.numel for type_ in edits):
        yield Distribution(name, scale=scale, edit=edit, applies=applies)


def _of_floats(task: Task) -> Iterator[Distribution]:
    floats = [t for t in task.inputs if t.dtype.is_float and t.name not in task.exact]
    most_axes, is_fixed = max((len(t.shape) for t in floats), default=0), task.problem.compare
    main = [t for t in floats if len(t.shape) >= min(most_axes, 2)]  # Not a vector of weights.
    free = [t for t in main if not t.domain and t.type_name in _MEANS]
    may_be_zero = [t for t in main if not t.domain or t.domain[0] <= 0 < t.domain[1]]

    def is_unique(traits: Traits) -> bool:
        return not traits.asserts_a_range and bool(is_fixed or not traits.selects)

    def has_ties(traits: Traits) -> bool:
        """A norm of equal values amplifies rounding, which no fixed tolerance allows for."""
        return is_unique(traits) and (not is_fixed or traits.selects)

    def has_masks(traits: Traits) -> bool:
        compares = (traits.takes_maxima or traits.selects) and not traits.takes_magnitudes
        return is_unique(traits) and (compares or traits.is_pointwise)

    yield from _case("rows and blocks of zeros", dict.fromkeys(may_be_zero, _zero_rows), is_unique)
    yield from _case("nothing but zeros", dict.fromkeys(may_be_zero, _zeros), is_unique)
    yield from _case("rows of equal values", dict.fromkeys(main, _equal_rows), has_ties)
    if free and not is_fixed:  # A fixed tolerance is meant for inputs near 1.
        yield from _far_from_zero(task, free)
    for type_ in free[-_MOST_MASKED:]:
        yield from _case(f"blocks of minus infinity in '{type_.name}'", {type_: _masked}, has_masks)


def _far_from_zero(task: Task, free: list[TensorType]) -> Iterator[Distribution]:
    first, is_product = free[0], task.contracted_length > 1
    mean = _MEANS[first.dtype.name]
    yield from _case("a large mean", {first: _shifted}, lambda t: not t.is_pointwise, mean)
    yield from _case(
        "large values of opposite signs",
        {t: partial(_one_signed, 1 if t is first else -1) for t in free if len(free) > 1},
        lambda traits: traits.takes_maxima or not is_product,
        LARGE,
    )
    yield from _case("huge values", dict.fromkeys(free, _spread), lambda t: t.is_pointwise, _HUGE)
    yield from _case(
        "huge negative values",
        {first: partial(_one_signed, -1)},
        lambda traits: traits.takes_maxima and not is_product,
        _HUGE,
    )


def _of_integers(task: Task) -> Iterator[Distribution]:
    whole = [t for t in task.inputs if not t.dtype.is_float and t.kind in (None, "unsigned")]
    splits = [t for t in whole if t.order.splits]
    masks = [t for t in whole if t.dtype.name == "bool" and not t.domain]
    indices = [t for t in whole if t.domain and t not in splits]
    free = [t for t in whole if t not in (*masks, *indices, *splits)]

    def may_crowd(traits: Traits) -> bool:
        """Long sums need more than a fixed tolerance."""
        return not (task.problem.compare and traits.sums_by_index)

    yield from _case("the ends of the integer types", dict.fromkeys(free, _ends))
    repeatable = [t for t in indices if not t.order.unique]
    yield from _case("repeated indices", dict.fromkeys(repeatable, _repeated))
    crowded = "equal indices" if repeatable else "consecutive indices"
    yield from _case(crowded, dict.fromkeys(indices, _equal), may_crowd)
    yield from _case("skewed indices", dict.fromkeys(indices, _skewed), may_crowd)
    yield from _case("indices at both ends", dict.fromkeys(indices, _ends), may_crowd)
    long = [t for t in repeatable if _range(t)[1] >= _SMALLEST_TILE]
    yield from _case("multiples of a tile's size", dict.fromkeys(long, _round), may_crowd)
    yield from _case("one long part", dict.fromkeys(splits, partial(_split, "skewed")))
    yield from _case("empty parts", dict.fromkeys(splits, partial(_split, "empty")))
    yield from _case("masks that are nearly all false", dict.fromkeys(masks, _nearly_false))
    yield from _case("masks that are nearly all true", dict.fromkeys(masks, _nearly_true))
    marked = [t for t in task.inputs if t.sentinel is not None]
    yield from _case("rows and blocks of the `or` value", dict.fromkeys(marked, _marked_rows))
    yield from _case("nothing but the `or` value", dict.fromkeys(marked, _marked))


def _rows(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(-1, tensor.shape[-1] if tensor.ndim else 1)


def _uniform(tensor: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    return torch.rand(tensor.shape, generator=generator, device=tensor.device)


def _fill_blocks(tensor: torch.Tensor, value: float, whole_rows: bool) -> None:
    """Of four rows: the first three quarters, the last three, the whole or a half, and nothing."""
    rows, stored = _rows(bits(tensor)), bits(torch.tensor(value).to(tensor.dtype)).item()
    kept = -(-rows.shape[1] // 4)
    rows[0::4, :-kept] = stored
    rows[2::4, kept:] = stored
    rows[1::4, : None if whole_rows else rows.shape[1] // 2] = stored


def _zero_rows(tensor: torch.Tensor, *_: object) -> None:
    _fill_blocks(tensor, 0, whole_rows=True)


def _zeros(tensor: torch.Tensor, *_: object) -> None:
    bits(tensor).zero_()


def _masked(tensor: torch.Tensor, *_: object) -> None:
    _fill_blocks(tensor, -math.inf, whole_rows=False)


def _marked_rows(tensor: torch.Tensor, type_: TensorType, *_: object) -> None:
    assert type_.sentinel is not None
    _fill_blocks(tensor, type_.sentinel, whole_rows=not type_.dtype.is_float)


def _marked(tensor: torch.Tensor, type_: TensorType, *_: object) -> None:
    bits(tensor).fill_(bits(torch.tensor(type_.sentinel).to(tensor.dtype)).item())


def _equal_rows(tensor: torch.Tensor, *_: object) -> None:
    rows = _rows(bits(tensor))
    rows[::2] = rows[::2, :1].clone()


def _shifted(tensor: torch.Tensor, _: TensorType, mean: float, __: object) -> None:
    tensor.add_(mean)


def _one_signed(
    sign: int, tensor: torch.Tensor, _: TensorType, scale: float, generator: torch.Generator
) -> None:
    tensor.copy_(_uniform(tensor, generator).mul_(2).add_(3).mul_(sign * scale))


def _spread(tensor: torch.Tensor, _: TensorType, scale: float, generator: torch.Generator) -> None:
    sizes = _uniform(tensor, generator).mul_(-_OCTAVES).exp2_().mul_(2 * scale)
    tensor.copy_(sizes.copysign_(tensor))


def _range(type_: TensorType) -> tuple[int, int]:
    """Both ends belong to it."""
    if type_.domain:
        return math.ceil(type_.domain[0]), math.ceil(type_.domain[1]) - 1
    return (0, -1) if type_.type_name == "u64" else integer_limits(type_)


def _split(
    parts: Parts, tensor: torch.Tensor, type_: TensorType, _: float, generator: torch.Generator
) -> None:
    tensor.copy_(draw_splits(type_, parts, generator))


def _ends(tensor: torch.Tensor, type_: TensorType, _: float, generator: torch.Generator) -> None:
    low, high = _range(type_)
    tensor.fill_(high).masked_fill_(_uniform(tensor, generator) < 0.5, low)
    _rows(tensor)[0, : -(-_rows(tensor).shape[1] // 8)] = low


def _round(tensor: torch.Tensor, type_: TensorType, *_: object) -> None:
    """Each keeps its two highest bits, so that a length ends just where a tile does."""
    values = tensor.long()
    shifts = (values.double().frexp().exponent.long() - 2).clamp_(min=0)
    rounded = values >> shifts << shifts
    tensor.copy_(rounded.where(rounded >= _range(type_)[0], values))


def _repeated(tensor: torch.Tensor, *_: object) -> None:
    flat = tensor.view(-1)
    flat[1::3] = flat[0:-1:3].clone()


def _equal(tensor: torch.Tensor, *_: object) -> None:
    tensor.fill_(tensor.view(-1)[0].item())


def _skewed(tensor: torch.Tensor, type_: TensorType, _: float, generator: torch.Generator) -> None:
    low, high = _range(type_)
    shares = _uniform(tensor, generator).double().pow_(8)
    tensor.copy_(shares.mul_(high - low + 1).floor_().add_(low).clamp_(low, high))


def _nearly_false(tensor: torch.Tensor, _: TensorType, __: float, draws: torch.Generator) -> None:
    rows = _rows(tensor.copy_(_uniform(tensor, draws) < 0.02))
    rows[0::4], rows[1::4] = False, False
    rows[1::4, -1] = True


def _nearly_true(tensor: torch.Tensor, _: TensorType, __: float, draws: torch.Generator) -> None:
    rows = _rows(tensor.copy_(_uniform(tensor, draws) < 0.98))
    rows[0::4], rows[1::4] = True, True
    rows[1::4, -1] = False
