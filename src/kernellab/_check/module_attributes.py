"""What a module holds beside its parameters and buffers, which `functional_call` leaves alone."""

from collections.abc import Collection, Iterator
from typing import Any

import torch

from kernellab._libraries.torch import MODULE_TABLES

Place = tuple[Any, Any]
"""A dict or list, and a key to it."""


class SavedAttributes:
    """Those of each submodule, and the items of those that are dicts, lists or sets."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._tables = {path: vars(owner) for path, owner in module.named_modules()}
        tables = self._tables.values()
        inner = [v for table in tables for v in table.values() if type(v) in (dict, list, set)]
        self._saved: list[tuple[Any, Any]] = [(each, each.copy()) for each in (*tables, *inner)]

    def changed_numbers(self) -> list[str]:
        """Not those that changed with another attribute, as a cache's length does."""
        found = []
        for (path, now), (_, was) in zip(self._tables.items(), self._saved, strict=False):
            changed = [name for name in now if now[name] is not was.get(name)]
            if all(type(was.get(name)) in (bool, int, float) for name in changed):
                found += [f"{path}.{name}".lstrip(".") for name in changed]
        return found

    def restore(self) -> None:
        for container, items in self._saved:
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(items)


def unregistered_tensors(module: torch.nn.Module) -> dict[str, Place]:
    """Where it holds dense tensors that are neither parameters nor buffers."""
    return {
        f"{path}.{name}".lstrip("."): (container, key)
        for path, owner in module.named_modules()
        for name, (container, key) in _places(owner)
        if type(value := container[key]) is torch.Tensor
        and value.layout == torch.strided
        and not (value.is_meta or value.is_quantized or value.is_nested)
    }


def places_of(module: torch.nn.Module, names: Collection[str]) -> list[Place]:
    """Of those attributes that it has."""
    return [
        (vars(owner), name)
        for path, owner in (module.named_modules() if names else ())
        for name in vars(owner)
        if f"{path}.{name}".lstrip(".") in names
    ]


def value_at(place: Place) -> object:
    container, key = place
    return (container if isinstance(container, dict) else dict(enumerate(container))).get(key)


def _places(owner: torch.nn.Module) -> Iterator[tuple[str, Place]]:
    # `weight_norm` and `prune` compute `weight` in each call, from `weight_v` or `weight_orig`.
    sources = (name.rpartition("_") for name, _ in owner.named_parameters(recurse=False))
    derived = {stem for stem, _, suffix in sources if suffix in ("v", "orig")}
    skipped = {*derived, *(table.name for table in MODULE_TABLES)}
    for name, value in vars(owner).items():
        if name not in skipped:
            yield name, (vars(owner), name)
            if type(value) in (dict, list):
                keys = value if isinstance(value, dict) else range(len(value))
                yield from ((f"{name}[{key!r}]", (value, key)) for key in keys)
