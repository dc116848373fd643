"""What an example's values show of an input: its range, and the structure of indices.

A statement that is too narrow costs some coverage, and one that is too wide a false alarm.
"""

import math
from collections.abc import Mapping, Sequence

import torch

_FEWEST_SORTED = 5
_CHANCE = 0.01


def of_a_weight(weight: torch.Tensor) -> str:
    """Weights are drawn at their own scale. Constant ones, which would hide a fault, vary too."""
    if not weight.is_floating_point() or not weight.numel():
        return ""
    values = weight.detach().double()
    mean, spread = values.mean().item(), 2 * values.std(correction=0).item()
    spread = max(spread, abs(mean) / 2) or 0.5
    return f" in {mean - spread:.2g}..{mean + spread:.2g}" if math.isfinite(spread) else ""


def of_a_buffer(
    buffer: torch.Tensor, later: Sequence[torch.Tensor], sizes: Mapping[str, int]
) -> str:
    """It keeps its sign, as a variance must, or its range, as a position must.

    `later` has its values after some calls in a row, where the axes had these `sizes`.
    """
    if not buffer.is_floating_point():
        return _of_a_counter(buffer, later, sizes)
    if later and not buffer.float().isfinite().any():  # As a running maximum starts.
        buffer = later[0]
    if not buffer.any():
        return " in 0..0.5"
    return of_floats(buffer) or of_a_weight(buffer)


def _of_a_counter(
    buffer: torch.Tensor, later: Sequence[torch.Tensor], sizes: Mapping[str, int]
) -> str:
    """Its range takes in the later values, at those sizes where they cannot index too far."""
    stated = of_integers(buffer, {}, is_written_to=False)
    if not stated or not later:
        return stated
    _, span, *words = stated.split()
    low, end = map(int, span.split(".."))
    values = torch.stack([each.cpu().long() for each in (buffer, *later)])
    lowest, reach = low if "or" in words else int(values.min()), int(values.max()) + 1
    # It may index any axis that is long enough.
    longer = [axis for axis, size in sizes.items() if size >= reach]
    far = f"max({end},min({reach},{','.join(longer)}))" if longer else reach
    # A step may follow a size, as in a cache that gets n rows at a time.
    follows_a_size = sizes and (values.diff(dim=0).abs().max() > 1 or 1 in sizes.values())
    is_no_larger = " and ".join(f"{axis}<={size}" for axis, size in sizes.items())

    def widened(own: int, wide: int | str) -> str:
        return f"({wide} if {is_no_larger} else {own})" if follows_a_size else str(wide)

    first, last = widened(low, lowest) if lowest < low else low, widened(end, far)
    return " ".join(["", "in", f"{first}..{last if reach > end else end}", *words])


def of_floats(tensor: torch.Tensor) -> str:
    values = tensor.float() if tensor.itemsize == 1 else tensor
    values = values[values.isfinite()]
    low, high = (end.item() for end in values.aminmax()) if values.numel() else (0, 0)
    if low < 0 < high or low == high == 0 or (high <= 0 and 0.5 ** values.numel() >= _CHANCE):
        return ""
    near, far = sorted(map(abs, (low, high)))
    near, far = near / 2, 1 if 0.5 < far <= 1 else min(2 * far, torch.finfo(tensor.dtype).max)
    return f" in {near:.2g}..{far:.2g}" if high > 0 else f" in {-far:.2g}..{-near or 0:.2g}"


def split_length(tensor: torch.Tensor, may_omit_start: bool) -> int | None:
    """Where it ends, if it ascends from 0 as `cu_seqlens` does."""
    if tensor.dtype not in (torch.int32, torch.int64) or tensor.ndim != 1 or len(tensor) < 2:
        return None
    starts_well = tensor[0] >= 0 if may_omit_start else tensor[0] == 0
    return int(tensor[-1]) if starts_well and (tensor.diff() >= 0).all() else None


def of_integers(tensor: torch.Tensor, axes: Mapping[int, str], is_written_to: bool) -> str:
    """`axes` names the sizes that vary. `is_written_to` says that the reference scatters."""
    if tensor.dtype == torch.bool or not tensor.numel():
        return ""
    values, sentinel = tensor.long(), ""
    negatives = values[values < 0].unique()
    is_index = tensor.dtype in (torch.int32, torch.int64)
    if is_index and len(negatives) == 1 and values.max() > 1:
        values, sentinel = values[values >= 0], f" or {int(negatives)}"
    low, high = (int(end) for end in values.aminmax())
    if not is_index or low < 0:
        info = torch.iinfo(tensor.dtype)
        return "" if low <= 0.9 * info.min and high >= 0.9 * info.max else f" in {low}..{high + 1}"

    def could_end_at(size: int) -> bool:
        return ((high + 1) / size) ** values.numel() >= _CHANCE

    # It may index any axis that is long enough, so it stays within all of them.
    longer = sorted(size for size in axes if size >= high > 0)
    ends = [axes[size] + "+1" * (size == high) for size in longer]
    reach = max(longer[0], high + 1) if longer and could_end_at(longer[0]) else high + 1
    ends += [] if longer and could_end_at(longer[0]) else [str(high + 1)]
    end = ends[0] if len(ends) == 1 else f"min({','.join(ends)})"
    if low < high and (1 - low / reach) ** values.numel() >= _CHANCE:
        low = min(low, 1)
    rows = tensor.long().reshape(-1, tensor.shape[-1] if tensor.ndim else 1)
    is_sorted = rows.numel() >= _FEWEST_SORTED and rows.shape[1] > 1 and (rows.diff() >= 0).all()

    def is_unique(rows: torch.Tensor) -> bool:
        ordered, length = rows.sort().values, rows.shape[1]
        would_repeat = len(rows) * length * (length - 1) / (2 * reach) > -math.log(_CHANCE)
        repeats = ((ordered.diff() == 0) & (ordered[:, 1:] >= 0)).any()
        return length > 1 and not repeats and (would_repeat or is_written_to)

    words = " unique" * is_unique(rows)
    if len(rows) > 1 and is_unique(rows.view(1, -1)):
        words = " unique overall"
    words += " sorted" * bool(is_sorted and low < high and not sentinel)
    low = min(low, 0) if "unique" in words and low == 1 else low  # It may need every value.
    return f" in {low}..{end}{words}{sentinel}"
