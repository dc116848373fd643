"""A suite's problem at one case. Its shapes are found by running it once."""

import copy
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from kernellab._check.encodings import as_held, through_held
from kernellab._check.inputs import Distribution, default_generators, seed_torch
from kernellab._check.op_counter import OpCounter
from kernellab._check.settings import TorchSettings
from kernellab._check.tensors import Tensors, bits, pattern, pieces, same_bits
from kernellab._check.tolerance import OWN_SIZE
from kernellab._formats.suites.fp4_products import Fp4Products, fp4_values
from kernellab._formats.suites.generator import OWN, UNWRITTEN, Drawing, with_cuda_as
from kernellab._formats.suites.objects import has_objects, with_objects_opened
from kernellab._formats.suites.updates import ObjectUpdates, Updates
from kernellab._libraries.torch import (
    tensor_version,
    tree_flatten_with_path,
    tree_leaves,
    tree_unflatten,
)
from kernellab._model.dtypes import dtype_name, encoding_of, lab_dtype
from kernellab._model.errors import Unsupported
from kernellab._runtimes.fake_cuda import cpu_as_cuda

_PLAIN = (bool, int, float, str, type(None), torch.dtype, torch.device)
_SAMPLE = 1 << 16
_CLEARLY_OTHER = 0.02


