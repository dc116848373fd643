"""The arguments of a Problem, written from an example or completed with a module's state."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from kernellab._check.constant_weights import unset_statistics
from kernellab._check.convention import values_of
from kernellab._check.encodings import is_real
from kernellab._check.examples import domains
from kernellab._check.examples.arguments import (
    Arguments,
    Outcome,
    arguments_of,
    parameters_of,
    type_name,
    weights_of,
)
from kernellab._check.examples.axes import Axes, axes_of, fixed_axes
from kernellab._check.inputs import NORMAL, draw
from kernellab._check.settings import keeping_random_state
from kernellab._check.traits import Traits, traits_of
from kernellab._model.call_form import CallForm, Slot
from kernellab._model.cases import Case
from kernellab._model.dtypes import dtype_name, encoding_of
from kernellab._model.problem import Problem, own_cases
from kernellab._model.signature import TYPE_VARIABLE, parse_signature
from kernellab._model.task import Task

_SMALL = 8

Statement = dict[str, Any]
"""Keywords of a Problem."""


def of_example(
    reference: Callable[..., Any], example: object, fixed: Collection[int] = ()
) -> Statement:
    """A dict at its end holds keywords, if the reference has parameters of all those names.

    The sizes in `fixed` do not become axes.
    """
    args: list[Any] = list(example) if isinstance(example, tuple | list) else [example]
    kwargs: Mapping[str, Any] = {}
    keywords = {p.name for p in parameters_of(reference)[len(args) - 1 :]}
    if args and isinstance(args[-1], Mapping) and set(args[-1]) <= keywords:
        kwargs = args.pop()
    with torch.inference_mode(False):
        return _general(*arguments_of(reference, args, kwargs).first_run(), fixed)


def at_these_sizes(arguments: Arguments, outcome: Outcome) -> Statement:
    """With no axes and no domains, for a check on the arguments' own values."""
    inputs = [_tensor(name, tensor, {}, None) for name, tensor in arguments.tensors.items()]
    return _statement(
        arguments, outcome, inputs, fixed_axes(outcome), [None] * len(outcome.outputs)
    )


def with_weights(module: torch.nn.Module, signature: str) -> Statement:
    parsed = parse_signature(signature)
    names = [p.name for p in parsed.inputs]
    weights, values = weights_of(module, [*names, *parsed.axes])
    generic = _commonest(values.values()) if parsed.is_generic else None
    more = [_tensor(n, t, {}, generic) + domains.of_a_weight(t) for n, t in values.items()]
    by_name = {p.name for p in parameters_of(module)} & set(parsed.scalars)
    args = tuple(Slot(name) for name in names if name not in by_name)
    return {
        "signature": _extended(signature, more),
        "_form": _varying(CallForm(args, {name: Slot(name) for name in by_name}, module, weights)),
    }


def with_state(problem: Problem) -> Statement:
    """For a module with a signature. A small call on the CPU shows what state it updates."""
    form, cpu = problem._form, torch.device("cpu")
    assert form
    assert isinstance(form.module, torch.nn.Module)
    own = dict(form.module.named_buffers())
    if not own and all(type(m).__module__.startswith("torch.nn.") for m in form.module.modules()):
        return {}
    held = [*form.module.parameters(), *own.values()]
    generic = _commonest(form.module.parameters()) or _commonest(held)
    try:
        task = Task.of(problem, _small_case(problem, {n for t in held for n in t.shape}, generic))
        with torch.inference_mode(False), keeping_random_state(cpu):
            values = values_of(task, draw(task, NORMAL, 0, cpu))
            arguments, _ = Arguments(problem.reference, form, values).with_state()
            sizes = {axis: int(task.case.values[axis]) for axis in problem._parsed.axes}
            stated = _buffer_domains(arguments, sizes)
    except Exception:  # The check finds the updates that this missed, and is then not `right`.
        return {}
    generic = generic if problem._parsed.is_generic else None
    more = [_tensor(n, arguments.tensors[n], {}, generic) + domain for n, domain in stated.items()]
    return {"signature": _extended(problem.signature, more), "_form": arguments.form}


def _buffer_domains(arguments: Arguments, sizes: Mapping[str, int]) -> dict[str, str]:
    later = arguments.later_buffers()
    return {
        slot: domains.of_a_buffer(arguments.tensors[slot], [each[slot] for each in later], sizes)
        for slot in arguments.form.buffers.values()
    }


def _small_case(problem: Problem, fixed: Collection[int], dtype: torch.dtype | None) -> Case:
    """The problem's first, but small in the axes that no tensor of the module has."""
    axes, point = problem._parsed.axes, dict(next(iter(problem._points), {}))
    point |= {axis: _SMALL for axis in axes if point.get(axis) not in fixed}
    point |= {"dtype": dtype_name(dtype)} if dtype and problem._parsed.is_generic else {}
    small = problem._cases_at(point, {})[0]
    return small if problem._allows(small) else own_cases(problem)[0]


