"""Calls with nested arguments and results, and calls of modules on given weights and buffers."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch

from kernellab._check.constant_weights import STATISTICS, draw_weight
from kernellab._check.module_attributes import Attributes, Isolated, numbers_of
from kernellab._check.module_counters import Counter, counting
from kernellab._check.module_updates import UpdateWatch, is_like
from kernellab._check.tensors import Tensors
from kernellab._libraries import torch as internals
from kernellab._model.call_form import CallForm, Slot
from kernellab._model.errors import Unsupported, UsageError, first_few
from kernellab._model.problem import name_of

_tree_map_only = internals.tree_map_only.get()  # Now, since a compiled function would trace this.


def flat_results(returned: object) -> list[Any]:
    """In order, with a dict's by its keys. None is left out, and a number becomes a tensor."""
    if isinstance(returned, Mapping):
        returned = [returned[key] for key in sorted(returned, key=str)]
    elif hasattr(returned, "__dataclass_fields__"):
        returned = [getattr(returned, name) for name in returned.__dataclass_fields__]
    if isinstance(returned, list | tuple):
        values = [value for each in returned for value in flat_results(each)]
        device = next((value.device for value in values if torch.is_tensor(value)), None)
        return [
            v.to(device) if torch.is_tensor(v) and v.is_cpu and not v.ndim else v for v in values
        ]
    if isinstance(returned, bool | int | float):
        return [torch.tensor(returned)]
    return [] if returned is None else [returned]


class NestedCall:
    """Binds one function to the values of a form's slots.

    A reference `is_watched`, which is too slow for a call that is timed.
    """

    def __init__(
        self, form: CallForm, more: tuple[str, ...] = (), is_watched: bool = False
    ) -> None:
        self.form, self._more = form, more
        self._buffers: dict[tuple[torch.device, torch.dtype], Tensors] = {}
        self._counted: dict[tuple[str, object], object] = {}
        self.watch = None
        if is_watched and isinstance(form.module, torch.nn.Module):
            self.watch = UpdateWatch(form.module, ignored=_judged_counters(form))

    def __call__(self, fn: Callable[..., Any], values: Mapping[str, Any]) -> partial[Any]:
        def value_of(slot: Slot) -> Any:
            return values[slot.name].expand(slot.expanded) if slot.expanded else values[slot.name]

        form = self.form
        args, kwargs = _tree_map_only(Slot, value_of, (form.args, dict(form.kwargs)))
        outputs = [values[name] for name in self._more]
        weights = {name: values[slot] for name, slot in form.weights.items()}
        given = {name: values[slot] for name, slot in form.buffers.items()}
        if not isinstance(form.module, torch.nn.Module):
            return partial(fn, *args, *outputs, **kwargs)
        tensors = [
            value for value in (*weights.values(), *values.values()) if torch.is_tensor(value)
        ]
        # A module may replace a buffer, and a backward pass may still need the old values.
        has_backward = any(tensor.requires_grad for tensor in tensors)
        lent = {name: t.clone() if has_backward else t.detach() for name, t in given.items()}
        counted = {} if self.watch else self._counted
        if isinstance(fn, torch.nn.Module) and (fn is form.module or _has_state(fn, form)):
            module, weights, names = fn, _renamed(weights, fn), _buffer_names(form, fn)
            numbers = numbers_of(fn) if form.counters else {}
        else:
            if _takes_more(fn, [*args, *outputs], kwargs):
                args, counted = (*args, *weights.values()), {}  # It may read a counter's tensor.
                counts = [lent[name] for name in _judged_counters(form)]
                for more in ([lent[n] for n in lent if n not in form.counters], counts):
                    args = args if _fits(fn, [*args, *outputs], kwargs) else (*args, *more)
                if not form.varied and not given:
                    return partial(fn, *args, *outputs, **kwargs)
            module, names = _Closure(form.module, fn), {name: f"module.{name}" for name in given}
            weights = {f"module.{name}": weight for name, weight in weights.items()}
            numbers = numbers_of(form.module) if form.counters else {}
        places = {name: numbers[name] for name in form.counters if name in numbers}
        counters = [Counter(name, at, lent.get(name), counted) for name, at in places.items()]
        key = tensors[0].device, tensors[0].dtype
        if key not in self._buffers:
            self._buffers[key] = self._copied_buffers(module, *key)
        buffers = {names[name]: tensor for name, tensor in lent.items() if name not in places}
        start = {**self._buffers[key], **weights, **buffers}
        others = [name for name in self._buffers[key] if name not in buffers]

        def run(state: Tensors, **tuned: Any) -> Any:
            """torch leaves in `state` what the module assigns to its buffers."""
            with counting(counters) if counters else nullcontext():
                returned = torch.func.functional_call(
                    module, state, (*args, *outputs), kwargs | tuned
                )
            for name, tensor in given.items():
                _take_over(name, lent[name] if name in places else state[names[name]], tensor)
            return returned

        if self.watch and fn is form.module:
            return partial(self.watch.bound(run, start, others, tensors[0].is_cpu))
        if form.unjudged:  # It must start each call where the reference does.
            return partial(UpdateWatch(module).bound(run, start, others, tensors[0].is_cpu))
        is_isolated = isinstance(fn, Isolated)
        saved = Attributes(module) if others or is_isolated else None

        def call(**tuned: Any) -> Any:
            state = dict(start)
            try:
                return run(state, **tuned)
            finally:
                # torch has put back a cache that grew, so the length noted beside it must follow.
                if saved and (is_isolated or any(state[n] is not start[n] for n in others)):
                    saved.restore()

        return partial(call)

    def _copied_buffers(
        self, module: torch.nn.Module, device: torch.device, dtype: torch.dtype
    ) -> Tensors:
        """Those in the type of its parameters follow the case's, as under `module.to(dtype)`."""
        own = next((p.dtype for p in module.parameters()), None)
        copies = {}
        for name, buffer in module.named_buffers():
            if self.form.varied and name.rpartition(".")[2] in STATISTICS:
                draw_weight(buffer := buffer.clone(), 0)
            copies[name] = buffer.to(device, dtype if buffer.dtype == own else None, copy=True)
        return copies


