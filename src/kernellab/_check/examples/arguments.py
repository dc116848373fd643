"""Names the tensors and scalars among a call's arguments, and runs the reference on them."""

import inspect
import keyword
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from kernellab._check.encodings import as_held, through_held
from kernellab._check.held_tensors import has_members, held_tensors
from kernellab._check.module_attributes import Attributes, numbers_of
from kernellab._check.module_state import state_among
from kernellab._check.module_updates import is_like
from kernellab._check.nested_calls import NestedCall, flat_results
from kernellab._check.op_counter import OpCounter
from kernellab._check.settings import keeping_random_state
from kernellab._check.tensors import Tensors, same_bits
from kernellab._files.tracebacks import describe_error
from kernellab._libraries import torch as internals
from kernellab._model.call_form import CallForm, Slot
from kernellab._model.dtypes import encoding_of, lab_dtype
from kernellab._model.errors import UsageError
from kernellab._model.signature import RESERVED_NAMES

_LETTERS = "xyzuvw"
_CALLS_IN_A_ROW = 4
_State = dict[str, tuple[torch.Tensor, int]]
"""The tensors inside an object, each with its version counter."""


@dataclass(frozen=True)
class Outcome:
    """Of one run of the reference."""

    outputs: list[torch.Tensor]
    flops: int
    mutated: Tensors = field(default_factory=dict)
    """The inputs that it changed, as it left them."""


