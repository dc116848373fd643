"""The types of a module, as far as a host must fill them, and numbers as their bytes."""

import math
import struct
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from kernellab._binaries.spirv.module import Decoration, Module, Op, Words, text_of
from kernellab._model.errors import UsageError


class Number(NamedTuple):
    kind: Literal["bool", "int", "float"]
    bits: int

    def __str__(self) -> str:
        return "bool" if self.kind == "bool" else f"{self.kind[0]}{self.bits}"


class Member(NamedTuple):
    name: str
    offset: int
    type: "Type"


@dataclass(frozen=True, eq=False)
class Type:
    """
    Attributes:
        nbytes: Its size, or with `is_open` that of the part before the open array.
        is_open: Whether its size is not known until it runs.
        number: The one kind of number that it is made of, if there is only one.
        storage: A pointer's storage class.
    """

    kind: Literal["number", "vector", "array", "struct", "pointer", "other"]
    nbytes: int = 0
    is_open: bool = False
    number: Number | None = None
    storage: int | None = None
    pointee: "Type | None" = field(default=None, repr=False)
    members: tuple[Member, ...] = field(default=(), repr=False)
    id: int = 0


OTHER = Type("other", is_open=True)
_LARGEST_BYTES = 1 << 64
_FLOAT_FORMATS = {16: "<e", 32: "<f", 64: "<d"}


def types_of(module: Module) -> dict[int, Type]:
    """A type follows its parts, so one pass does, and no module can make it recurse."""
    types: dict[int, Type] = {}
    lengths = {operands[1]: operands[2] for operands in module.each(Op.CONSTANT)}
    names = {(o[0], o[1]): text_of(o[2:]) for o in module.each(Op.MEMBER_NAME)}
    decorated = module.each(Op.MEMBER_DECORATE)
    offsets = {(o[0], o[1]): o[3] for o in decorated if o[2] == Decoration.OFFSET and o[3:]}

    def struct(id_: int, parts: Words) -> Type:
        members, end = [], 0
        for index, part in enumerate(types.get(part, OTHER) for part in parts):
            members.append(
                Member(names.get((id_, index), ""), offsets.get((id_, index), end), part)
            )
            end = max(end, members[-1].offset + part.nbytes)
        numbers = {member.type.number for member in members}
        number = numbers.pop() if len(numbers) == 1 else None
        is_open = any(member.type.is_open for member in members)
        return Type("struct", end, is_open, number, members=tuple(members), id=id_)

    def array(id_: int, element: Type, length: int | None) -> Type:
        stride = module.number(id_, Decoration.ARRAY_STRIDE) or element.nbytes
        nbytes = min(stride * (length or 0), _LARGEST_BYTES)
        return Type("array", nbytes, length is None or element.is_open, element.number)

    for op, operands in module.instructions:
        if not Op.TYPE_BOOL <= op <= Op.TYPE_POINTER or not operands:
            continue
        id_, rest = operands[0], operands[1:]
        if op == Op.TYPE_BOOL:
            types[id_] = Type("number", 4, number=Number("bool", 32))
        elif op in (Op.TYPE_INT, Op.TYPE_FLOAT):
            number = Number("int" if op == Op.TYPE_INT else "float", rest[0])
            types[id_] = Type("number", rest[0] // 8, number=number)
        elif op == Op.TYPE_VECTOR:
            lane = types.get(rest[0], OTHER)
            nbytes = min(lane.nbytes * rest[1], _LARGEST_BYTES)
            types[id_] = Type("vector", nbytes, lane.is_open, lane.number)
        elif op in (Op.TYPE_ARRAY, Op.TYPE_RUNTIME_ARRAY):
            length = lengths.get(rest[1]) if op == Op.TYPE_ARRAY else None
            types[id_] = array(id_, types.get(rest[0], OTHER), length)
        elif op == Op.TYPE_STRUCT:
            types[id_] = struct(id_, rest)
        elif op == Op.TYPE_POINTER:
            types[id_] = Type("pointer", 8, storage=rest[0], pointee=types.get(rest[1], OTHER))
    return types


def pack_number(value: object, number: Number, where: str) -> bytes:
    """An integer may be signed or not: SPIR-V leaves that to the instructions."""
    if not isinstance(value, int | float):
        raise UsageError(f"{where} takes a number of type {number}, and is given none.")
    if number.kind == "bool":
        return struct.pack("<I", bool(value))
    if number.bits not in (8, 16, 32, 64) or number == Number("float", 8):
        raise UsageError(f"{where} has the type {number}, which a host cannot pass.")
    if number.kind == "float":
        try:
            return struct.pack(_FLOAT_FORMATS[number.bits], value)
        except (OverflowError, struct.error):
            return struct.pack(_FLOAT_FORMATS[number.bits], math.inf if value > 0 else -math.inf)
    if not -(1 << number.bits - 1) <= value < 1 << number.bits or value % 1:
        raise UsageError(f"{where} has the type {number}, which cannot hold {value}.")
    return (int(value) % (1 << number.bits)).to_bytes(number.bits // 8, "little")


def pack_bfloat16(value: float, where: str) -> bytes:
    """Rounds to the nearest, and ties to even."""
    word = int.from_bytes(pack_number(value, Number("float", 32), where), "little")
    rounding = 0 if value != value else 0x7FFF + (word >> 16 & 1)
    return struct.pack("<H", (word + rounding) >> 16)
