"""Calls with nested arguments and results, and calls of modules on given weights."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from kernellab._check.constant_weights import STATISTICS, draw_weight
from kernellab._check.encodings import as_held
from kernellab._check.tensors import Tensors, same_bits
from kernellab._libraries import torch as internals
from kernellab._model.call_form import CallForm, Slot
from kernellab._model.errors import UsageError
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
    """Binds one function to the values of a form's slots."""

    def __init__(self, form: CallForm, more: tuple[str, ...] = ()) -> None:
        self._form, self._more = form, more
        self._buffers: dict[tuple[torch.device, torch.dtype], Tensors] = {}

    def __call__(self, fn: Callable[..., Any], values: Mapping[str, Any]) -> partial[Any]:
        def value_of(slot: Slot) -> Any:
            return values[slot.name].expand(slot.expanded) if slot.expanded else values[slot.name]

        form = self._form
        args, kwargs = _tree_map_only(Slot, value_of, (form.args, dict(form.kwargs)))
        outputs = [values[name] for name in self._more]
        weights = {name: values[slot] for name, slot in form.weights.items()}
        if not isinstance(form.module, torch.nn.Module):
            return partial(fn, *args, *outputs, **kwargs)
        if isinstance(fn, torch.nn.Module) and (
            fn is form.module or any(True for _ in fn.parameters())
        ):
            module, weights = fn, _renamed(weights, fn)
        else:
            if _takes_weights(fn, [*args, *outputs], kwargs):
                args = (*args, *weights.values())
                if not form.varied:
                    return partial(fn, *args, *outputs, **kwargs)
            module = _Closure(form.module, fn)
            weights = {f"module.{name}": weight for name, weight in weights.items()}
        tensors = [
            value for value in (*weights.values(), *values.values()) if torch.is_tensor(value)
        ]
        key = tensors[0].device, tensors[0].dtype
        if key not in self._buffers:
            self._buffers[key] = self._copied_buffers(module, *key)
        state = {**self._buffers[key], **weights}

        def call(**tuned: Any) -> Any:
            return torch.func.functional_call(module, state, (*args, *outputs), kwargs | tuned)

        return partial(call)

    def updated_buffers(self) -> list[str]:
        """Those that the calls so far have changed. It must have bound the form's own module."""
        module, found = self._form.module, dict[str, None]()
        for key, buffers in self._buffers.items():
            assert isinstance(module, torch.nn.Module)
            for name, fresh in self._copied_buffers(module, *key).items():
                is_dense = fresh.layout == torch.strided
                if is_dense and not same_bits(as_held(fresh), as_held(buffers[name])):
                    found[name] = None
        return list(found)

    def _copied_buffers(
        self, module: torch.nn.Module, device: torch.device, dtype: torch.dtype
    ) -> Tensors:
        """Those in the type of its parameters follow the case's, as under `module.to(dtype)`."""
        own = next((p.dtype for p in module.parameters()), None)
        copies = {}
        for name, buffer in module.named_buffers():
            if self._form.varied and name.rpartition(".")[2] in STATISTICS:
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


def _takes_weights(fn: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> bool:
    try:
        signature = inspect.signature(fn.forward if isinstance(fn, torch.nn.Module) else fn)
        signature.bind(*args, **kwargs)
    except (TypeError, ValueError):
        return True
    return any(p.kind == p.VAR_POSITIONAL for p in signature.parameters.values())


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