@dataclass(frozen=True)
class Arguments:
    """`values` has the tensors and scalars in order, and then the state of a module."""

    reference: Callable[..., Any]
    form: CallForm
    values: dict[str, Any]

    @property
    def tensors(self) -> Tensors:
        return {name: value for name, value in self.values.items() if torch.is_tensor(value)}

    @property
    def device(self) -> torch.device:
        return next(iter(self.tensors.values())).device

    def run(self, changed: Mapping[str, Any] | None = None) -> Outcome:
        """On copies, and without moving torch's random numbers on."""
        return self._run(NestedCall(self.form, is_watched=True), changed or {})

    def first_run(self) -> tuple["Arguments", Outcome]:
        """Returns them with the state that a module updates in this call, as further inputs."""
        arguments, outcome = self.with_state()
        if arguments.form.buffers:
            outcome = arguments._run_on_given(NestedCall(arguments.form, is_watched=True))
        for output in outcome.outputs:
            if not torch.is_tensor(output):
                raise UsageError(
                    f"The reference returns a {type(output).__name__}. Return tensors or numbers, "
                    "alone or in tuples, lists, dicts or dataclasses."
                )
            type_name("A result of the reference", output)
        if not outcome.outputs and not outcome.mutated:
            raise UsageError("The reference returns nothing, and changes none of its arguments.")
        return arguments, outcome

    def with_state(self) -> tuple["Arguments", Outcome]:
        """Buffers and counters can be inputs. The outcome is that of the call which shows them."""
        module, nested = self.form.module, NestedCall(self.form, is_watched=True)
        outcome = self._run_on_given(nested)
        if not isinstance(module, torch.nn.Module) or not nested.watch:
            return self, outcome
        if not (changes := nested.watch.changes()):
            return self, outcome
        updates = nested.watch.updates()
        buffers = {
            name: buffer.detach()
            for name, buffer in module.named_buffers()
            if is_like(updates.get(name), buffer)
            if lab_dtype(buffer.dtype) and buffer.device == self.device
        }
        arguments, numbers = self._with_inputs(buffers), numbers_of(module)
        rest = {name: now for name, now in changes.items() if name not in updates}
        state = state_among(rest, arguments.form, arguments.values)
        counts = {name: numbers[name].get() for name in state if name in numbers}
        counts = {name: count for name, count in counts.items() if _are_counts(count, rest[name])}
        unjudged = [name for name in updates if name not in buffers]
        if unjudged or len(counts) < len(state):  # A counter's other values would not fit those.
            unjudged, counts = [*unjudged, *state], {}
        more = {name: torch.tensor(count, device=self.device) for name, count in counts.items()}
        arguments = arguments._with_inputs(more)
        # A cache's length goes with the cache. Other numbers go with the buffers that are inputs.
        caching = {name.rpartition(".")[0] for name in rest if name not in numbers}
        flags = [name for name in rest if name.rpartition(".")[0] not in caching and buffers]
        counters = tuple(dict.fromkeys([*counts, *(flags if not unjudged else ())]))
        form = replace(arguments.form, counters=counters, unjudged=tuple(unjudged))
        return replace(arguments, form=form), outcome

    def _with_inputs(self, state: Tensors) -> "Arguments":
        slots, values = dict(self.form.buffers), dict(self.values)
        for name, tensor in state.items():
            # `swap` lists the buffers among the weights.
            slots[name] = self.form.weights.get(name) or free_name(name, values)
            values[slots[name]] = tensor
        return replace(self, form=replace(self.form, buffers=slots), values=values)

    def later_buffers(self) -> list[Tensors]:
        """The values that calls in a row leave in the buffers, and that a further call takes.

        They run on the CPU, since on a GPU an index out of bounds would end the process.
        """
        buffers = {slot: self.tensors[slot] for slot in self.form.buffers.values()}
        if all(t.is_floating_point() and t.float().isfinite().any() for t in buffers.values()):
            return []
        states: list[Tensors] = []
        with suppress(Exception):  # The cache is full, or the reference needs a GPU.
            given = {name: tensor.cpu() for name, tensor in self.tensors.items()}
            nested, is_moved = NestedCall(self.form, is_watched=True), self.device.type != "cpu"
            while len(states) < _CALLS_IN_A_ROW:
                outcome = self._run(nested, given, is_moved)
                if not all(output.is_cpu for output in outcome.outputs):
                    break
                given |= {slot: t for slot, t in outcome.mutated.items() if slot in buffers}
                states.append({slot: given[slot] for slot in buffers})
        return states[:-1]

    def _run(
        self, nested: NestedCall, changed: Mapping[str, Any], is_cpu_fallback: bool = False
    ) -> Outcome:
        before = {**self.tensors, **changed}
        copies = {name: through_held(tensor, torch.clone) for name, tensor in before.items()}
        versions = {name: internals.tensor_version.of(copy) for name, copy in copies.items()}
        call = nested(self.reference, self.values | copies)
        with (
            keeping_random_state(self.device),
            torch.no_grad(),
            OpCounter(is_cpu_fallback) as counter,
        ):
            outputs = flat_results(call())
        mutated = {
            name: copy
            for name, copy in copies.items()
            if internals.tensor_version.of(copy) != versions[name]
            or not same_bits(as_held(copy), as_held(before[name]))
        }
        return Outcome(outputs, counter.flops, mutated)

    def _run_on_given(self, nested: NestedCall) -> Outcome:
        constants = internals.tree_leaves((self.form.args, dict(self.form.kwargs)))
        states = [(each, _state_of(each)) for each in constants if not isinstance(each, Slot)]
        objects = [each for each, _ in states if has_members(each) and not torch.is_tensor(each)]
        for is_repeat in (False, True):  # A first call may build a cache in an object.
            earlier = [(each, Attributes(each)) for each in objects]
            try:
                outcome = self._run(nested, {})
            except Exception as error:
                why = f"The reference fails on these arguments. {describe_error(error)}"
                raise UsageError(why) from error
            for constant, before in states:
                _require_unchanged(constant, before)
            changed = [
                (each, n) for each, was in earlier for n in Attributes(each).changed_since(was)
            ]
            if not changed:
                break
            if is_repeat:
                raise UsageError(
                    f"Each call of the reference changes '{changed[0][1]}' in a "
                    f"{type(changed[0][0]).__name__}, where the lab cannot judge it. Pass that "
                    "state as tensors, or make it a part of a reference that is an nn.Module."
                )
        return outcome


def _are_counts(before: int, after: Any) -> bool:
    """A larger number is rather a hash or an address."""
    return type(after) is type(before) and max(abs(before), abs(after)) < 2**31


def _state_of(constant: object) -> _State:
    held = held_tensors(constant).items()
    return {n: (t, internals.tensor_version.of(t)) for n, t in held if not t.is_inference()}


def _require_unchanged(constant: object, before: _State) -> None:
    """Every call gets the same object, so a kernel that left it alone would pass."""
    after = _state_of(constant)
    for name, (tensor, version) in before.items():
        now, later = after.get(name, (None, version))
        if now is not tensor or later != version:
            what = f"'{name}' in a {type(constant).__name__}" if name else "a tensor on the CPU"
            raise UsageError(
                f"The reference changes {what}, where the lab cannot judge it. Pass that tensor "
                "itself, or in a tuple, list or dict, on the device of the others."
            )


