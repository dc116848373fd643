"""Finds the tensors inside an object, such as a KV cache or a dataclass of weights."""

from collections.abc import Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any

import torch

from kernellab._check.tensors import Tensors
from kernellab._libraries.torch import MODULE_TABLES

_DEEPEST = 32


def has_members(value: object) -> bool:
    has_slots = hasattr(value, "__dict__") or hasattr(value, "__slots__")
    return has_slots and not isinstance(value, type | FunctionType | ModuleType)


def held_tensors(value: object, with_repeats: bool = False) -> Tensors:
    """Each is named by the attributes, keys and indices that lead to it.

    One that is held in several places is listed once, or `with_repeats` for each.
    """
    found: Tensors = {}
    seen = set()
    for name, tensor in _tensors_in(value, "", set(), _DEEPEST):
        if with_repeats or id(tensor) not in seen:
            seen.add(id(tensor))
            while name in found:
                name += "_"
            found[name] = tensor
    return found


def _tensors_in(
    value: Any, path: str, seen: set[int], depth: int
) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield path.strip("_"), value
        return
    if id(value) in seen or not depth:
        return
    seen.add(id(value))
    members: Mapping[Any, object] = {}
    if isinstance(value, Mapping):
        members = value
    elif isinstance(value, list | tuple):
        members = dict(enumerate(value))
    elif has_members(value):
        slots = {name: getattr(value, name, None) for name in getattr(value, "__slots__", ())}
        members = getattr(value, "__dict__", {}) | slots
    for name, member in members.items():
        is_plumbing = name in (table.name for table in MODULE_TABLES)
        yield from _tensors_in(member, path if is_plumbing else f"{path}_{name}", seen, depth - 1)
