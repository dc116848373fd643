"""The signature of a backend class, learnt from what its `create_inputs` makes at a few sizes."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from kernellab._model.cases import case_text
from kernellab._model.dtypes import dtype_name
from kernellab._model.errors import UsageError
from kernellab._model.formula import Formula
from kernellab._model.signature import RESERVED_NAMES, parse_signature
from kernellab._runtimes.fake_cuda import meta_tensors

AXIS = "size"
_PROBES = (256, 1024, 2304, 4096)  # Squares, and multiples of any likely tile.
_MOST_AXES = len(_PROBES)


@dataclass(frozen=True)
class Protocol:
    """
    Attributes:
        axes: The parameters of `create_inputs`. A single one is called "size".
        inputs: How many of the values of `create_inputs` the reference takes. The rest are filled.
        constants: Those of them that are no tensors, by their places.
        dtype: The default type, if `create_inputs` takes one.
    """

    signature: str
    axes: list[str]
    inputs: int
    fills: bool
    constants: dict[int, Any]
    dtype: str | None

    def with_constants(self, tensors: Sequence[Any], count: int | None = None) -> list[Any]:
        values = list(tensors)
        for place, constant in self.constants.items():
            if count is None or place < count:
                values.insert(place, constant)
        return values


def as_list(made: object) -> list[Any]:
    return list(made) if isinstance(made, list | tuple) else [made]


def protocol_of(create: Any, reference: Any) -> Protocol:
    takes_dtype = "dtype" in inspect.signature(create).parameters
    positional, axes = _required(reference), [n.lower() for n in _required(create) if n != "dtype"]
    axes = axes if len(axes) > 1 else [AXIS]
    if len(axes) > _MOST_AXES:
        raise UsageError(f"its `create_inputs` takes more than {_MOST_AXES} sizes")
    # Each axis takes each size once, and no two have the same at one time.
    probes = [
        {axis: _PROBES[(turn + place) % len(_PROBES)] for place, axis in enumerate(axes)}
        for turn in range(len(_PROBES))
    ]
    with meta_tensors("cuda", "cpu"), torch.device("meta"):
        rows = [as_list(create(*probe.values())) for probe in probes]
        doubles = rows[0]
        if takes_dtype:
            doubles = as_list(create(*probes[0].values(), dtype=torch.float64))
        count = len(positional) or max(len(rows[0]) - 1, 1)
        if not (fills := len(rows[0]) > count):
            rows = [[*row, *as_list(reference(*row))] for row in rows]
            doubles = [*doubles, *as_list(reference(*doubles))]
    names = _names(positional, count, len(rows[0]), axes)
    written: tuple[list[str], list[str]] = ([], [])
    constants, dtype = {}, None
    for place, column in enumerate(zip(*rows, strict=True)):
        first = column[0]
        if not isinstance(first, torch.Tensor):
            if not isinstance(first, bool | int | float | str | None) or len(set(column)) > 1:
                raise UsageError(f"its value {place + 1} is neither a torch tensor nor a constant")
            constants[place] = first
            continue
        is_generic = takes_dtype and doubles[place].dtype == torch.float64
        dtype = dtype or (dtype_name(first.dtype) if is_generic else None)
        type_ = "T" if is_generic else dtype_name(first.dtype)
        shape = _shape(column, probes, is_given=fills or place < count)
        written[place >= count].append(f"{names[place]}:{type_}{shape}")
    signature = " -> ".join(" ".join(part) for part in written)
    if unused := set(axes) - set(parse_signature(signature).axes):
        raise UsageError(f"its tensors do not depend on the {min(unused)}")
    return Protocol(signature, axes, count, fills, constants, dtype)


def _required(function: Any) -> list[str]:
    return [
        p.name
        for p in inspect.signature(function).parameters.values()
        if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]


def _names(positional: list[str], inputs: int, total: int, axes: list[str]) -> list[str]:
    names = positional or [f"x{place}" for place in range(inputs)]
    outputs = ["out"] if total == inputs + 1 else [f"out{i}" for i in range(total - inputs)]
    taken = (*RESERVED_NAMES, *axes, *outputs)
    return [*(f"{name}_" if name in taken else name for name in names), *outputs]


def _shape(tensors: Sequence[torch.Tensor], probes: list[dict[str, int]], is_given: bool) -> str:
    axes = [_fitted(lengths, probes) for lengths in zip(*(t.shape for t in tensors), strict=True)]
    if tensors[0].is_contiguous() or not is_given:
        return f"[{','.join(axes)}]"
    if len(axes) < 2 or not tensors[0].mT.is_contiguous():
        raise UsageError("one of its tensors is neither contiguous nor a transpose")
    return f"[{','.join([*axes[:-2], axes[-1], axes[-2]])}].T"


def _fitted(lengths: Sequence[int], probes: list[dict[str, int]]) -> str:
    """The first formula in one axis that gives every one of the lengths."""
    for axis in probes[0]:
        by_size = {probe[axis]: length for probe, length in zip(probes, lengths, strict=True)}
        size, length = _PROBES[-1], by_size[_PROBES[-1]]
        slope = (length - by_size[_PROBES[0]]) // (size - _PROBES[0])
        candidates = [
            str(length),
            axis,
            f"{slope}*{axis}+{length - slope * size}".removesuffix("+0"),
            f"{axis}//{size // max(length, 1) or 1}",
            f"sqrt({axis})//1",
            f"{length // size**2}*{axis}*{axis}",
        ]
        for text in candidates:
            if list(map(Formula(text), probes)) == list(lengths):
                return text
    raise UsageError(f"an axis is {list(lengths)} at {', '.join(map(case_text, probes))}")
