"""Distributions of inputs, each of which exposes a kind of bug."""

import hashlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import torch

from kernellab._check.encodings import integer_limits, stated_dtype
from kernellab._check.orders import Parts, draw_splits, keep_order
from kernellab._check.tensors import Tensors, bits, pieces, torch_dtype
from kernellab._check.traits import Traits
from kernellab._check.users_inputs import users_inputs
from kernellab._model.errors import UsageError
from kernellab._model.task import Task, TensorType

LARGE = 32.0
SMALL = 2.0**-7
_MOST_LOPSIDED = 4
_INTERIOR = 8.0
_SPIKE, _SPIKE_SHARE, _BETWEEN_SPIKES = 4.0, 1 / 32, 2.0**-5
_LARGE_INTEGERS = {1: 2**8, 2: 2**15, 4: 2**26, 8: 2**40}
_PARTS: dict[str, Parts] = {"exact": "even", "spiky": "skewed"}
_EXPONENT_BIAS, _OCTAVES = 127, 2


@dataclass(frozen=True)
class Distribution:
    """Values of one `kind` times `scale`, or times an input's own entry in `scales`.

    With the kind "edges", the first and last slices along `axis` outweigh the rest.
    The kind "leaning" is for a backward pass: see `_lean`. With `edit`, it is an edge case: normal
    values that are then changed at `scale`, if it `applies` to the reference.
    """

    name: str
    kind: str = "normal"
    scale: float = 1.0
    scales: Mapping[str, float] = field(default_factory=dict)
    axis: int = -1
    edit: Callable[[Tensors, float, torch.Generator], None] | None = None
    applies: Callable[[Traits], bool] | None = None

    @property
    def inputs(self) -> str:
        return f"inputs with {self.name}" if self.edit else f"{self.name} inputs"

    @property
    def largest_scale(self) -> float:
        return max([self.scale, *self.scales.values()])

    @property
    def is_ordinary(self) -> bool:
        """Whether a right kernel is as accurate on it as it ever is."""
        is_even = self.kind in ("normal", "positive", "negative", "own") and not self.edit
        return is_even and self.largest_scale == 1


NORMAL = Distribution("normal")
_LEANING = Distribution("leaning", "leaning")


def distributions(task: Task) -> list[Distribution]:
    leaning = [_LEANING] if task.backward and not task.problem.compare else []
    if task.problem.inputs:
        return [*[Distribution("the problem's own")] * 6, *leaning]
    free = [t.name for t in task.inputs if t.dtype.is_float and not t.domain]
    unit = [NORMAL, NORMAL, Distribution("exactly representable", "exact")]
    # In a gradient, one-signed inputs leave only the small difference of large sums, which
    # right kernels such as flash attention form in another order than the reference.
    if not task.backward:
        unit += [Distribution("positive", "positive"), Distribution("negative", "negative")]
    if task.problem.compare:  # A fixed tolerance is meant for inputs near 1.
        return unit
    # Backward passes recompute exponentials and store products of gradients in 16 bits, which
    # right kernels do well only in a narrower range.
    scale, small, peaks = (2.0, 2.0**-4, 0.5) if task.backward else (LARGE, SMALL, 1.0)
    scaled = [
        Distribution("large", scale=scale),
        Distribution("small", scale=small),
        Distribution("spiky", "spiky", peaks),
        Distribution("heavy-ended", "edges", peaks),
        Distribution("heavy-ended", "edges", peaks, axis=-2),
    ]
    if len(free) == 1 and not task.backward:
        return [*unit, *scaled, Distribution("large negative", "offset", LARGE)]
    for turn in range(min(len(free), _MOST_LOPSIDED) if len(free) > 1 else 0):
        large = free[turn::_MOST_LOPSIDED]
        name = f"large {' and '.join(large)}, otherwise small"
        scaled.append(Distribution(name, scale=small, scales=dict.fromkeys(large, scale)))
    return [*unit, *scaled, *leaning]


def derived_seed(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7], "little")


def seed_torch(seed: int, device: torch.device) -> None:
    for generator in default_generators(device):
        generator.manual_seed(seed)


def default_generators(device: torch.device) -> list[torch.Generator]:
    on_gpus = getattr(torch.get_device_module(device), "default_generators", ())
    on_gpu = [on_gpus[device.index]] if on_gpus else []
    return [torch.default_generator, *on_gpu]


