"""The host's side of an MLIR file: the sizes and arguments of its gpu.launch_func.

The host's function is not run. Its buffers are replaced by the lab's tensors, and only the
arithmetic that leads to the launch is worked out.
"""

import operator
import re
import struct
from collections.abc import Callable, Mapping
from typing import Any

from kernellab._frontends.mlir.generic import Operation
from kernellab._frontends.mlir.source import Source
from kernellab._model.binary import Extent
from kernellab._model.errors import UsageError

_MAX_BITS = 64


def _truncated(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_SPELLINGS: dict[str, Callable[..., Any]] = {
    "addi add": operator.add,
    "subi sub": operator.sub,
    "muli mul": operator.mul,
    "divui divu floordivsi floordivs": operator.floordiv,
    "divsi divs": _truncated,
    "ceildivui ceildivsi ceildivu ceildivs": lambda a, b: -(-a // b),
    "remui remu": operator.mod,
    "remsi rems": lambda a, b: a - b * _truncated(a, b),
    "minui minsi minu mins": min,
    "maxui maxsi maxu maxs": max,
    "shrui shrsi shru shrs": operator.rshift,
    "shli shl": lambda a, b: a << min(b, _MAX_BITS),
    "index_cast index_castui casts castu extsi extui trunci": int,
    "sitofp uitofp": float,
    "select": lambda test, a, b: a if test else b,
}
_ARITHMETIC = {name: function for names, function in _SPELLINGS.items() for name in names.split()}
_ORDERINGS = (operator.lt, operator.le, operator.gt, operator.ge)
_PREDICATES = (operator.eq, operator.ne, *_ORDERINGS, *_ORDERINGS)
_CASTS = ("memref.cast", "memref.memory_space_cast")
_ALLOCATIONS = ("memref.alloc", "memref.alloca", "gpu.alloc", "memref.get_global")


class HostLaunch:
    def __init__(self, source: Source) -> None:
        self._source = source
        (self._host, self._launch), *others = source.launches
        if others:
            raise UsageError(
                f"{source.path} launches '{source.name}' {len(source.launches)} times, and the lab "
                "takes only one launch. Give that with --grid and --args."
            )
        self._definitions = {
            result.partition(":")[0]: operation
            for operation in self._before_launch()
            for result in operation.results
        }
        # Dependencies, three of the grid, three of the block, ..., arguments, a stream.
        sizes = re.findall(r"\d+", self._launch.attribute("operandSegmentSizes") or "")[1:]
        operands = iter(self._launch.operands)
        groups = [[next(operands) for _ in range(int(size))] for size in sizes]
        self._extents, self._arguments = [group[0] for group in groups[1:7]], groups[11]

    def _before_launch(self) -> list[Operation]:
        """Regions side by side reuse names, so the last definition before the use is the one."""
        operations = list(self._host.walk())
        return operations[: operations.index(self._launch)]

    def buffers(self) -> dict[str, str]:
        """The memrefs that reach the kernel, as the host declares them, each with its name."""
        pairs = zip(self._arguments, self._source.parameters, strict=True)
        roots = {self._root(value) for value, parameter in pairs if parameter.shape is not None}
        declared = dict(self._host.arguments) | {
            value: operation.head
            for value, operation in self._definitions.items()
            if operation.name in _ALLOCATIONS
        }
        for root in roots - declared.keys():
            raise self._unknown(root, "--args")
        return {v: self._source.name_at(text) or v for v, text in declared.items() if v in roots}

    def arguments(self, known: Mapping[str, Any]) -> list[Any]:
        """`known` has the `buffers`, and numbers by their names."""
        return self._values(self._arguments, known, "--args")

    def extent(self, role: str, known: Mapping[str, Any]) -> Extent:
        values = self._extents[:3] if role == "grid" else self._extents[3:]
        x, y, z = self._values(values, known, f"--{role}")
        if not all(isinstance(count, int) and 0 <= count < 2**31 for count in (x, y, z)):
            raise UsageError(f"{self._source.path} launches with the {role} {x, y, z}.")
        return x, y, z

    def operand_roots(self) -> list[str]:
        return [self._root(value) for value in self._arguments]

    def _root(self, value: str) -> str:
        value = value.removesuffix("#0")
        while value in self._definitions and self._definitions[value].name in _CASTS:
            value = self._definitions[value].operands[0].removesuffix("#0")
        return value

    def _values(self, wanted: list[str], known: Mapping[str, Any], flag: str) -> list[Any]:
        """Works forward through the function, leaving out whatever it cannot know."""
        values = {value: known[value] for value in known if value.startswith("%")}
        for value, located in self._host.arguments:
            name = self._source.name_at(located)
            if not located.startswith("memref") and name and name in known:
                values[value] = known[name]
        for operation in self._before_launch():
            operands = [values.get(self._root(value)) for value in operation.operands]
            if operation.results and all(operand is not None for operand in operands):
                try:
                    if (result := _evaluate(operation, operands)) is not None:
                        values[operation.results[0]] = result
                except (ArithmeticError, IndexError, TypeError, ValueError, struct.error):
                    continue
        for value in (value for value in map(self._root, wanted) if value not in values):
            raise self._unknown(value, flag)
        return [values[self._root(value)] for value in wanted]

    def _unknown(self, value: str, flag: str) -> UsageError:
        operation = self._definitions.get(value)
        located = operation.head if operation else dict(self._host.arguments).get(value, "")
        name = self._source.name_at(located)
        return UsageError(
            f"{self._source.path}: the lab cannot work out {f'%{name}' if name else 'a value'}, "
            f"which its gpu.launch_func takes. Give the launch with {flag}."
        )


def _evaluate(operation: Operation, operands: list[Any]) -> Any:
    dialect, _, name = operation.name.partition(".")
    if operation.name == "memref.dim":
        return operands[0].shape[operands[1]]
    if dialect not in ("arith", "index"):
        return None
    if name == "constant":
        return _constant(operation.attribute("value") or "")
    if name == "cmpi":
        return _PREDICATES[_constant(operation.attribute("predicate") or "")](*operands)
    result = _ARITHMETIC[name](*operands) if name in _ARITHMETIC else None
    return None if isinstance(result, int) and result.bit_length() > _MAX_BITS else result


def _constant(attribute: str) -> Any:
    text, _, type_ = attribute.partition(" : ")
    if text in ("true", "false"):
        return text == "true"
    if not type_.startswith("f"):
        return int(text)
    if text.startswith("0x"):  # Infinities, NaN, and whatever a decimal would not give exactly.
        code = {"f16": ">e", "f32": ">f", "f64": ">d"}.get(type_, "")
        return struct.unpack(code, int(text, 16).to_bytes(struct.calcsize(code), "big"))[0]
    return float(text)
