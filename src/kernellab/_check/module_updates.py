"""Finds what a call of a module changes beside its inputs, and leaves the module as it was."""

from collections.abc import Callable, Collection
from typing import Any

import torch

from kernellab._check.encodings import as_held
from kernellab._check.module_attributes import SavedAttributes, unregistered_tensors, value_at
from kernellab._check.tensors import Tensors, same_bits
from kernellab._libraries.torch import tensor_version


class UpdateWatch:
    """Gives each call of a reference its own copies of the buffers and tensor attributes.

    A cache that the call builds is no update. That is a non-persistent buffer that gets another
    shape, or an attribute that gets another shape, type or device.
    """

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module
        # As of now, since an implementation that calls the module leaves its caches there.
        places = unregistered_tensors(module)
        self._kinds = {name: _kind(value_at(place)) for name, place in places.items()}
        self.updates: Callable[[], dict[str, Any]] = dict
        """What the latest call changed, with the new values. It waits for the GPU."""
        self.counters: list[str] = []
        """The Python numbers and flags that it changed."""

    def bound(
        self, run: Callable[[Tensors], Any], start: Tensors, buffers: Collection[str], is_cpu: bool
    ) -> Callable[[], Any]:
        """`run` calls the module on a state like `start`, and leaves there what it assigns."""
        module, self.updates = self._module, dict
        places = {n: at for n, at in unregistered_tensors(module).items() if n in self._kinds}
        buffers = [name for name in buffers if start[name].layout == torch.strided]
        before = {name: start[name] for name in buffers}
        for name, (container, key) in places.items():
            before[name] = container[key].cpu() if is_cpu else container[key]
        lent = {name: tensor.detach().clone() for name, tensor in before.items()}
        versions = {name: tensor_version.of(tensor) for name, tensor in lent.items()}

        def has_changed(name: str, now: Any) -> bool:
            """A cache may be written with the values that it holds already."""
            if not is_like(now, before[name]):
                return True
            is_written = now is lent[name] and tensor_version.of(now) != versions[name]
            return is_written or not same_bits(as_held(before[name].to(now)), as_held(now.detach()))

        def call() -> Any:
            state = start | {name: lent[name] for name in buffers}
            saved, known = SavedAttributes(module), dict(module.named_buffers())
            try:
                for name, (container, key) in places.items():
                    container[key] = lent[name]
                returned = run(state)
                after = {name: value_at(place) for name, place in places.items()}
                made = {n: t for n, t in module.named_buffers() if n not in known}
                self.counters = [] if made else saved.changed_numbers()
                made = {n: t for n, t in made.items() if _is_persistent(module, t)}
            finally:
                saved.restore()
            given = {id(tensor) for tensor in start.values()}  # An RNN lists its weights again.
            after = {name: now for name, now in after.items() if id(now) not in given}
            after |= {name: state[name] for name in buffers}
            self.updates = lambda: (
                made
                | {
                    name: now
                    for name, now in after.items()
                    if has_changed(name, now) and not self._is_cache(name, now, now is lent[name])
                }
            )
            return returned

        return call

    def _is_cache(self, name: str, now: object, is_in_place: bool) -> bool:
        if name in self._kinds:
            return not is_in_place and _kind(now) != self._kinds[name]
        own = dict(self._module.named_buffers())[name]
        return not is_like(now, own) and not _is_persistent(self._module, own)


def is_like(value: object, buffer: torch.Tensor) -> bool:
    """A floating-point buffer may be replaced by one of another precision."""
    if not isinstance(value, torch.Tensor) or value.shape != buffer.shape:
        return False
    return value.is_floating_point() == buffer.is_floating_point()


def _kind(value: object) -> object:
    return (value.shape, value.dtype, value.device) if isinstance(value, torch.Tensor) else None


def _is_persistent(module: torch.nn.Module, buffer: torch.Tensor) -> bool:
    return any(each is buffer for each in module.state_dict(keep_vars=True).values())