@dataclass(frozen=True)
class _Slot:
    """A tensor among the arguments. The lab holds it with its axes in the `order` of memory."""

    name: str
    place: int
    shape: torch.Size
    order: tuple[int, ...]

    def held(self, tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
        return through_held(
            tensor.detach(), lambda t: t.permute(self.order).contiguous().to(device)
        )

    def passed(self, tensor: torch.Tensor) -> torch.Tensor:
        places = range(len(self.order))
        if self.order == tuple(places):
            return tensor
        return tensor.permute([self.order.index(axis) for axis in places])


class Instance(ABC):
    """An adapter states the abstract parts, and `probe` finds the attributes.

    Attributes:
        signature: Of the tensors among the arguments and the results.
        scratch: Output buffers among the arguments, and what else the reference overwrites.
        exact: Floating-point arguments that hold masks or indices.
        is_random: Whether the results depend on torch's seed.
        updates: If set, its results are the state that a call leaves.
    """

    zeroes_outputs = False
    """Whether the suite promises zeros in the outputs that it passes."""

    passes_output_last = False
    """Whether the last argument may be a buffer for the result, whatever it holds."""

    takes_any_float = False
    """Whether the suite compares values only, whatever their floating-point types."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.counter = device, OpCounter()
        self.signature, self.scratch, self.exact = "", tuple[str, ...](), tuple[str, ...]()
        self.is_random = self.needs_fake_cuda = self._has_fp4 = self._has_objects = False
        self.updates: Updates | None = None
        self._slots: list[_Slot] = []

    @abstractmethod
    def generate(self, seed: int, is_own: bool) -> dict[str, Any]:
        """The suite's arguments, in order. They may nest. torch is seeded already."""

    @abstractmethod
    def reference(self, *arguments: Any) -> Any: ...

    @abstractmethod
    def accepts(self, inputs: Tensors, got: list[torch.Tensor]) -> bool:
        """The suite's own verdict."""

    @abstractmethod
    def tolerance(self) -> float:
        """The relative error that the suite allows."""

    def weights(self) -> list[torch.Tensor]:
        """What the reference computes with beside its arguments."""
        return []

    def is_another_answer(
        self, inputs: Tensors, got: list[torch.Tensor], want: list[torch.Tensor]
    ) -> bool:
        """Whether the problem has several right answers, and the suite says that this is one."""
        return False

    def other_weights(self) -> AbstractContextManager[bool]:
        """Whether, inside, the reference and what is loaded anew have weights that are drawn."""
        return nullcontext(False)

    def find_updates(self) -> Updates | None:
        """What the reference may update beside its results."""
        if not self._has_objects:
            return None
        return ObjectUpdates(self.reference, self.own_arguments(), self.device)

    def own_arguments(self) -> list[Any]:
        return self.arguments(list(self.draw(0).values()))

    @cached_property
    def of_updates(self) -> "Instance | None":
        """The same problem with those `updates` as its results, if there are any."""
        with TorchSettings().applied(), torch.no_grad(), self.emulating():
            if not (updates := self.find_updates()) or not updates.names:
                return None
        other = copy.copy(self)
        other.updates, results = updates, dict[str, Any]()
        for name, result in zip(updates.names, other.wanted(self.draw(0)), strict=True):
            name = "new_" + re.sub("[^0-9A-Za-z]+", "_", name).strip("_")
            results[name + f"_{len(results)}" * (name in results)] = result
        other.signature = f"{self.signature.partition('->')[0]}-> {_declared(results, 'state')}"
        return other

    def results(self, returned: Any) -> list[Any]:
        return [leaf for leaf in tree_leaves(returned) if leaf is not None]

    def arguments(self, tensors: Sequence[torch.Tensor]) -> list[Any]:
        leaves = list(self._leaves)
        for slot, tensor in zip(self._slots, tensors, strict=True):
            leaves[slot.place] = slot.passed(tensor)
        return list(tree_unflatten(leaves, self._tree).values())

    def on_tensors(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """`fn` as the lab calls it. Outputs to fill come after the inputs."""
        count = len(self._slots)

        def call(*tensors: torch.Tensor, **keywords: Any) -> Any:
            with torch.no_grad():
                returned = fn(*self.arguments(tensors[:count]), *tensors[count:], **keywords)
            return self.results(returned)

        return call

    @contextmanager
    def emulating(self) -> Iterator[None]:
        """For a reference that names CUDA where there is only the CPU, or that multiplies fp4."""
        with (
            cpu_as_cuda() if self.needs_fake_cuda else nullcontext(),
            Fp4Products() if self._has_fp4 else nullcontext(),
        ):
            yield

    def writable(self, inputs: Tensors) -> list[torch.Tensor]:
        """The inputs, with copies of those that the reference writes to."""
        return [through_held(t, torch.clone) if n in self.scratch else t for n, t in inputs.items()]

    def answer(self, *tensors: torch.Tensor) -> Any:
        reference = self.updates.of_reference(self.reference) if self.updates else self.reference
        with self.emulating():
            return self.on_tensors(reference)(*tensors)

    def wanted(self, inputs: Tensors) -> Any:
        """The results as the suite works them out: with torch's defaults, and no new seed."""
        with TorchSettings().applied():
            return self.answer(*self.writable(inputs))

    def draw(self, seed: int, distribution: Distribution = OWN) -> Tensors:
        leaves = tree_leaves(self._generated(seed, distribution))
        if len(leaves) != len(self._leaves) or any(
            getattr(leaves[slot.place], "shape", None) != slot.shape for slot in self._slots
        ):  # Its shapes are random too, so only the probe's seed fits the signature.
            leaves = tree_leaves(self._generated(0, OWN))
        return {slot.name: slot.held(leaves[slot.place], self.device) for slot in self._slots}

    def _generated(self, seed: int, distribution: Distribution) -> dict[str, Any]:
        seed_torch(seed, self.device)
        with with_cuda_as(self.device), Drawing(distribution), torch.no_grad():
            return with_objects_opened(self.generate(seed, distribution is OWN))

    def probe(self, counter: OpCounter) -> None:
        self.counter = counter
        with counter:
            inputs = self._find_slots(self._generated(0, OWN))
        declared = _declared(inputs, "argument")
        self._has_fp4 = any(dtype_name(t.dtype) == "f4x2" for t in inputs.values())
        unwritten = [name for name, tensor in inputs.items() if _is_all(tensor, UNWRITTEN)]
        versions = {name: tensor_version.of(tensor) for name, tensor in inputs.items()}
        counter.flops = 0
        try:
            results, drew = self._seeded(inputs, 0, counter)
        except (AssertionError, RuntimeError):
            if self.device.type != "cpu":
                raise
            self.needs_fake_cuda, counter.flops = True, 0
            results, drew = self._seeded(inputs, 0, counter)
        written = [
            name for name, tensor in inputs.items() if tensor_version.of(tensor) != versions[name]
        ]
        shapes = [getattr(result, "shape", None) for result in results]
        zeroed = [name for name, t in inputs.items() if t.shape in shapes and _is_all(t, 0)]
        self.scratch = tuple(dict.fromkeys([*unwritten, *written, *zeroed]))
        if not results:
            raise Unsupported("The reference returns nothing.")
        if self.passes_output_last and not written and self._is_last_unread(inputs, results):
            self.scratch = tuple(dict.fromkeys([*self.scratch, self._slots[-1].name]))
        outputs = {f"output{at or ''}": result for at, result in enumerate(results)}
        if self.takes_any_float and all(t.dtype != torch.float64 for t in inputs.values()):
            # The reference only took care. No kernel on these inputs is meant to be that exact.
            wide = [n for n, t in outputs.items() if getattr(t, "dtype", None) == torch.float64]
            outputs |= {name: outputs[name].float() for name in wide}
        self.signature = f"{declared} -> {_declared(outputs, 'result')}"
        first = _samples(results)
        del results, outputs
        if self.weights() or drew:
            inputs = self.draw(0) if written else inputs
            if _differ(first, _samples(self._seeded(inputs, 0)[0])):
                raise Unsupported(
                    "The reference keeps state from call to call, so no call has one right answer."
                )
            self.is_random = drew and _differ(first, _samples(self._seeded(inputs, 1)[0]))

    def _is_last_unread(self, inputs: Tensors, results: list[Any]) -> bool:
        """Whether it is like the one result, which stays the same when it is poisoned."""
        slot, result = self._slots[-1], results[0]
        last = inputs[slot.name]
        is_alike = torch.is_tensor(result) and (result.shape, result.dtype) == (
            slot.shape,
            last.dtype,
        )
        if len(inputs) < 2 or len(results) > 1 or not is_alike or not last.is_floating_point():
            return False
        poisoned = torch.full_like(bits(last), pattern(UNWRITTEN, last.itemsize)).view(last.dtype)
        with suppress(Exception):
            return same_bits(self._seeded(inputs | {slot.name: poisoned}, 0)[0][0], result)
        return False

    def _seeded(
        self, inputs: Tensors, seed: int, counter: OpCounter | None = None
    ) -> tuple[Any, bool]:
        """The results, and whether random numbers were drawn for them."""
        seed_torch(seed, self.device)
        states = {generator: generator.get_state() for generator in default_generators(self.device)}
        with counter or nullcontext():
            results = self.wanted(inputs)
        return results, not all(torch.equal(g.get_state(), state) for g, state in states.items())

    def _find_slots(self, arguments: dict[str, Any]) -> Tensors:
        self._has_objects = has_objects(arguments)
        found, self._tree = tree_flatten_with_path(arguments)
        self._leaves = [None if isinstance(leaf, torch.Tensor) else leaf for _, leaf in found]
        inputs: Tensors = {}
        for place, (path, leaf) in enumerate(found):
            name = "_".join(str(key).strip("[]'.") for key in path)
            name = "".join(c if c.isascii() and c.isalnum() else "_" for c in name)
            while name in inputs or name.rstrip("0123456789") == "output":
                name += "_"
            if isinstance(leaf, torch.Tensor):
                order = tuple(range(leaf.ndim))
                if not leaf.is_contiguous() and all(leaf.stride()):
                    order = tuple(sorted(order, key=leaf.stride, reverse=True))
                self._slots.append(_Slot(name, place, leaf.shape, order))
                inputs[name] = self._slots[-1].held(leaf, self.device)
            elif not isinstance(leaf, _PLAIN):
                raise Unsupported(
                    f"The argument '{name}' is of type {type(leaf).__name__}. The lab can pass "
                    "tensors, numbers and strings, and containers and plain objects of those."
                )
        if not inputs:
            raise Unsupported("The problem has no tensor among its arguments.")
        return inputs


def _declared(tensors: dict[str, Any], role: str) -> str:
    for name, tensor in tensors.items():
        if not isinstance(tensor, torch.Tensor) or not (
            lab_dtype(tensor.dtype) or encoding_of(tensor.dtype)
        ):
            kind = getattr(tensor, "dtype", type(tensor).__name__)
            raise Unsupported(f"The {role} '{name}' is of type {kind}, which the lab cannot check.")
    return " ".join(f"{n}:{dtype_name(t.dtype)}{list(t.shape)}" for n, t in tensors.items())


def _is_all(tensor: torch.Tensor, byte: int) -> bool:
    if not (tensor := as_held(tensor)).numel():
        return False
    flat, value = bits(tensor).view(-1), pattern(byte, tensor.itemsize)
    return bool(flat[0] == value and (flat == value).all())


def _samples(results: list[torch.Tensor]) -> list[torch.Tensor]:
    flats = [as_held(result).reshape(-1) for result in results]
    return [flat[:: len(flat) // _SAMPLE | 1].double().nan_to_num(0, 0, 0) for flat in flats]


def _differ(first: list[torch.Tensor], second: list[torch.Tensor]) -> bool:
    """By more than another order of atomic sums explains."""
    pairs = zip(first, second, strict=True)
    return any((a - b).norm() > _CLEARLY_OTHER * a.norm() for a, b in pairs)


def as_tolerance(rtol: float) -> float:
    """The least ε at which the lab allows every element a relative error of `rtol`."""
    return rtol / OWN_SIZE


def as_numbers(tensor: torch.Tensor) -> torch.Tensor:
    """In a type that torch can turn into floats."""
    return fp4_values(tensor) if dtype_name(tensor.dtype) == "f4x2" else as_held(tensor)


def share_close(got: torch.Tensor, want: torch.Tensor, rtol: float, atol: float) -> float:
    """The share of the elements that `torch.isclose` accepts."""
    got, want = as_numbers(got).reshape(-1), as_numbers(want).reshape(-1)
    close = sum(
        int(got[piece].float().isclose(want[piece].float(), rtol, atol).count_nonzero())
        for piece in pieces(len(got))
    )
    return close / len(got) if len(got) else 1.0
