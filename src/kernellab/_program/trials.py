"""Makes a function of the program safe to call many times, on the arguments of one call."""

import copy
import inspect
import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch

from kernellab._check.constant_weights import draw_weight, is_constant
from kernellab._check.encodings import is_real
from kernellab._check.held_tensors import has_members, held_tensors
from kernellab._check.module_attributes import Isolated
from kernellab._libraries.torch import tree_leaves, tree_map, tree_map_only
from kernellab._program.watching import tensors_in

Fn = Callable[..., Any]
_SMALL = 2.0**-9


class _Method(Isolated):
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

        def call(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = tree_map(_fresh, (args, kwargs))
            results = self.with_state(bound(*args, **kwargs), (args, kwargs))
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
        weights = (w for w in (*own, *given) if isinstance(w, torch.nn.Parameter))
        constants = {weight: weight.data for weight in weights if is_constant(weight)}
        try:
            for seed, (weight, value) in enumerate(constants.items()):
                with torch.inference_mode(value.is_inference()):
                    weight.data = value.clone()
                    draw_weight(weight, seed)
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
        def opened(leaf: object) -> object:
            return (
                list(held_tensors(leaf, with_repeats=True).values()) if _is_object(leaf) else leaf
            )

        state = [opened(leaf) for leaf in tree_leaves(arguments) if _is_object(leaf)]
        return [tree_map(opened, returned), state]


def _is_object(leaf: object) -> bool:
    return has_members(leaf) and not (callable(leaf) or isinstance(leaf, torch.Tensor))


def _fresh(leaf: object) -> object:
    if not _is_object(leaf):
        return leaf
    return copy.deepcopy(leaf, {id(t): t.detach().clone() for t in held_tensors(leaf).values()})
