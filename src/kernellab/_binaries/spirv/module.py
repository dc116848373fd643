"""A SPIR-V module as a list of instructions."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from kernellab._files.reading import read_at_most
from kernellab._model.errors import UsageError, suggest

MAX_MODULE_BYTES = 64 << 20
_MAGIC = 0x07230203
_HEADER_WORDS = 5


class Op(IntEnum):
    NAME = 5
    MEMBER_NAME = 6
    EXTENSION = 10
    ENTRY_POINT = 15
    EXECUTION_MODE = 16
    CAPABILITY = 17
    TYPE_BOOL = 20
    TYPE_INT = 21
    TYPE_FLOAT = 22
    TYPE_VECTOR = 23
    TYPE_ARRAY = 28
    TYPE_RUNTIME_ARRAY = 29
    TYPE_STRUCT = 30
    TYPE_POINTER = 32
    TYPE_FUNCTION = 33
    CONSTANT = 43
    CONSTANT_COMPOSITE = 44
    SPEC_CONSTANT_TRUE = 48
    SPEC_CONSTANT_FALSE = 49
    SPEC_CONSTANT = 50
    SPEC_CONSTANT_COMPOSITE = 51
    FUNCTION = 54
    FUNCTION_PARAMETER = 55
    FUNCTION_END = 56
    FUNCTION_CALL = 57
    VARIABLE = 59
    ARRAY_LENGTH = 68
    DECORATE = 71
    MEMBER_DECORATE = 72
    EXECUTION_MODE_ID = 331


class Decoration(IntEnum):
    SPEC_ID = 1
    BUFFER_BLOCK = 3
    ARRAY_STRIDE = 6
    BUILT_IN = 11
    ALIASED = 20
    BINDING = 33
    DESCRIPTOR_SET = 34
    OFFSET = 35
    FUNC_PARAM_ATTR = 38
    LINKAGE_ATTRIBUTES = 41


# The operands that each must have, so that its readers need not count them.
_FEWEST_OPERANDS = {
    op: count
    for count, ops in {
        1: (Op.EXTENSION, Op.CAPABILITY, Op.TYPE_BOOL, Op.TYPE_STRUCT),
        2: (
            *(Op.NAME, Op.EXECUTION_MODE, Op.EXECUTION_MODE_ID, Op.DECORATE, Op.TYPE_FLOAT),
            *(Op.TYPE_RUNTIME_ARRAY, Op.TYPE_FUNCTION, Op.FUNCTION_PARAMETER),
            *(Op.CONSTANT_COMPOSITE, Op.SPEC_CONSTANT_COMPOSITE),
            *(Op.SPEC_CONSTANT_TRUE, Op.SPEC_CONSTANT_FALSE),
        ),
        3: (
            *(Op.MEMBER_NAME, Op.MEMBER_DECORATE, Op.ENTRY_POINT, Op.TYPE_INT, Op.TYPE_VECTOR),
            *(Op.TYPE_ARRAY, Op.TYPE_POINTER, Op.CONSTANT, Op.SPEC_CONSTANT, Op.VARIABLE),
            Op.FUNCTION_CALL,
        ),
        4: (Op.FUNCTION,),
    }.items()
    for op in map(int, ops)
}

Words = tuple[int, ...]


class Instruction(NamedTuple):
    op: int
    operands: Words


class EntryPoint(NamedTuple):
    name: str
    model: int
    function: int


def text_of(words: Words) -> str:
    return struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0].decode(errors="replace")


def words_of(text: str) -> Words:
    count = len(text.encode()) // 4 + 1
    return struct.unpack(f"<{count}I", text.encode().ljust(4 * count, b"\0"))


@dataclass(frozen=True, repr=False, eq=False)
class Module:
    """`origin` names it in messages. All its ids are below `bound`."""

    origin: str
    version: int
    generator: int
    bound: int
    instructions: tuple[Instruction, ...]

    def encode(self) -> bytes:
        words = [_MAGIC, self.version, self.generator, self.bound, 0]
        for op, operands in self.instructions:
            words += [(len(operands) + 1) << 16 | op, *operands]
        return struct.pack(f"<{len(words)}I", *words)

    def each(self, *ops: int) -> Iterator[Words]:
        return (operands for op, operands in self.instructions if op in ops)

    def damaged(self, why: str) -> UsageError:
        return _damaged(self.origin, why)

    @cached_property
    def capabilities(self) -> list[int]:
        return [operands[0] for operands in self.each(Op.CAPABILITY)]

    @cached_property
    def extensions(self) -> list[str]:
        return [text_of(operands) for operands in self.each(Op.EXTENSION)]

    @cached_property
    def names(self) -> dict[int, str]:
        return {operands[0]: text_of(operands[1:]) for operands in self.each(Op.NAME)}

    @cached_property
    def entry_points(self) -> list[EntryPoint]:
        return [EntryPoint(text_of(o[2:]), o[0], o[1]) for o in self.each(Op.ENTRY_POINT)]

    @cached_property
    def functions(self) -> dict[int, list[Instruction]]:
        """What lies between each OpFunction and its end."""
        functions: dict[int, list[Instruction]] = {}
        body: list[Instruction] | None = None
        for instruction in self.instructions:
            if instruction.op == Op.FUNCTION and body is None:
                body = functions[instruction.operands[1]] = []
            elif instruction.op == Op.FUNCTION_END:
                body = None
            elif body is not None:
                body.append(instruction)
        if body is not None:
            raise self.damaged("it is cut off inside a function")
        return functions

    @cached_property
    def _decorations(self) -> dict[tuple[int, int], list[Words]]:
        found = defaultdict(list)
        for target, kind, *values in self.each(Op.DECORATE):
            found[target, kind].append(tuple(values))
        return dict(found)

    def decorations(self, target: int, kind: Decoration) -> list[Words]:
        return self._decorations.get((target, kind), [])

    def number(self, target: int, kind: Decoration) -> int | None:
        """The value of a decoration that has one."""
        return next((values[0] for values in self.decorations(target, kind) if values), None)

    def modes(self, entry: EntryPoint) -> dict[int, Words]:
        stated = self.each(Op.EXECUTION_MODE, Op.EXECUTION_MODE_ID)
        return {operands[1]: operands[2:] for operands in stated if operands[0] == entry.function}

    def entry_point(self, name: str | None) -> EntryPoint:
        """Without a name, the only one."""
        by_name = {entry.name: entry for entry in self.entry_points}
        if name is None and len(by_name) > 1:
            raise UsageError(f"{self.origin} has several kernels: {', '.join(by_name)}. Name one.")
        if name is not None and name not in by_name:
            raise UsageError(f"{self.origin} has no kernel '{name}'. {suggest(name, by_name)}")
        return self.entry_points[0] if name is None else by_name[name]


def _damaged(origin: str, why: str) -> UsageError:
    return UsageError(f"{origin} is not a whole SPIR-V module: {why}. Copy or compile it again.")


def read_module(path: Path) -> Module:
    return parse_module(read_at_most(path, MAX_MODULE_BYTES), str(path))


def parse_module(content: bytes, origin: str) -> Module:
    order = {struct.pack(f"{o}I", _MAGIC): o for o in "<>"}.get(content[:4])
    if order is None and len(content) >= 4:
        raise UsageError(
            f"{origin} does not start as a SPIR-V module does. If it is assembly or source text, "
            "compile it first; if it is native code, dump the kernel's SPIR-V instead."
        )
    if len(content) % 4 or len(content) < 4 * _HEADER_WORDS:
        raise _damaged(origin, f"it is cut off after {len(content):,} bytes")
    words = struct.unpack(f"{order}{len(content) // 4}I", content)
    instructions, at = [], _HEADER_WORDS
    while at < len(words):
        length, op = divmod(words[at], 1 << 16)
        if at + length > len(words):
            raise _damaged(origin, f"it is cut off in the instruction at byte {4 * at:,}")
        if length <= _FEWEST_OPERANDS.get(op, 0):
            raise _damaged(origin, f"the instruction at byte {4 * at:,} is too short")
        instructions.append(Instruction(op, words[at + 1 : at + length]))
        at += length
    module = Module(origin, words[1], words[2], words[3], tuple(instructions))
    if not module.entry_points:
        raise module.damaged("it has no entry point")
    needed = {entry.function for entry in module.entry_points}
    needed |= {operands[2] for operands in module.each(Op.FUNCTION_CALL)}
    if missing := needed - module.functions.keys():
        raise module.damaged(f"it is cut off before the function %{min(missing)}")
    return module