def draw(task: Task, distribution: Distribution, seed: int, device: torch.device) -> Tensors:
    """A scalar that the problem's `inputs` gives comes last, as a tensor on the CPU."""
    given: Tensors = {}
    if task.problem.inputs:
        seed_torch(seed, device)
        given = users_inputs(task, seed, device)
    # Zeros tie with one another and sit on kinks, where several answers are right.
    zeros = not task.backward and all(
        t.dtype.is_float or t.dtype.name == "bool" for t in task.judged
    )
    generator = torch.Generator(device).manual_seed(seed)
    base = NORMAL if distribution.edit else distribution
    drawn = {t.name: _draw(t, base, generator, zeros) for t in task.drawn if t.name not in given}
    tensors = {t.name: (given | drawn)[t.name] for t in task.drawn}
    if distribution.kind == "leaning":
        _lean(task, tensors, given)
    if distribution.edit:
        distribution.edit(tensors, distribution.scale, generator)
    for type_ in task.inputs:
        if type_.name not in given:
            keep_order(tensors[type_.name], type_)
    return tensors | given


def _lean(task: Task, tensors: Tensors, given: Tensors) -> None:
    """A gradient may hold means over a row, which vanish where all signs are random.

    So the outputs' gradients lean to the positive and towards an input of their shape, and vectors
    of weights are positive, so as to pass that on. The other inputs keep both signs.
    """
    most_axes = max(len(t.shape) for t in task.differentiated)
    for type_ in task.differentiated:
        if len(type_.shape) == 1 < most_axes and not type_.domain and type_.name not in given:
            tensors[type_.name].abs_()
    for type_ in task.output_gradients:
        alike = [tensors[t.name] for t in task.differentiated if t.shape == type_.shape]
        tensors[type_.name].add_(alike[0].sign().add_(1) if alike else 1).div_(2)


def _draw(
    type_: TensorType, distribution: Distribution, generator: torch.Generator, zeros: bool
) -> torch.Tensor:
    if type_.domain and not type_.dtype.is_float and type_.kind != "exponent":
        least, most = integer_limits(type_)
        if not least <= type_.whole_domain.start < type_.whole_domain.stop <= min(most + 1, 2**63):
            raise UsageError(f"The domain of '{type_.name}' does not fit in {type_.type_name}.")
    dtype = torch_dtype(type_.dtype)
    if type_.order.splits:
        return draw_splits(type_, _PARTS.get(distribution.kind, "ragged"), generator).to(dtype)
    flat = torch.empty(type_.numel, dtype=dtype, device=generator.device)
    for piece in pieces(type_.numel):
        count = len(flat[piece])
        if type_.kind == "packed":
            flat[piece] = _packed(type_, distribution, count, generator)
        elif type_.kind == "exponent":
            flat[piece] = _exponents(type_, distribution, count, generator)
        elif not type_.dtype.is_float:
            flat[piece] = _integers(type_, distribution, count, generator)
        elif type_.domain:
            flat[piece] = _within(type_, distribution, count, generator)
        else:
            values = _floats(distribution.kind, count, generator, zeros, dtype)
            scale = distribution.scales.get(type_.name, distribution.scale)
            if distribution.kind == "edges":  # However long a sum is, its ends must show in it.
                scale *= min(max(_INTERIOR / math.sqrt(max(type_.shape, default=1)), SMALL), 0.5)
            flat[piece] = values.mul_(scale).clamp_(torch.finfo(dtype).min, torch.finfo(dtype).max)
        if type_.sentinel is not None:
            _sprinkle(flat[piece], type_, distribution, generator)
    tensor = flat.view(type_.shape)
    if distribution.kind == "edges" and type_.dtype.is_float and not type_.domain and type_.numel:
        axis = max(distribution.axis, -tensor.ndim)
        for end in (0, -1) if tensor.ndim and tensor.size(axis) > 2 else ():
            edge = tensor.select(axis, end)
            values = _floats("normal", edge.numel(), generator, zeros, dtype).view(edge.shape)
            edge.copy_((values + 2 * values.sign()) * distribution.scale)
    return tensor


def _sprinkle(
    values: torch.Tensor, type_: TensorType, distribution: Distribution, generator: torch.Generator
) -> None:
    assert type_.sentinel is not None
    stored = torch.tensor(type_.sentinel, dtype=torch.float64).to(stated_dtype(type_))
    if not type_.dtype.is_float and stored.item() != type_.sentinel:
        raise UsageError(f"'{type_.name}' is {type_}, which cannot hold {type_.sentinel}.")
    share = {"positive": 0.0, "negative": 0.5}.get(distribution.kind, 0.125)
    chosen = torch.rand(len(values), generator=generator, device=values.device) < share
    bits(values).masked_fill_(chosen, bits(stored).item())