class _Closure(torch.nn.Module):
    """A function that reads its weights from the reference."""

    def __init__(self, module: torch.nn.Module, fn: Callable[..., Any]) -> None:
        super().__init__()
        self.module, self._fn = module, partial(fn)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._fn(*args, **kwargs)


def _judged_counters(form: CallForm) -> list[str]:
    return [name for name in form.counters if name in form.buffers]


def _take_over(name: str, after: Any, given: torch.Tensor) -> None:
    """An assignment to a buffer counts as an update in place."""
    if not is_like(after, given):
        raise Unsupported(f"It gives the buffer {name} another shape, so that cannot be judged.")
    if after.data_ptr() != given.data_ptr():
        given.copy_(after.detach())


def _has_state(module: torch.nn.Module, form: CallForm) -> bool:
    """Without any, it takes or reads the reference's, as a function does."""
    if any(True for _ in module.parameters()):
        return True
    if form.weights:
        return False
    if not form.buffers:
        return bool(form.unjudged)
    counts = any(name in numbers_of(module) for name in _judged_counters(form))
    return counts or any(True for _ in module.buffers())


def _buffer_names(form: CallForm, module: torch.nn.Module) -> dict[str, str]:
    """Its names for the buffers that the reference updates: the same, or else in the same order.

    A counter has the same name, and may be a buffer there.
    """
    assert isinstance(form.module, torch.nn.Module)
    if not form.buffers:
        return {}
    own, theirs = dict(module.named_buffers()), dict(form.module.named_buffers())
    counters = {name: name for name in _judged_counters(form)}
    known = (*own, *numbers_of(module)) if counters else ()
    if lacking := [name for name in counters if name not in known]:
        raise Unsupported(
            f"The reference updates {first_few(lacking)}, and {name_of(module)} has no such "
            "attribute. Add it, or wrap it in a function that takes it as a tensor, last."
        )
    own = {name: buffer for name, buffer in own.items() if name not in counters}
    updated = [name for name in form.buffers if name not in counters]
    orders = [updated, updated], [theirs, own], [updated, own]
    for names in (dict(zip(*pair, strict=True)) for pair in orders if len({*map(len, pair)}) == 1):
        if all(is_like(own.get(mine), theirs[name]) for name, mine in names.items()):
            return names | counters
    raise Unsupported(
        f"The reference updates {first_few(updated)}, and {name_of(module)} has no such "
        "buffers. Register them, or wrap it in a function that takes them after the weights."
    )


def _signature(fn: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(fn.forward if isinstance(fn, torch.nn.Module) else fn)


def _fits(fn: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> bool:
    try:
        _signature(fn).bind(*args, **kwargs)
    except (TypeError, ValueError):
        return False
    return True


def _takes_more(fn: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> bool:
    return not _fits(fn, args, kwargs) or any(
        p.kind == p.VAR_POSITIONAL for p in _signature(fn).parameters.values()
    )


def _renamed(weights: dict[str, torch.Tensor], module: torch.nn.Module) -> dict[str, torch.Tensor]:
    own = dict(module.named_parameters())
    names = list(weights if own.keys() == weights.keys() else own)
    if [own[name].shape for name in names] != [weight.shape for weight in weights.values()]:
        ours, theirs = (
            ", ".join(f"{name}{list(tensor.shape)}" for name, tensor in each.items()) or "none"
            for each in (own, weights)
        )
        raise UsageError(
            f"The parameters of {name_of(module)} are {ours}, and the reference's are {theirs}. "
            "Wrap it in a function that takes the reference's after the inputs."
        )
    return dict(zip(names, weights.values(), strict=True))