def _extended(signature: str, more_inputs: list[str]) -> str:
    inputs, _, outputs = signature.partition("->")
    return " ".join([inputs.strip(), *more_inputs, "->", outputs.strip()])


def _varying(form: CallForm) -> CallForm:
    if not isinstance(form.module, torch.nn.Module):
        return form
    return replace(form, varied=tuple(unset_statistics(form.module)))


def _general(arguments: Arguments, outcome: Outcome, fixed: Collection[int]) -> Statement:
    tensors = arguments.tensors
    has_indices = any(t.dtype in (torch.int32, torch.int64) for t in tensors.values())
    traits = _traits(arguments) if has_indices else Traits()
    axes = axes_of(arguments, outcome, fixed, traits.groups_by_ends)
    generic = _commonest(tensors.values())
    # The longest part of the example is not that of the splits which the lab draws.
    longest = {int(tensors[name].diff().max()): end for name, end in axes.splits.items()}
    of_buffers = _buffer_domains(arguments, {name: size for size, name in axes.names.items()})
    inputs, one_signed = [], list[str]()
    for name, value in arguments.values.items():
        if name not in tensors:
            value = longest.get(value, value) if type(value) is int else value
            inputs.append(f"{name}:{type(value).__name__}={value}")
            continue
        if end := axes.splits.get(name):
            domain = f" {'ends' if traits.groups_by_ends else 'splits'} {axes.names.get(end, end)}"
        elif encoding_of(value.dtype):
            domain = ""
        elif name in arguments.form.weights.values():
            domain = domains.of_a_weight(value)
        elif name in of_buffers:
            domain = of_buffers[name]
        elif value.is_floating_point():
            domain = domains.of_floats(value)
            one_signed += [name] if domain else []
        else:
            domain = domains.of_integers(value, axes.names, traits.overwrites_by_index)
        inputs.append(_tensor(name, value, axes.names, generic) + domain)
    case: dict[str, object] = {name: size for size, name in axes.names.items()}
    case |= {"dtype": str(generic).removeprefix("torch.")} if generic else {}
    followers = _followers(arguments, outcome, generic)
    own = {"cases": case, "_form": replace(_varying(arguments.form), one_signed=tuple(one_signed))}
    return _statement(arguments, outcome, inputs, axes, followers) | own


def _statement(
    arguments: Arguments,
    outcome: Outcome,
    inputs: list[str],
    axes: Axes,
    generics: list[torch.dtype | None],
) -> Statement:
    outputs = [
        f"{_type('A result', output, generic)}[{','.join(sizes)}]"
        for output, sizes, generic in zip(outcome.outputs, axes.outputs, generics, strict=True)
    ]
    return {
        "signature": " ".join([*inputs, "->", ", ".join(outputs) or "()"]),
        "mutates": list(outcome.mutated),
        "flops": axes.flops,
        "_form": arguments.form,
    }


def _traits(arguments: Arguments) -> Traits:
    try:
        return traits_of(arguments.run)
    except Exception:  # Some operations cannot be watched.
        return Traits(overwrites_by_index=True)


def _followers(
    arguments: Arguments, outcome: Outcome, generic: torch.dtype | None
) -> list[torch.dtype | None]:
    """For each result, the type that T stands for. A loss may be f32 whatever the inputs are."""
    if generic == torch.float32:
        tensors = arguments.tensors.items()
        narrow = {name: t.bfloat16() for name, t in tensors if t.dtype == generic}
        with suppress(Exception):
            outputs = zip(arguments.run(narrow).outputs, outcome.outputs, strict=True)
            return [None if other.dtype == generic else generic for other, _ in outputs]
    return [generic] * len(outcome.outputs)


def _commonest(tensors: Iterable[torch.Tensor]) -> torch.dtype | None:
    """The floating-point type of 16 bits or more that has the most elements."""
    counts: Counter[torch.dtype] = Counter()
    for tensor in tensors:
        if is_real(tensor.dtype) and tensor.itemsize > 1:
            counts[tensor.dtype] += tensor.numel()
    return max(counts, key=counts.__getitem__, default=None)


def _type(what: str, tensor: torch.Tensor, generic: torch.dtype | None) -> str:
    return TYPE_VARIABLE if tensor.dtype == generic else type_name(what, tensor)


def _tensor(
    name: str, tensor: torch.Tensor, axes: Mapping[int, str], generic: torch.dtype | None
) -> str:
    is_transposed = tensor.ndim > 1 and not tensor.is_contiguous() and tensor.mT.is_contiguous()
    sizes = (axes.get(size, str(size)) for size in (tensor.mT if is_transposed else tensor).shape)
    return f"{name}:{_type(repr(name), tensor, generic)}[{','.join(sizes)}]{'.T' * is_transposed}"