def _floats(
    kind: str, count: int, generator: torch.Generator, zeros: bool, dtype: torch.dtype
) -> torch.Tensor:
    working = torch.float64 if dtype == torch.float64 else torch.float32
    values = torch.empty(count, dtype=working, device=generator.device)
    if kind in ("positive", "negative", "offset"):
        low, high = {"positive": (0, 1), "negative": (-1, 0), "offset": (-5, -3)}[kind]
        return values.uniform_(low, high, generator=generator)
    if kind == "exact":
        values.random_(-4, 5, generator=generator).div_(2)
        return values if zeros else values.masked_fill_(values == 0, 0.25)
    values.normal_(generator=generator)
    if kind == "spiky":
        spikes = torch.empty_like(values).uniform_(generator=generator) < _SPIKE_SHARE
        values.mul_(torch.where(spikes, _SPIKE, _BETWEEN_SPIKES))
    return values


def _within(
    type_: TensorType, distribution: Distribution, count: int, generator: torch.Generator
) -> torch.Tensor:
    assert type_.domain
    low, high = type_.domain
    share = torch.rand(count, dtype=torch.float64, generator=generator, device=generator.device)
    if distribution.kind == "exact":
        share = (share * 16).floor() / 16
    elif distribution.kind in ("positive", "negative"):
        share = (share + (distribution.kind == "positive")) / 2
    dtype = torch_dtype(type_.dtype)
    values = (low + (high - low) * share).to(dtype).double()
    middle = torch.tensor((low + high) / 2, dtype=torch.float64).to(dtype).item()
    if not low <= middle < high:
        raise UsageError(f"The domain of '{type_.name}' is too narrow or too wide for {type_}.")
    # Rounding may have carried a value over an end.
    return values.where((values >= low) & (values < high), middle)


def _integers(
    type_: TensorType, distribution: Distribution, count: int, generator: torch.Generator
) -> torch.Tensor:
    dtype = torch_dtype(type_.dtype)
    if dtype == torch.bool and not type_.domain:
        density = {"positive": 0.9, "negative": 0.1}.get(distribution.kind, 0.5)
        return torch.rand(count, generator=generator, device=generator.device) < density
    if type_.domain:
        low, high = map(math.ceil, type_.domain)
    else:
        reach = 4 if distribution.kind == "exact" or distribution.scale < 1 else 100
        reach = _LARGE_INTEGERS[dtype.itemsize] if distribution.scale > 1 else reach
        low, high = {"positive": (1, reach), "negative": (-reach, 0)}.get(
            distribution.kind, (-reach, reach)
        )
    least, most = integer_limits(type_)
    if type_.kind == "unsigned" and not type_.domain and distribution.scale > 1:
        return _any_bits(dtype, count, generator)  # As a hash or a mask has.
    low, high = max(low, least), min(max(high, least + 2), most + 1, 2**63 - 1)
    values = torch.randint(low, high, (count,), generator=generator, device=generator.device)
    if distribution.kind == "edges":
        values[0], values[-1] = low, high - 1
    return values


def _any_bits(dtype: torch.dtype, count: int, generator: torch.Generator) -> torch.Tensor:
    data = torch.empty(count * dtype.itemsize, dtype=torch.uint8, device=generator.device)
    return data.random_(0, 256, generator=generator).view(dtype)


def _packed(
    type_: TensorType, distribution: Distribution, count: int, generator: torch.Generator
) -> torch.Tensor:
    """Every pattern of four bits is a number."""
    values = _any_bits(torch_dtype(type_.dtype), count, generator)
    if type_.type_name == "f4x2" and distribution.kind in ("positive", "negative"):
        return values & 0x77 if distribution.kind == "positive" else values | 0x88
    return values


def _exponents(
    type_: TensorType, distribution: Distribution, count: int, generator: torch.Generator
) -> torch.Tensor:
    """Powers of two near the distribution's scale."""
    middle = round(math.log2(distribution.scale))
    low, high = middle - _OCTAVES * (4 if distribution.kind == "spiky" else 1), middle + _OCTAVES
    if type_.domain:
        every = range(-_EXPONENT_BIAS, _EXPONENT_BIAS + 1)
        inside = [n for n in every if type_.domain[0] <= 2.0**n < type_.domain[1]]
        if not inside:
            raise UsageError(f"The domain of '{type_.name}' holds no power of two. Widen it.")
        low, high = inside[0], inside[-1]
    exponents = torch.randint(low, high + 1, (count,), generator=generator, device=generator.device)
    return exponents + _EXPONENT_BIAS
