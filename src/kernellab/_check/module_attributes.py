"""What a module or another object holds beside parameters, at any depth."""

import sys
from collections import deque
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch

from kernellab._check.held_tensors import has_members
from kernellab._libraries.torch import MODULE_TABLES

_DEEPEST = 6
_PLUMBING = frozenset(vars(torch.nn.Module())) - {"training"}
_, _BUFFERS, _ = (table.name for table in MODULE_TABLES)
_LIBRARIES = {*sys.stdlib_module_names, "torch", "triton", "numpy"}
"""Their objects, such as a logger or a compiled kernel, hold no state of the model's."""

_PLAIN = (bool, int, float, str, bytes, frozenset, type(None))


@dataclass(frozen=True)
class _Slots:
    owner: object

    def __getitem__(self, name: str) -> Any:
        return getattr(self.owner, name)

    def __setitem__(self, name: str, value: object) -> None:
        object.__setattr__(self.owner, name, value)


@dataclass(frozen=True)
class Place:
    """An item of a container. A tuple is rebuilt in its own place, which is `outer`."""

    container: Any
    key: Any
    outer: "Place | None" = None

    def get(self) -> Any:
        return (self.outer.get() if self.outer else self.container)[self.key]

    def put(self, value: object) -> None:
        if not self.outer:
            self.container[self.key] = value
            return
        items, kind = list(self.outer.get()), type(self.container)
        items[self.key] = value
        self.outer.put(kind(*items) if hasattr(kind, "__match_args__") else kind(items))


class Attributes:
    """A snapshot, which `restore` goes back to. It holds the tensors themselves, and no copies.

    Attributes:
        values: The tensors and plain values, under names such as `attention.cache.keys[0]`.
        places: Where each of those lies.
    """

    def __init__(self, root: object) -> None:
        self.values: dict[str, Any] = {}
        self.places: dict[str, Place] = {}
        self._saved: list[tuple[Any, Any]] = []
        modules = list(root.named_modules()) if isinstance(root, torch.nn.Module) else [("", root)]
        self._seen = {id(module) for _, module in modules}
        for path, module in modules:
            self._open(module, path, _DEEPEST)

    def changed_since(self, earlier: "Attributes") -> list[str]:
        """An update of a tensor in place is no change of the attribute."""
        names = earlier.values | self.values
        return [n for n in names if not is_same(earlier.values.get(n), self.values.get(n))]

    def restore(self) -> None:
        for container, items in self._saved:
            if isinstance(container, _Slots):
                for name, value in items.items():
                    container[name] = value
            elif _identities(container) != _identities(items):
                container.clear()
                (container.update if isinstance(container, dict | set) else container.extend)(items)

    def _open(self, owner: object, path: str, depth: int) -> None:
        table, skipped = getattr(owner, "__dict__", {}), set[str]()
        tables = [table]
        if isinstance(owner, torch.nn.Module):
            tables += [table[_BUFFERS]] if type(table[_BUFFERS]) is dict else []
            skipped = {*_PLUMBING, *_derived(owner)}
            own = (table[name] for name in _PLUMBING - {_BUFFERS} if name in table)
            self._saved += [(each, each.copy()) for each in own if type(each) in (dict, set)]
        members = [(each, dict(each)) for each in tables]
        if slots := [name for name in getattr(owner, "__slots__", ()) if hasattr(owner, name)]:
            members += [(_Slots(owner), {n: getattr(owner, n) for n in slots if n[:2] != "__"})]
        self._saved += members
        for container, items in members:
            for name in (name for name in items if name not in skipped):
                self._add(items[name], f"{path}.{name}".lstrip("."), Place(container, name), depth)

    def _add(self, value: Any, name: str, place: Place, depth: int) -> None:
        if isinstance(value, (torch.Tensor, set, *_PLAIN)):
            self.values[name], self.places[name] = value, place
            if isinstance(value, set):
                self._saved.append((value, value.copy()))
                self.values[name] = frozenset(value)
            return
        if id(value) in self._seen or not depth:
            return
        if isinstance(value, tuple):
            for at, item in enumerate(value):
                self._add(item, f"{name}[{at}]", Place(value, at, place), depth - 1)
            return
        self._seen.add(id(value))
        if isinstance(value, dict | list | deque):
            items = dict(value) if isinstance(value, dict) else dict(enumerate(value))
            self._saved.append((value, items if isinstance(value, dict) else list(value)))
            for key, item in items.items():
                self._add(item, f"{name}[{key!r}]", Place(value, key), depth - 1)
        elif _is_users(value):
            self._open(value, name, depth - 1)


class Isolated(torch.nn.Module):
    """An implementation that must leave no attribute changed, since its module is in use."""


def is_same(a: object, b: object) -> bool:
    """Tensors go by identity, and plain values by equality."""
    return a is b or (type(a) is type(b) and isinstance(a, _PLAIN) and a == b)


def is_dense(value: object) -> bool:
    """Whether it is a tensor that can be copied and compared, and no parameter."""
    if type(value) is not torch.Tensor or value.layout != torch.strided:
        return False
    return not (value.is_meta or value.is_quantized or value.is_nested)


def numbers_of(module: torch.nn.Module) -> dict[str, Place]:
    """The Python integers and flags that are attributes of it, or of a submodule."""
    return {
        f"{path}.{name}".lstrip("."): Place(vars(owner), name)
        for path, owner in module.named_modules()
        for name, value in vars(owner).items()
        if type(value) in (bool, int)
    }


def _is_users(value: object) -> bool:
    is_foreign = str(type(value).__module__).partition(".")[0] in _LIBRARIES
    return has_members(value) and (not is_foreign or isinstance(value, SimpleNamespace))


def _derived(owner: torch.nn.Module) -> set[str]:
    """`weight_norm` and `prune` compute `weight` in each call, from `weight_v` or `weight_orig`."""
    sources = (name.rpartition("_") for name, _ in owner.named_parameters(recurse=False))
    return {stem for stem, _, suffix in sources if suffix in ("v", "orig")}


def _identities(container: Any) -> list[int]:
    return [
        *map(id, container),
        *map(id, container.values() if isinstance(container, dict) else ()),
    ]
