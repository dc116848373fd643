"""Finds what a call of a module changes beside its inputs, and leaves the module as it was."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from kernellab._check.encodings import as_held
from kernellab._check.module_attributes import Attributes, is_dense, is_same
from kernellab._check.tensors import Tensors, same_bits
from kernellab._libraries.torch import tensor_version


class UpdateWatch:
    """Gives each call of a module its own copies of the buffers and tensor attributes.

    Attributes:
        changes: What the latest call changed, with the new values. It waits for the GPU.
    """

    def __init__(self, module: torch.nn.Module, ignored: Collection[str] = ()) -> None:
        self._module, self._ignored = module, ignored
        # As of now, since an implementation that calls the module leaves its caches there.
        values, buffers = Attributes(module).values, _buffers(module)
        self._kinds = {n: _kind(v) for n, v in values.items() if is_dense(v) and n not in buffers}
        self._carried: Tensors | None = None
        self._certain: Callable[[str, object], bool] = lambda name, now: False
        self.changes: Callable[[], dict[str, Any]] = dict

    def updates(self) -> dict[str, Any]:
        """The changes that cannot be the building of a cache.

        A cache is a new attribute or non-persistent buffer, or one that gets another shape. An
        attribute may also get another type or device.
        """
        return {name: now for name, now in self.changes().items() if self._certain(name, now)}

    @contextmanager
    def in_a_row(self) -> Iterator[None]:
        """Inside, each call starts from what the one before it left."""
        saved, self._carried = Attributes(self._module), {}
        try:
            yield
        finally:
            self._carried = None
            saved.restore()

    def bound(
        self, run: Callable[..., Any], start: Tensors, buffers: Collection[str], is_cpu: bool
    ) -> Callable[..., Any]:
        """`run` calls the module on a state like `start`, and leaves there what it assigns."""
        module, self.changes, start = self._module, dict, start | (self._carried or {})
        found, every = Attributes(module), dict(module.named_buffers(remove_duplicate=False))
        buffers = [name for name in buffers if getattr(start[name], "layout", 0) == torch.strided]
        given = {id(tensor) for name, tensor in every.items() if name in start}
        tied = {name for name, tensor in every.items() if id(tensor) in given}
        held = {name: t for name, t in found.values.items() if is_dense(t) and name not in tied}
        before = {name: tensor.cpu() if is_cpu else tensor for name, tensor in held.items()}
        before |= {name: start[name] for name in buffers}
        copies = {id(tensor): tensor.detach().clone() for tensor in before.values()}
        lent = {name: copies[id(tensor)] for name, tensor in before.items()}
        versions = {name: tensor_version.of(tensor) for name, tensor in lent.items()}

        def has_changed(name: str, now: Any) -> bool:
            """A cache may be written with the values that it holds already."""
            if name not in before:
                return name not in found.values or not is_same(found.values[name], now)
            if not is_like(now, before[name]):
                return True
            is_written = now is lent[name] and tensor_version.of(now) != versions[name]
            return is_written or not same_bits(as_held(before[name].to(now)), as_held(now.detach()))

        def call(**tuned: Any) -> Any:
            state = start | {name: lent[name] for name in buffers}
            try:
                for name in held:
                    found.places[name].put(lent[name])
                returned = run(state, **tuned)
                after = dict.fromkeys(found.values) | Attributes(module).values
                made = {n for n in _buffers(module) if n not in start and _is_persistent(module, n)}
            finally:
                if self._carried is None:
                    found.restore()
            weights = {id(tensor) for tensor in start.values()}  # An RNN lists its weights again.
            after = {
                name: now
                for name, now in after.items()
                if id(now) not in weights and name not in start and name not in self._ignored
            }
            after |= {name: state[name] for name in buffers}
            if self._carried is not None:
                self._carried |= {name: state[name] for name in buffers}
            self.changes = lambda: {n: now for n, now in after.items() if has_changed(n, now)}
            self._certain = lambda name, now: name in made or self._is_update(name, now, lent)
            return returned

        return call

    def _is_update(self, name: str, now: object, lent: Tensors) -> bool:
        if name in self._kinds:
            return now is lent.get(name) or _kind(now) == self._kinds[name]
        own = _buffers(self._module).get(name)
        return own is not None and (is_like(now, own) or _is_persistent(self._module, name))


def is_like(value: object, buffer: torch.Tensor) -> bool:
    """A floating-point buffer may be replaced by one of another precision."""
    if not isinstance(value, torch.Tensor) or value.shape != buffer.shape:
        return False
    return value.is_floating_point() == buffer.is_floating_point()


def _kind(value: object) -> object:
    return (value.shape, value.dtype, value.device) if isinstance(value, torch.Tensor) else None


def _buffers(module: torch.nn.Module) -> Tensors:
    return dict(module.named_buffers())


def _is_persistent(module: torch.nn.Module, name: str) -> bool:
    buffer = module.get_buffer(name)
    return any(each is buffer for each in module.state_dict(keep_vars=True).values())
