"""Which of an example's sizes may vary, and how the results' sizes follow from them.

Equal sizes are one axis. The reference is run with each in turn one longer, which keeps indices
valid. A size stays fixed if that fails, or gives shapes that no simple formula explains. One step
cannot tell a constant or an offset from a division, so those are also tried at twice the length.
"""

import itertools
import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cache, partial

import torch

from kernellab._check.encodings import through_held
from kernellab._check.examples.arguments import Arguments, Outcome, free_name
from kernellab._check.examples.domains import split_length
from kernellab._libraries import torch as internals
from kernellab._model.call_form import Slot
from kernellab._model.formula import Formula

_NAMES = {1: "n", 2: "mn", 3: "mkn", 4: "bmkn"}
_MANY_NAMES = "bhmknpqrst"


@dataclass
class Axes:
    """
    Attributes:
        names: Of the sizes that vary.
        outputs: The formulas for the sizes of each result.
        splits: The length that each such input divides into parts.
    """

    names: dict[int, str] = field(default_factory=dict)
    outputs: list[list[str]] = field(default_factory=list)
    splits: dict[str, int] = field(default_factory=dict)
    flops: str | None = None


def fixed_axes(outcome: Outcome) -> Axes:
    outputs = [list(map(str, output.shape)) for output in outcome.outputs]
    return Axes(outputs=outputs, flops=str(outcome.flops) if outcome.flops else None)


def axes_of(
    arguments: Arguments, outcome: Outcome, known_fixed: Collection[int], has_ends: bool
) -> Axes:
    """Lengths in ascending order look like the ends of parts, so `has_ends` must tell."""
    tensors = arguments.tensors
    sizes = dict.fromkeys(size for tensor in tensors.values() for size in tensor.shape if size > 1)
    ends = {name: split_length(tensor, has_ends) for name, tensor in tensors.items()}
    splits = {name: end for name, end in ends.items() if end and end in sizes}
    # A size that is also passed as a number, or that a weight has, cannot change alone.
    constants = internals.tree_leaves((arguments.form.args, dict(arguments.form.kwargs)))
    fixed = {each for each in (*constants, *arguments.values.values()) if type(each) is int}
    fixed |= {size for each in constants if isinstance(each, Slot) for size in each.expanded or ()}
    fixed |= {size for name in arguments.form.state for size in tensors[name].shape}
    fixed |= set(known_fixed)
    fixed |= {len(tensors[name]) + more for name in splits for more in (0, 0 if has_ends else -1)}
    if any(type(value) is int for value in arguments.values.values()):
        fixed |= set(splits.values())
    probe = cache(partial(_probe, arguments, splits))
    probes = {s: found for s in sizes if s not in fixed and (found := probe(s, s + 1))}
    while True:
        letters = _NAMES.get(len(probes), _MANY_NAMES)
        names = {s: free_name(n, arguments.values) for s, n in zip(probes, letters, strict=False)}
        outputs, unexplained = _formulas(outcome, names, probes)
        if unexplained is None:
            unexplained = _disproved(outputs, names, probe)
        if unexplained is None:
            return Axes(names, outputs, splits, _flops(outcome, names, probes))
        del probes[unexplained]


def _disproved(
    outputs: list[list[str]],
    names: dict[int, str],
    probe: Callable[[int, int], Outcome | None],
) -> int | None:
    """A size at twice whose length the formulas do not hold."""
    plain = set(names.values())
    for size in names if any(text not in plain for texts in outputs for text in texts) else ():
        values = {name: 2 * each + 1 if each == size else each for each, name in names.items()}
        shapes = [tuple(Formula(text)(values) for text in texts) for texts in outputs]
        if (far := probe(size, 2 * size + 1)) and [t.shape for t in far.outputs] != shapes:
            return size
    return None


def _probe(arguments: Arguments, splits: dict[str, int], size: int, grown: int) -> Outcome | None:
    def longer(name: str, tensor: torch.Tensor) -> torch.Tensor:
        stored, places = tensor, torch.arange(grown, device=tensor.device) % size
        for axis in (axis for axis, length in enumerate(tensor.shape) if length == size):
            stored = through_held(stored, partial(torch.index_select, dim=axis, index=places))
        if splits.get(name) == size:
            stored = torch.cat([stored[:-1], stored[-1:] + (grown - size)])
        return stored

    try:
        probe = arguments.run({name: longer(name, t) for name, t in arguments.tensors.items()})
    except Exception:
        return None
    return Outcome([output.to("meta") for output in probe.outputs], probe.flops)


def _formulas(
    outcome: Outcome, names: dict[int, str], probes: dict[int, Outcome]
) -> tuple[list[list[str]], int | None]:
    """Or else a size whose effect is not understood."""
    found = [[list(_candidates(length, names)) for length in t.shape] for t in outcome.outputs]
    for size in names:
        if [t.ndim for t in probes[size].outputs] != [t.ndim for t in outcome.outputs]:
            return [], size
        values = {name: each + (each == size) for each, name in names.items()}
        for output, axes in zip(probes[size].outputs, found, strict=True):
            for length, texts in zip(output.shape, axes, strict=True):
                texts[:] = [text for text in texts if Formula(text)(values) == length]
                if not texts:
                    return [], size
    return [[texts[0] for texts in axes] for axes in found], None


def _candidates(length: int, names: dict[int, str]) -> Iterator[str]:
    yield from (name for size, name in names.items() if size == length)
    yield str(length)
    for (a, one), (b, other) in itertools.combinations_with_replacement(names.items(), 2):
        if length % (a * b) == 0 < length:
            yield f"{length // (a * b)}*{one}*{other}".removeprefix("1*")
        if a + b == length:
            yield f"{one}+{other}"
    for size, name in names.items():
        yield from [f"{length // size}*{name}"] * (length % size == 0 and length > size)
        yield from [f"{name}{length - size:+}"] * (length != size)


def _flops(outcome: Outcome, names: dict[int, str], probes: dict[int, Outcome]) -> str | None:
    """If they are a product of powers of the axes."""
    factors, share = [], float(outcome.flops)
    for size, name in names.items() if outcome.flops else ():
        power = math.log(max(probes[size].flops, 1) / outcome.flops, 1 + 1 / size)
        if abs(power - round(power)) > 1e-3 or power < -0.5:
            return None
        factors += [name] * round(power)
        share /= size ** round(power)
    return "*".join([f"{share:.12g}", *factors]) if outcome.flops else None
