"""Makes a function of the program safe to call many times, on the arguments of one call."""

import copy
import inspect
import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import ModuleType
from typing import Any

import torch

from kernellab._check.encodings import is_real
from kernellab._libraries.torch import tree_map, tree_map_only
from kernellab._program.watching import tensors_in

Fn = Callable[..., Any]
_DEEPEST = 4
_SMALL = 2.0**-9
_SIZE_OF_ZEROS = 0.5


class _Method(torch.nn.Module):
    """A method of a module, as a module. The check may draw on its buffers as on its weights."""

    def __init__(self, module: torch.nn.Module, fn: Fn, with_buffers: bool) -> None:
        super().__init__()
        self.self, self.forward, self._with_buffers = module, fn, with_buffers

    def named_parameters(self, *args: Any, **kwargs: Any) -> Iterator[tuple[str, Any]]:
        buffers = self.named_buffers() if self._with_buffers else ()
        return itertools.chain(super().named_parameters(*args, **kwargs), buffers)


class Trial:
    """One call. An object among its arguments, such as a KV cache, counts among its results.

    Attributes:
        args: Without `self`, if that is a module.
    """

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.module = args[0] if args and isinstance(args[0], torch.nn.Module) else None
        self.args, self.kwargs = args[self.module is not None :], kwargs

    @property
    def has_buffers(self) -> bool:
        return self.module is not None and any(True for _ in self.module.buffers())

    def repeatable(self, fn: Fn, with_buffers: bool) -> Fn:
        """Each call gets copies of those objects, and leaves the module's attributes alone."""
        bound = fn if self.module is None else partial(fn, self.module)
        modules = list(self.module.modules()) if self.module is not None else []

        def call(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = tree_map(_fresh, (args, kwargs))
            attributes = [dict(vars(module)) for module in modules]
            try:
                results = self.with_state(bound(*args, **kwargs), (args, kwargs))
            finally:
                for module, earlier in zip(modules, attributes, strict=True):
                    vars(module).clear()
                    vars(module).update(earlier)
            # The check overwrites results, and one may be a table that the model keeps.
            given = {tensor.untyped_storage().data_ptr() for tensor in tensors_in((args, kwargs))}
            own = lambda t: t if t.untyped_storage().data_ptr() in given else t.clone()  # noqa: E731
            return tree_map_only(torch.Tensor, own, results)

        with suppress(TypeError, ValueError):
            vars(call)["__signature__"] = inspect.signature(bound)
        return call if self.module is None else _Method(self.module, call, with_buffers)

    @contextmanager
    def varying_constants(self) -> Iterator[bool]:
        """A new model's ones and zeros would hide that a kernel ignores a weight. Gives whether
        it has any."""
        own = self.module.parameters() if self.module is not None else ()
        given = tensors_in((self.args, self.kwargs))
        constants = {w: w.data for w in (*own, *given) if _is_constant_weight(w)}
        generator = torch.Generator().manual_seed(0)
        try:
            for weight, value in constants.items():
                with torch.inference_mode(value.is_inference()):
                    noise = torch.rand(value.shape, generator=generator, device="cpu") - 0.5
                    size = abs(float(value.max())) or _SIZE_OF_ZEROS
                    weight.data = value.clone().add_(noise.to(value), alpha=size)
            yield bool(constants)
        finally:
            for weight, value in constants.items():
                weight.data = value

    def scaled_down(self) -> tuple[tuple[Any, ...], dict[str, Any], int] | None:
        """With its first tensor divided by a power of two, to where an epsilon shows.

        Values of one sign are left alone: they may be probabilities, or scales.
        """
        floats = (t for t in tensors_in((self.args, self.kwargs)) if is_real(t.dtype))
        if (first := next(floats, None)) is None or first.itemsize == 1 or not first.numel():
            return None
        with torch.no_grad():
            size = float(first.float().square().mean().sqrt())
            if not 2 * _SMALL < size < math.inf or not first.min() < 0 < first.max():
                return None
            power = round(math.log2(size / _SMALL))
            small = (first * 2.0**-power).requires_grad_(first.requires_grad)
        args, kwargs = tree_map(lambda x: small if x is first else x, (self.args, self.kwargs))
        return args, kwargs, power

    def with_state(self, returned: object, arguments: object) -> list[object]:
        state: list[torch.Tensor] = []
        tree_map(lambda leaf: state.extend(_held(leaf)) if _is_object(leaf) else None, arguments)
        return [tree_map(lambda leaf: _held(leaf) if _is_object(leaf) else leaf, returned), state]


def _is_constant_weight(tensor: torch.Tensor) -> bool:
    is_weight = isinstance(tensor, torch.nn.Parameter) and is_real(tensor.dtype)
    if not is_weight or tensor.itemsize == 1 or tensor.numel() < 2:
        return False
    return bool(tensor.data.min() == tensor.data.max())


def _is_object(leaf: object) -> bool:
    is_shared = callable(leaf) or isinstance(leaf, torch.Tensor | ModuleType)
    return hasattr(leaf, "__dict__") and not is_shared


def _fresh(leaf: object) -> object:
    if not _is_object(leaf):
        return leaf
    return copy.deepcopy(leaf, {id(tensor): tensor.detach().clone() for tensor in _held(leaf)})


def _held(item: object, depth: int = _DEEPEST) -> list[torch.Tensor]:
    if isinstance(item, torch.Tensor):
        return [item]
    item = vars(item) if _is_object(item) else item
    members = item.values() if isinstance(item, dict) else item
    if not depth or not isinstance(item, dict | list | tuple):
        return []
    return [tensor for member in members for tensor in _held(member, depth - 1)]  # type: ignore[attr-defined]
