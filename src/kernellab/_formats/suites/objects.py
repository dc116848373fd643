"""Arguments that are objects with tensors inside, such as a KV cache or a dataclass of weights."""

import copy
from dataclasses import dataclass
from typing import Any

import torch

from kernellab._check.held_tensors import has_members, held_tensors
from kernellab._libraries.torch import attribute_key, register_pytree_node, tree_leaves, tree_map


@dataclass(eq=False)
class _Template:
    """A copy of an object, with a mark in each tensor's place."""

    stripped: object
    marks: dict[str, torch.Tensor]

    def filled(self, tensors: Any) -> object:
        """Each call gets a new object, so one that counts its calls starts where it did."""
        memo = {
            id(mark): _like(mark, tensor)
            for mark, tensor in zip(self.marks.values(), tensors, strict=True)
        }
        return copy.deepcopy(self.stripped, memo)


@dataclass
class _Opened:
    """Flattens to the object's tensors, and unflattens to an object."""

    template: _Template
    tensors: dict[str, torch.Tensor]


register_pytree_node(
    _Opened,
    lambda opened: (list(opened.tensors.values()), opened.template),
    lambda tensors, template: template.filled(tensors),
    flatten_with_keys_fn=lambda opened: (
        [(attribute_key(name), tensor) for name, tensor in opened.tensors.items()],
        opened.template,
    ),
)


def with_objects_opened(arguments: dict[str, Any]) -> dict[str, Any]:
    opened: dict[str, Any] = tree_map(_opened, arguments)
    return opened


def has_objects(opened: dict[str, Any]) -> bool:
    leaves = tree_leaves(opened, is_leaf=lambda node: isinstance(node, _Opened))
    return any(isinstance(leaf, _Opened) for leaf in leaves)


def _opened(value: object) -> object:
    if isinstance(value, torch.Tensor) or not has_members(value):
        return value
    tensors = held_tensors(value)
    marks = {name: _like(tensor, torch.empty(0)) for name, tensor in tensors.items()}
    stripped = copy.deepcopy(value, {id(tensors[name]): mark for name, mark in marks.items()})
    return _Opened(_Template(stripped, marks), tensors)


def _like(model: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    is_weight = isinstance(model, torch.nn.Parameter)
    return torch.nn.Parameter(tensor, requires_grad=False) if is_weight else tensor
