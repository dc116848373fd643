"""Putting a bundle's pointers back, for the addresses that its buffers now have."""

import struct
from collections.abc import Mapping

from kernellab._replay.bundle.manifest import Argument, Pointer

NOWHERE = 0x1000
"""Stands for memory that was not saved. It is not null, and a kernel that follows it faults."""


def address_of(pointer: Pointer, addresses: Mapping[str, int]) -> int:
    return NOWHERE if pointer.buffer is None else addresses[pointer.buffer] + pointer.offset


def relocated(argument: Argument, addresses: Mapping[str, int]) -> bytes:
    value = bytearray.fromhex(argument.value)
    for pointer in argument.pointers:
        struct.pack_into("<Q", value, pointer.at, address_of(pointer, addresses))
    return bytes(value)