def type_name(what: str, tensor: torch.Tensor) -> str:
    dtype = lab_dtype(tensor.dtype) or encoding_of(tensor.dtype)
    if not dtype or tensor.layout != torch.strided or tensor.is_meta:
        raise UsageError(
            f"{what} is a {tensor.layout} tensor of {tensor.dtype} on {tensor.device}, which the "
            "lab cannot judge. Pass its parts as dense tensors of another type."
        )
    return dtype.name


def parameters_of(fn: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        target = fn.forward if isinstance(fn, torch.nn.Module) else fn
        found = inspect.signature(target).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def free_name(wanted: str, taken: Collection[str]) -> str:
    name = re.sub(r"\W+", "_", wanted).strip("_") or "x"
    name = name if name.isidentifier() else f"x_{name}"
    while name in (*taken, *RESERVED_NAMES) or keyword.iskeyword(name) or name.startswith("output"):
        name = f"in_{name}" if name.startswith("output") else f"{name}_"
    return name


def weights_of(reference: object, taken: Collection[str]) -> tuple[dict[str, str], Tensors]:
    """The input that stands for each parameter of a module, and the values of those inputs."""
    slots: dict[str, str] = {}
    values: Tensors = {}
    for name, weight in (
        reference.named_parameters() if isinstance(reference, torch.nn.Module) else ()
    ):
        slots[name] = free_name(name, [*taken, *values])
        values[slots[name]] = weight
    return slots, values


def arguments_of(
    reference: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    has_scalars: bool = True,
) -> Arguments:
    """A tensor on the CPU beside others on a GPU stays a constant, as all other objects do."""
    leaves = [leaf for leaf in internals.tree_leaves((args, dict(kwargs))) if torch.is_tensor(leaf)]
    if not leaves:
        raise UsageError("There is no tensor among the arguments. Pass those of one call.")
    device = next((leaf.device for leaf in leaves if not leaf.is_cpu), leaves[0].device)
    values: dict[str, Any] = {}
    slots: dict[int, Slot] = {}

    def slot_for(value: Any, name: str, is_whole: bool) -> Any:
        name = free_name(name, values)
        if is_whole and has_scalars and type(value) in (bool, int, float):
            values[name] = value
            return Slot(name)
        if not torch.is_tensor(value) or value.device != device:
            return value
        if id(value) not in slots:
            type_name(f"'{name}'", value)
            values[name], expanded = _unexpanded(value)
            slots[id(value)] = Slot(name, expanded)
        return slots[id(value)]

    def with_slots(name: str, value: Any) -> Any:
        paths, tree = internals.tree_flatten_with_path(value)
        leaves = [slot_for(leaf, name + "".join(map(str, at)), not at) for at, leaf in paths]
        return internals.tree_unflatten(leaves, tree)

    names = [p.name for p in parameters_of(reference) if p.kind != p.KEYWORD_ONLY]
    names += [_LETTERS[at % len(_LETTERS)] for at in range(len(names), len(args))]
    form = CallForm(
        tuple(map(with_slots, names, args)),
        {name: with_slots(name, value) for name, value in kwargs.items()},
    )
    weights, parameters = weights_of(reference, values)
    values |= parameters
    layouts = {
        name: (tuple(as_held(value).shape), as_held(value).stride())
        for name, value in values.items()
        if torch.is_tensor(value) and not value.is_contiguous() and not _overlaps(value)
    }
    module = reference if isinstance(reference, torch.nn.Module) else None
    values = {name: v.detach() if torch.is_tensor(v) else v for name, v in values.items()}
    return Arguments(
        reference, replace(form, module=module, weights=weights, layouts=layouts), values
    )


def _unexpanded(tensor: torch.Tensor) -> tuple[torch.Tensor, tuple[int, ...] | None]:
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    sizes = tuple(size if size > 1 and not stride else -1 for size, stride in pairs)
    if max(sizes, default=-1) < 0 or not tensor.numel():
        return tensor, None
    return tensor[tuple(slice(None if size < 0 else 1) for size in sizes)], sizes


def _overlaps(tensor: torch.Tensor) -> bool:
    reach = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride < reach:
            return True
        reach += stride * (size - 1)
    return False
