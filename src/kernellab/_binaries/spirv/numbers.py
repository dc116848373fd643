"""A Python number as the bytes of a kernel's parameter."""

import math
import struct

from kernellab._binaries.spirv.types import Number
from kernellab._model.errors import UsageError

_FLOAT_FORMATS = {16: "<e", 32: "<f", 64: "<d"}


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
