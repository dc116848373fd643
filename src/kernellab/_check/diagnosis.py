"""Says how many elements are off, where they are, and what kind of mistake that suggests."""

import math
from dataclasses import dataclass, replace

import torch

from kernellab._check.buffers import POISONS
from kernellab._check.encodings import as_stated
from kernellab._check.failures import Mismatch, Wrong
from kernellab._check.roundings import narrow_error, relative_error
from kernellab._check.tensors import bits, pattern, pieces
from kernellab._check.tolerance import Expected, ExpectedFloats
from kernellab._model.problem import PRECISIONS
from kernellab._model.run import MAP_LEVELS, ErrorMap
from kernellab._model.task import Task, TensorType

NEVER_WRITTEN = (
    "They still hold the fill pattern, so this call never wrote them, "
    "or made them from memory that nothing wrote."
)
_FILLED = "They have the bits of the fill pattern, as elements that nothing wrote do."
_SAMPLE = 1 << 16
_TILES = (1024, 512, 256, 128, 64, 32, 16, 8, 4)


@dataclass(frozen=True)
class _Hits:
    """The true places of a flat mask. `some` has the first of them, on the CPU."""

    count: int
    last: int
    some: torch.Tensor

    @classmethod
    def of(cls, mask: torch.Tensor) -> "_Hits":
        count, last, some = 0, 0, []
        for piece in pieces(len(mask)):
            found = mask[piece].nonzero()[:, 0]
            if len(found):
                some.append(found[: max(0, _SAMPLE - count)].cpu() + piece.start)
                count, last = count + len(found), int(found[-1]) + piece.start
        return cls(count, last, torch.cat(some))


def diagnose(
    task: Task, index: int, expected: Expected, got: torch.Tensor, off: torch.Tensor, preface: str
) -> Wrong:
    """Of the result at `index` among those judged."""
    type_, hits = task.judged[index], _Hits.of(off.reshape(-1))
    values, wanted = (_take(tensor, hits.some) for tensor in (got, expected.truth))
    of_which = f" of '{type_.name}'" if len(task.judged) > 1 else ""
    place = [int(i) for i in _unravel(hits.some[0], got.shape)]
    part, whole, count = "", off, hits
    if type_.kind == "complex":
        part, whole = (".real", ".imag")[place.pop()], off.any(-1)
        count = _Hits.of(whole.reshape(-1))
    verb = "is" if count.count == 1 else "are"
    summary = (
        f"{preface}{count.count:,} of {whole.numel():,} elements{of_which} {verb} off"
        f"{_where(whole, count)}.\n"
        f"At {place}{part} it gives {_number(values[0], type_)} for {_number(wanted[0], type_)}."
    )
    rows = off.flatten(1).any(1) if off.ndim > 1 else off.reshape(-1)
    kind, mismatch = _kind(values, wanted), Mismatch(index, int(hits.some[0]), summary, rows)
    if any((bits(values) == pattern(poison, values.itemsize)).all() for poison in POISONS):
        kind, mismatch = _FILLED, replace(mismatch, if_computed=kind or "")
    elif not kind:
        mismatch = replace(mismatch, precision=_precision(task, type_, expected, got))
    wrong = Wrong("\n".join(filter(None, [summary, kind])))
    wrong.mismatch = mismatch
    return wrong


def element(tensor: torch.Tensor, flat_index: int) -> torch.Tensor:
    return _take(tensor, torch.tensor([flat_index], device="cpu"))


