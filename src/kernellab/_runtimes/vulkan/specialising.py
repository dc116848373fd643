"""The shared memory of a shader whose arrays are sized by specialisation constants."""

import contextlib
import functools
import operator
from collections.abc import Callable, Mapping
from dataclasses import replace

from kernellab._binaries.spirv.module import Decoration, Instruction, Module, Op, Words
from kernellab._binaries.spirv.shader import shader_interface

_SPEC_CONSTANT_OP, _COMPOSITE_EXTRACT = 52, 81
_ARITHMETIC: dict[int, Callable[[int, int], int]] = {
    128: operator.add,
    130: operator.sub,
    132: operator.mul,
    134: operator.floordiv,
    135: operator.floordiv,
    194: operator.rshift,
    196: lambda value, places: value << min(places, 32),
}
_LARGEST = (1 << 31) - 1


@functools.lru_cache(256)
def shared_bytes(module: Module, entry: str, constants: tuple[tuple[int, bytes], ...]) -> int:
    """An array whose length takes more than plain arithmetic on integers counts as empty."""
    lengths = _integers(module, dict(constants))
    fixed = tuple(
        Instruction(Op.CONSTANT, (*operands[:2], lengths[operands[1]]))
        if op in (Op.SPEC_CONSTANT, _SPEC_CONSTANT_OP) and operands[1:] and operands[1] in lengths
        else Instruction(op, operands)
        for op, operands in module.instructions
    )
    return shader_interface(replace(module, instructions=fixed), entry).shared_bytes


def _integers(module: Module, given: Mapping[int | None, bytes]) -> dict[int, int]:
    """By their ids. It leaves out those for which a sign would matter."""
    values: dict[int, int] = {}
    composites: dict[int, Words] = {}
    for op, operands in module.instructions:
        value = None
        if op in (Op.CONSTANT, Op.SPEC_CONSTANT):
            spec_id = module.number(operands[1], Decoration.SPEC_ID)
            value = int.from_bytes(given[spec_id], "little") if spec_id in given else operands[2]
        elif op in (Op.CONSTANT_COMPOSITE, Op.SPEC_CONSTANT_COMPOSITE):
            composites[operands[1]] = operands[2:]
        elif op == _SPEC_CONSTANT_OP and len(operands) == 5:
            operation, left, right = operands[2:]
            if operation == _COMPOSITE_EXTRACT and right < len(composites.get(left, ())):
                value = values.get(composites[left][right])
            elif operation in _ARITHMETIC and left in values and right in values:
                with contextlib.suppress(ZeroDivisionError):
                    value = _ARITHMETIC[operation](values[left], values[right])
        if value is not None and 0 <= value <= _LARGEST:
            values[operands[1]] = value
    return values
