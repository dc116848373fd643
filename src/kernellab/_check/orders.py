"""Keeps what `unique`, `sorted` and `splits` promise, whatever was drawn or edited before."""

from typing import Literal

import torch

from kernellab._check.encodings import as_integers
from kernellab._model.task import TensorType

Parts = Literal["ragged", "even", "skewed", "empty"]
_LAST = 2**63 - 1


def keep_order(tensor: torch.Tensor, type_: TensorType) -> None:
    """In place, with the least change. The `or` value may repeat, and is sorted last."""
    order, is_float = type_.order, type_.dtype.is_float
    if not order or not tensor.numel():
        return
    values = tensor.double() if is_float else as_integers(tensor, type_)
    stored = torch.tensor(type_.sentinel or 0, dtype=values.dtype)
    sentinel = (stored.to(tensor.dtype).double() if is_float else stored).item()
    marked = (values == sentinel) & (type_.sentinel is not None)
    values = values.masked_fill(marked, torch.inf if is_float else _LAST)
    if order.unique:
        length = tensor.numel() if order.unique == "overall" else tensor.size(-1)
        values = _distinct(values.view(-1, length), type_.whole_domain[-1]).view(tensor.shape)
    if order.sorted:
        flip = -_LAST - 1 if type_.type_name == "u64" and not type_.domain else 0
        values, places = (values ^ flip if flip else values).sort(-1)
        values, marked = values ^ flip if flip else values, marked.gather(-1, places)
    tensor.copy_(values.masked_fill_(marked, sentinel))


def _distinct(rows: torch.Tensor, greatest: int) -> torch.Tensor:
    """Repeats move up to the next free values, or down where the domain ends."""
    ascending, places = rows.sort(dim=-1, stable=True)
    is_value, ranks = ascending != _LAST, torch.arange(rows.size(-1), device=rows.device)
    gaps = (ascending - ranks).cummax(-1).values
    gaps = gaps.minimum(greatest + 1 - is_value.sum(-1, keepdim=True))
    return rows.scatter(-1, places, (gaps + ranks).where(is_value, _LAST))


def draw_splits(type_: TensorType, parts: Parts, generator: torch.Generator) -> torch.Tensor:
    """In int64. Only with "empty" does a part have nothing, unless there are too many parts."""
    total, count, device = type_.whole_domain[-1], type_.part_count, generator.device
    if count < 1:
        return torch.zeros(type_.shape, dtype=torch.int64, device=device)
    weights = torch.empty((*type_.shape[:-1], count), dtype=torch.float64, device=device)
    weights.exponential_(generator=generator).add_(1e-3)
    if parts == "even":
        weights.fill_(1)
    elif parts == "skewed":
        weights = weights.where(weights < weights.amax(-1, keepdim=True), 1e6 * count)
    elif parts == "empty" and count > 1:  # The first, the last, and two in a row.
        is_empty = torch.arange(count, device=device) % 4 % 3 == 0
        is_empty[-1] = count > 2
        weights.masked_fill_(is_empty, 0)
    least = int(parts != "empty" and total >= count)
    sums = weights.cumsum(-1)
    ends = (sums / sums[..., -1:] * (total - least * count)).round().long()
    ends = ends.cummax(-1).values.clamp_max(total - least * count)  # A GPU's scan may round back.
    ends += least * torch.arange(1, count + 1, device=device)
    ends[..., -1] = total
    return ends if type_.order.omits_start else torch.nn.functional.pad(ends, (1, 0))
