"""A model's updates of its buffers, such as a batch norm's running statistics.

A solution may name and order its own as it likes, so they are found by what a call does to them.
"""

from collections.abc import Callable
from typing import Any

import torch

from kernellab._check.module_attributes import Attributes, is_dense
from kernellab._check.module_updates import is_like
from kernellab._check.tensors import Tensors, same_bits
from kernellab._formats.suites.updates import Fn
from kernellab._model.errors import Unsupported

_BATCH_COUNT = "num_batches_tracked"
"""`F.batch_norm` leaves it alone. Where it matters, it shows in the running statistics."""


def updated_buffers(model: torch.nn.Module, initial: Tensors) -> list[str]:
    """Those that its calls so far have changed."""
    return [
        name
        for name, now in model.named_buffers()
        if name in initial and not name.endswith(_BATCH_COUNT) and is_like(now, initial[name])
        if not same_bits(now.to(initial[name]), initial[name])
    ]


class ModelUpdates:
    """Each call starts from what a first call, on `arguments`, leaves in those buffers.

    A mean that started at zero would hide how it decays.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        initial: Tensors,
        names: list[str],
        arguments: Callable[[], list[Any]],
    ) -> None:
        self._model, self._initial, self.names, self._arguments = model, initial, names, arguments
        self._start = dict(zip(names, self._left(initial, arguments()), strict=True))

    def of_reference(self, reference: Fn) -> Fn:
        return lambda *arguments: self._left(self._initial | self._start, arguments)

    def of_solution(self, solution: Fn) -> Fn:
        most = sum(tensor.numel() for tensor in self._start.values())
        initial = {
            n: t.detach().clone() for n, t in _tensors(solution).items() if t.numel() <= most
        }
        with torch.no_grad():
            solution(*self._arguments())
        after = _tensors(solution)
        changed = {
            name: after[name]
            for name, was in initial.items()
            if is_like(after.get(name), was) and not same_bits(after[name].to(was), was)
        }
        own = self._matched(initial, changed)
        start = {name: initial[name] for name in changed}
        start |= {own[name]: value for name, value in self._start.items()}

        def call(*arguments: Any, **keywords: Any) -> list[torch.Tensor]:
            tensors = _tensors(solution)
            for name, value in start.items():  # In place, since a CUDA graph may hold them.
                tensors[name].copy_(value.view(tensors[name].shape))
            solution(*arguments, **keywords)
            tensors = _tensors(solution)
            return [
                tensors[own[n]].reshape(t.shape).to(t, copy=True) for n, t in self._start.items()
            ]

        return call

    def _left(self, start: Tensors, arguments: Any) -> list[torch.Tensor]:
        state = {name: tensor.clone() for name, tensor in start.items()}
        with torch.no_grad():
            torch.func.functional_call(self._model, state, tuple(arguments))
        return [state[name] for name in self.names]

    def _matched(self, initial: Tensors, changed: Tensors) -> dict[str, str]:
        """The solution's name for each: the same, or that of the tensor that moved as it did."""

        def has_size(name: str, among: Tensors) -> bool:
            return name in among and among[name].numel() == self._start[name].numel()

        own = {name: name for name in self.names if has_size(name, changed)}
        free = {name: tensor for name, tensor in changed.items() if name not in own}
        for name in (name for name in self.names if name not in own):
            wanted = self._start[name]
            off = {n: _distance(t, wanted) for n, t in free.items() if t.numel() == wanted.numel()}
            nearest = min(off, key=off.__getitem__, default=None)
            if nearest and off[nearest] < _distance(self._initial[name], wanted) / 2:
                del free[nearest]
                own[name] = nearest
        # With no other tensor that could stand for it, one of its name has missed the update.
        has_others = any(tensor.is_floating_point() for tensor in free.values())
        own |= {
            n: n for n in self.names if n not in own and has_size(n, initial) and not has_others
        }
        if lacking := [name for name in self.names if name not in own]:
            raise Unsupported(f"The lab finds no tensor in it that follows {lacking[0]}.")
        return own


def _tensors(solution: object) -> Tensors:
    owner = getattr(solution, "__self__", solution)
    held = {name: value for name, value in Attributes(owner).values.items() if is_dense(value)}
    return held | dict(owner.named_parameters() if isinstance(owner, torch.nn.Module) else ())


def _distance(a: torch.Tensor, b: torch.Tensor) -> float:
    return float((a.detach().flatten().to(b.device).float() - b.flatten().float()).norm())
