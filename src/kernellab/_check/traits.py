"""What a reference does, seen from the operations that it asks of torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from kernellab._check.encodings import is_real
from kernellab._libraries.torch import COPIES, dispatch_mode

_MAXIMA = ("softmax", "logsumexp", "logaddexp", "logcumsumexp", "attention", "amax", "maximum")
_SELECTIONS = {"argmax", "argmin", "topk", "sort", "argsort", "median", "kthvalue", "mode"}
_OVERWRITES = {"index_put", "scatter", "index_copy", "put"}
_SUMS_BY_INDEX = {"index_add", "scatter_add", "scatter_reduce", "index_reduce", "bincount"}
_ASSERT_A_RANGE = {"binary_cross_entropy", "multinomial", "bernoulli"}
_KEEP_PLACES = {*(copy.name.strip("_") for copy in COPIES), "clone", "copy", "scalar_tensor"}
_ACTIVATIONS = ("gelu", "silu", "elu", "mish", "softplus", "log_sigmoid", "hard", "leaky")


class Undefined(Exception):
    """It has no one answer: NaN or infinity becomes an integer, or one place is written twice."""


@dataclass
class Traits:
    """
    Attributes:
        is_pointwise: Each result comes from the inputs' elements at its own place.
        takes_maxima: As a softmax does, so minus infinity is a mask.
        takes_magnitudes: Then it is no mask, but the largest value.
        selects: It picks places by their values, so ties have several right answers.
        overwrites_by_index: Equal indices may have several right answers.
        groups_by_ends: It multiplies groups of rows, and takes where each group ends.
        asserts_a_range: On a GPU, a value outside it would end the process.
    """

    is_pointwise: bool = False
    takes_maxima: bool = False
    takes_magnitudes: bool = False
    selects: bool = False
    overwrites_by_index: bool = False
    sums_by_index: bool = False
    groups_by_ends: bool = False
    asserts_a_range: bool = False
    casts_to_integers: bool = False


class _Watch(dispatch_mode()):  # type: ignore[misc]
    def __init__(self, is_strict: bool) -> None:
        super().__init__()
        self.traits, self.kinds, self._is_strict = Traits(), set[bool](), is_strict

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        made, traits = func(*args, **(kwargs or {})), self.traits
        name, first = func.overloadpacket.__name__.strip("_"), next(iter(args), None)
        is_extreme = name in ("max", "min")
        accumulates = name == "index_put" and len(args) > 3 and args[3]
        traits.takes_maxima |= is_extreme or any(word in name for word in _MAXIMA)
        traits.takes_magnitudes |= name in ("abs", "frexp")
        traits.selects |= name in _SELECTIONS or (is_extreme and isinstance(made, tuple))
        if name in _OVERWRITES and not accumulates:
            traits.overwrites_by_index = True
            if self._is_strict and _writes_twice(name, *args):
                raise Undefined
        traits.sums_by_index |= name in _SUMS_BY_INDEX or bool(accumulates)
        traits.groups_by_ends |= "grouped_mm" in name
        traits.asserts_a_range |= name in _ASSERT_A_RANGE
        if name in _KEEP_PLACES or func.is_view or name.endswith("_like"):
            source = args[1] if name == "copy" else first
            if _is_float(source) and torch.is_tensor(made) and not _is_float(made):
                traits.casts_to_integers = True
                if self._is_strict and not torch.as_tensor(source).float().isfinite().all():
                    raise Undefined
        else:
            self.kinds.add(torch.Tag.pointwise in func.tags or name.startswith(_ACTIVATIONS))
        return made


def _writes_twice(name: str, target: torch.Tensor, *args: Any) -> bool:
    """With values that may differ."""
    place, source = (args[0], args[1]) if name in ("index_put", "put") else (args[1], args[2])
    if not torch.is_tensor(source) or source.numel() <= 1:
        return False
    if name in ("put", "index_copy"):
        return bool(place.unique().numel() < place.numel())
    counts = torch.zeros_like(target, dtype=torch.int32)
    if name == "scatter":
        counts.scatter_add_(args[0], place, torch.ones_like(place, dtype=torch.int32))
    else:
        torch.ops.aten.index_put_(counts, place, counts.new_ones(()), True)
    return bool((counts > 1).any())


def _is_float(value: object) -> bool:
    return isinstance(value, torch.Tensor) and is_real(value.dtype)


def traits_of(call: Callable[[], object], is_strict: bool = False) -> Traits:
    """With `is_strict`, raises Undefined where that happens, before the result is used."""
    with _Watch(is_strict) as watch:
        call()
    traits: Traits = watch.traits
    traits.is_pointwise = watch.kinds == {True}
    return traits
