"""Writes a recorded call as a function of plain torch, which needs nothing of the model."""

import math
import re
from dataclasses import dataclass
from typing import Any

import torch

from kernellab._check.examples.arguments import free_name
from kernellab._model.errors import Unsupported
from kernellab._program.call_tree import Node, Value, values_in
from kernellab._program.units import Unit

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "truediv": "/", "matmul": "@"}
_INFIX |= {"pow": "**", "and": "&", "or": "|", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_CONSTANTS = (torch.dtype, torch.layout, torch.memory_format)


@dataclass(frozen=True)
class Reference:
    """
    Attributes:
        source: Defines `reference`, which takes the unit's operands and then the `scalars`.
        fixed: Sizes that its constants may have been computed from.
    """

    source: str
    scalars: tuple[tuple[str, float], ...]
    fixed: frozenset[int]


def reference_of(unit: Unit) -> Reference:
    """Raises Unsupported, with a reason that completes "It ..."."""
    nodes = list(unit.node.walk())
    if unit.node.kind in ("optimizer", "autograd") or unit.name in ("backward", "grad"):
        raise Unsupported("is no call of the model's")
    if unit.alone or any(node.is_opaque for node in nodes):
        raise Unsupported("launches a kernel of its own, or reads values on the host")
    if not unit.operands:
        raise Unsupported("takes no tensor")
    writer = _Writer(unit)
    lines = [line for node in nodes if node.call and (line := writer.statement(node))]
    results = [writer.text(value) for value in values_in(unit.node.result)]
    if len(results) == 1 and lines and lines[-1].startswith(f"{results[0]} = "):
        results = [lines.pop().partition(" = ")[2]]
    lines += [f"return {', '.join(results)}"] if results else []
    head = [f"def reference({', '.join([*unit.operands, *writer.scalars])}):"]
    if dtype := unit.node.autocast:
        device = next(iter(unit.operands))
        head.append(f"    with torch.autocast({device}.device.type, {dtype}):")
    source = "\n".join([*head, *("    " * len(head) + line for line in lines)])
    sized = [value for node in nodes for value in node.sized]
    fixed = frozenset(size for value in sized for size in value.shape)
    return Reference(source, tuple(writer.scalars.items()), fixed)


class _Writer:
    def __init__(self, unit: Unit) -> None:
        self._names = {value: name for name, value in unit.operands.items()}
        self._operands, self._numbers = unit.operands, unit.node.numbers
        self.scalars: dict[str, float] = {}

    def statement(self, node: Node) -> str | None:
        """None for a call that did nothing, as a cast to the same type."""
        expression = self._expression(node)
        results = values_in(node.result)
        if all(value in self._names for value in results):
            return expression if node.launches else None
        names = []
        for each in node.result if isinstance(node.result, tuple | list) else [node.result]:
            if isinstance(each, Value) and each not in self._names:
                count = len(self._names) - len(self._operands) + 1
                self._names[each] = free_name(f"t{count}", self._names.values())
                names.append(self._names[each])
            else:
                names.append("_")
        comma = "," * (len(names) == 1 and not isinstance(node.result, Value))
        return f"{', '.join(names)}{comma} = {expression}"

    def _expression(self, node: Node) -> str:
        assert node.call
        func, args, kwargs = node.call
        target, name = str(node.target), node.name
        if not all(part.isidentifier() for part in target.split(".")):
            raise Unsupported(f"calls {target}, which has no name to call it by")
        if name in ("__getitem__", "__setitem__"):
            index = args[1] if isinstance(args[1], tuple) and len(args[1]) > 1 else [args[1]]
            item = f"{self.text(args[0])}[{', '.join(map(self._index, index))}]"
            return item if name == "__getitem__" else f"{item} = {self.text(args[2])}"
        words = [*map(self.text, args), *(f"{k}={self.text(v)}" for k, v in kwargs.items())]
        if not target.startswith("torch.Tensor.") or not isinstance(args[0], Value):
            return f"{re.sub('^torch.nn.functional', 'F', target)}({', '.join(words)})"
        if getattr(func, "__name__", "") == "__get__":
            return f"{words[0]}.{name}"
        if (
            (sign := _INFIX.get(name.strip("_")))
            and len(args) == 2 == len(words)
            and (name.startswith("__") or not name.endswith("_"))
        ):
            return f"{words[0]} {sign} {words[1]}"
        return f"{words[0]}.{name}({', '.join(words[1:])})"

    def _index(self, item: object) -> str:
        if not isinstance(item, slice):
            return self.text(item)
        ends = ("" if end is None else self.text(end) for end in (item.start, item.stop, item.step))
        return ":".join(ends).removesuffix(":" * (item.step is None))

    def text(self, item: Any) -> str:
        first = next(iter(self._operands))
        if isinstance(item, Value) and item in self._names:
            return self._names[item]
        if isinstance(item, tuple | list):
            inner = ", ".join(map(self.text, item))
            return f"[{inner}]" if isinstance(item, list) else f"({inner}{',' * (len(item) == 1)})"
        if type(item) is float:
            return self._float(item)
        if item is ...:
            return "..."
        if item is None or type(item) in (bool, int, str):
            return repr(item)
        if isinstance(item, torch.device):
            return f"{first}.device"
        if isinstance(item, torch.dtype) and item.is_floating_point:
            same = (name for name, value in self._operands.items() if value.dtype == item)
            return f"{name}.dtype" if (name := next(same, None)) else str(item)
        if isinstance(item, _CONSTANTS):
            return str(item)
        raise Unsupported(f"passes a {type(item).__name__} to torch")

    def _float(self, number: float) -> str:
        """One that the function was given by name, such as an epsilon, stays a parameter."""
        for name, given in self._numbers.items():
            if given is number and math.isfinite(number):
                self.scalars[name := free_name(name, self._operands)] = number
                return name
        return repr(number) if math.isfinite(number) else f'float("{number}")'
