"""State that a suite's reference updates beside its results, which no suite's own check reads."""

from collections.abc import Callable
from typing import Any, Protocol

import torch

from kernellab._check.failures import Wrong
from kernellab._check.held_tensors import has_members
from kernellab._check.module_attributes import Attributes, is_dense
from kernellab._libraries.torch import tensor_version, tree_leaves

Fn = Callable[..., Any]


class Updates(Protocol):
    """Turns functions of the suite's arguments into ones that return the state which they leave."""

    names: list[str]

    def of_reference(self, reference: Fn) -> Fn: ...

    def of_solution(self, solution: Fn) -> Fn:
        """Raises Unsupported if its state cannot be found."""


class ObjectUpdates:
    """Of the tensors and numbers in arguments such as a KV cache, found by calling `reference`.

    A tensor that the reference returns is judged as a result, and may be a mere output buffer.
    """

    def __init__(self, reference: Fn, arguments: list[Any], device: torch.device) -> None:
        objects, self._device = _objects(arguments), device
        before = [Attributes(each) for each in objects]
        tensors = [t for each in before for t in each.values.values() if is_dense(t)]
        versions = {id(tensor): tensor_version.of(tensor) for tensor in tensors}
        results = tree_leaves(reference(*arguments))
        returned = {(t.data_ptr(), t.shape) for t in results if torch.is_tensor(t)}
        after = [Attributes(each) for each in objects]
        assigned: dict[tuple[int, str], Any] = {
            (at, name): now.values.get(name)
            for at, now in enumerate(after)
            for name in now.changed_since(before[at])
        }
        written = {
            (at, name): value
            for at, now in enumerate(after)
            for name, value in now.values.items()
            if id(value) in versions and tensor_version.of(value) != versions[id(value)]
        }
        if any(map(torch.is_tensor, assigned.values())):  # One may be a table that is built once.
            again = _assigned_again(reference, arguments, after)
            assigned = {p: v for p, v in assigned.items() if again is None or _whole(*p) in again}
        self._places = [
            place
            for place, value in (written | assigned).items()
            if type(value) in (bool, int, float)
            or (is_dense(value) and (value.data_ptr(), value.shape) not in returned)
        ]
        self.names = [f"{type(objects[at]).__name__}.{name}" for at, name in self._places]

    def of_reference(self, reference: Fn) -> Fn:
        return self.of_solution(reference)

    def of_solution(self, solution: Fn) -> Fn:
        def call(*arguments: Any, **keywords: Any) -> list[torch.Tensor]:
            objects = _objects(arguments)
            solution(*arguments, **keywords)
            left = [Attributes(each).values for each in objects]
            values = [left[at].get(name) for at, name in self._places]
            for name, value in zip(self.names, values, strict=True):
                if not isinstance(value, torch.Tensor | int | float):
                    raise Wrong(f"It leaves no value in {name}.")
            return [torch.as_tensor(value, device=self._device).clone() for value in values]

        return call


def _objects(arguments: object) -> list[object]:
    leaves = tree_leaves(arguments)
    return [leaf for leaf in leaves if has_members(leaf) and not torch.is_tensor(leaf)]


def _assigned_again(
    reference: Fn, arguments: list[Any], earlier: list[Attributes]
) -> set[tuple[int, str]] | None:
    """By the same call. None if that fails, as it does on a full cache."""
    try:
        reference(*arguments)
    except torch.OutOfMemoryError:
        raise
    except Exception:
        return None
    return {
        _whole(at, name)
        for at, each in enumerate(_objects(arguments))
        for name in Attributes(each).changed_since(earlier[at])
    }


def _whole(at: int, name: str) -> tuple[int, str]:
    """A list that grows gets another item each time."""
    return at, name.partition("[")[0]