def _unravel(flat: torch.Tensor, shape: tuple[int, ...]) -> tuple[torch.Tensor, ...]:
    """As `torch.unravel_index`, which takes a second to import sympy."""
    return tuple(flat // math.prod(shape[i + 1 :]) % length for i, length in enumerate(shape))


def _take(tensor: torch.Tensor, flat_indices: torch.Tensor) -> torch.Tensor:
    if not tensor.ndim:
        return tensor.reshape(1).cpu()
    return bits(tensor)[_unravel(flat_indices, tensor.shape)].cpu().view(tensor.dtype)


def _number(value: torch.Tensor, type_: TensorType) -> str:
    if type_.kind == "packed":
        return f"{value.item() % 256**value.itemsize:#0{2 + 2 * value.itemsize}x}"
    value = value if type_.kind == "complex" else as_stated(value, type_.encoding)
    return f"{value.double().item():.8g}" if value.is_floating_point() else str(value.item())


def _where(off: torch.Tensor, hits: _Hits) -> str:
    if hits.count == off.numel():
        return ""
    nouns = {off.ndim - 1: "column", off.ndim - 2: "row"} if off.ndim > 1 else {0: "element"}
    places, tails = [], []
    for axis, length in enumerate(off.shape):
        others = [other for other in range(off.ndim) if other != axis]
        along = _Hits.of(off.any(dim=others)) if others else hits
        if along.count < 0.98 * length and (
            place := _pattern(along, length, nouns.get(axis), axis)
        ):
            places.append(place)
    if not places and off.ndim > 1:
        for tile in _TILES:
            rows, columns = (length // tile * tile for length in off.shape[-2:])
            if rows and columns and not off[..., :rows, :columns].any():
                tails.append(f"the last, partial tiles of {tile} rows or columns")
    return f", all in {', and in '.join(places or tails[:1])}" if places or tails else ""


def _pattern(hits: _Hits, length: int, noun: str | None, axis: int) -> str | None:
    first = int(hits.some[0])
    noun, of_axis = (noun, "") if noun else ("slice", f" of axis {axis}")
    tile = next((t for t in _TILES if t < length and first == length // t * t), None)
    tail = f": the last, partial tile of {tile} {noun}s" if tile and hits.last == length - 1 else ""
    if hits.count == 1:
        last = ": the last" if first == length - 1 else ""
        return f"{noun} {first}{of_axis}{tail or last}"
    span = hits.last - first + 1
    if hits.count > 0.9 * span and (hits.count == span > 1 or span < 0.75 * length):
        if first >= 2**31 and first - 2**31 < 4096:
            tail = ": beyond what a 32-bit offset reaches"
        return f"{noun}s {first} to {hits.last}{of_axis}{tail}"
    for period in (*range(2, 17), 32, 64, 128, 256, 512, 1024):
        residues = (hits.some % period).unique().tolist()
        is_full = hits.count >= 0.9 * (length // period) * len(residues)
        is_sparse = len(residues) <= 0.75 * period  # Scattered errors meet nearly every residue.
        if is_full and is_sparse and period <= length / 3 and hits.count < 0.9 * length:
            is_range = len(residues) > 2 and residues[-1] - residues[0] < len(residues)
            listed = ", ".join(map(str, residues[:8])) + ("..." if len(residues) > 8 else "")
            which = f"{residues[0]} to {residues[-1]}" if is_range else listed
            return f"{noun}s {which} of every {period}{of_axis}"
    return None


def _kind(values: torch.Tensor, wanted: torch.Tensor) -> str | None:
    is_float = values.is_floating_point()
    values, wanted = values.double(), wanted.double()
    if is_float and values.isnan().all():
        return "They are computed as NaN: look for an overflow, 0/0, or a stray read."
    if is_float and values.isinf().all():
        return "They are infinite: look for an overflow."
    if (wanted.isfinite() & ~values.isfinite()).double().mean() > 0.5:
        return "Most are NaN or infinite: look for an overflow, or 0/0."
    if not wanted.isfinite().any():
        return "The reference has NaN or infinity there."
    if (values == 0).all():
        return "They are zero."
    if not is_float:
        return None
    if values.abs().min() > 1e4 * wanted.abs().max().clamp_min(1):
        return "They are huge: it may add to its output without clearing it."
    ratios = values / wanted
    factor = ratios.median().item()
    if len(values) >= 8 and ((ratios - factor).abs() < abs(factor - 1) / 4).double().mean() > 0.9:
        return f"They are about {factor:.5g} times what they should be."
    return None


def _precision(task: Task, type_: TensorType, expected: Expected, got: torch.Tensor) -> str | None:
    """The finest precision whose tolerance would hold the errors."""
    if not isinstance(expected, ExpectedFloats):
        return None
    excess = ((got.double() - expected.truth).abs() / expected.tolerance).nan_to_num(0).max().item()
    error, name = excess * expected.relative, type_.dtype.name
    if type_.dtype.itemsize <= 2:
        sums_are_narrow = name in PRECISIONS and error <= relative_error(task, type_, name)
        return name if sums_are_narrow else None
    if error <= narrow_error("bf16") and torch.equal(got, got.bfloat16().to(got.dtype)):
        return "bf16"
    has_product = task.contracted_length > 1 and not torch.equal(got, got.half().to(got.dtype))
    levels = {
        "f32": 2.0**-16 if name == "f64" else 0,
        "tf32" if has_product else "f16": narrow_error("f16") * (1 if has_product else 0.5),
        "bf16": narrow_error("bf16"),
    }
    return next((precision for precision, level in levels.items() if error <= level), None)


_SIDE = 32
_STRIP = 128


def error_map(output: str, off: torch.Tensor) -> ErrorMap | None:
    """Cells have sides that are powers of two, so that they line up with a kernel's tiles."""
    if off.numel() < 2:
        return None
    plane = off if off.ndim > 1 else off[None]
    rows, columns = plane.shape[-2:]
    height, width = _cell(rows, _SIDE), _cell(columns, _SIDE if rows > 1 else _STRIP)
    try:
        cells = [_band(band.split(width, -1)) for band in plane.split(height, -2)]
    except torch.OutOfMemoryError:  # The verdict needs no picture.
        return None
    return ErrorMap(output, list(off.shape), (height, width), cells)


def _cell(length: int, most: int) -> int:
    return 1 << ((length - 1) // most).bit_length()


def _band(cells: tuple[torch.Tensor, ...]) -> str:
    counts = torch.stack([cell.count_nonzero() for cell in cells]).tolist()
    return "".join(_level(count, cell.numel()) for count, cell in zip(counts, cells, strict=True))


def _level(count: int, size: int) -> str:
    """Only none and all reach the two ends."""
    return str(count and 1 + (MAP_LEVELS - 1) * count // size)
