"""bundle.json: all of a launch but its cubin and the contents of its memory.

No address is kept. Where the launch had a pointer, the bytes are zero, and a Pointer says
which buffer it led into.
"""

import struct
from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, Struct, field

from kernellab._binaries.cubin import FUNCTION_SETTINGS, LAUNCH_ATTRIBUTES
from kernellab._model.binary import Launch
from kernellab._model.dtypes import DTYPES

SCHEMA = 1
MANIFEST, CUBIN, MEMORY = "bundle.json", "kernel.cubin", "memory.safetensors"
MAX_MEMORY_BYTES = 16 << 30
MAX_BUFFERS = 1024
POINTER_BYTES = 8
NOWHERE = 0x1000
"""The address of memory that was not saved. It is not null, and a kernel that uses it faults."""

Size = Annotated[int, Meta(ge=0, le=2**48)]
Word = Annotated[int, Meta(ge=-(2**31), lt=2**31)]
Hex = Annotated[str, Meta(pattern=r"\A[0-9a-f]*\Z")]


class Pointer(Struct, frozen=True):
    """The 8 bytes `at` lead to `offset` in `buffer`; with None, to memory that was not saved."""

    at: Size
    buffer: str | None
    offset: Size = 0


class Argument(Struct, frozen=True, omit_defaults=True):
    value: Hex
    pointers: list[Pointer] = field(default_factory=list)


class View(Struct, frozen=True):
    """A tensor that the program had at `offset` in a buffer. It is for people to read."""

    offset: int
    dtype: str
    shape: list[int]
    strides: list[int]


class Buffer(Struct, frozen=True, omit_defaults=True):
    """A run of memory.

    Attributes:
        dtype: The lab's name for the type of its elements, if the program's tensors told it.
        changed: The start and the end of what the launch changed.
        pointers, pointers_after: Those that are stored in it.
    """

    name: Annotated[str, Meta(pattern=r"\A[a-z][a-z0-9_]{0,63}\Z")]
    nbytes: Annotated[int, Meta(ge=1)]
    dtype: str | None = None
    views: list[View] = field(default_factory=list)
    changed: tuple[Size, Size] | None = None
    pointers: list[Pointer] = field(default_factory=list)
    pointers_after: list[Pointer] = field(default_factory=list)


class Origin(Struct, frozen=True, kw_only=True):
    """
    Attributes:
        index: How many launches that match came before it.
        stack: The Python calls that led to it, the innermost last, without their folders.
    """

    program: str
    index: int
    stack: list[str]
    card: str
    sm: int
    versions: dict[str, str]
    remark: str | None = None


class Manifest(Struct, frozen=True, kw_only=True):
    """
    Attributes:
        attributes, settings: Of the launch, and of the function.
        constants: The `__constant__` variables that the program had set.
        fault: The driver's error, if the launch ended in one. It then has no outputs.
        doubts: Why a replay may differ from the launch.
    """

    kernel: str
    launch: Launch
    attributes: dict[str, list[Word]]
    settings: dict[str, Word]
    arguments: list[Argument]
    constants: dict[str, Hex]
    buffers: Annotated[list[Buffer], Meta(max_length=MAX_BUFFERS)]
    fault: str | None
    doubts: list[str]
    origin: Origin


def contradiction(manifest: Manifest) -> str | None:
    """What its types cannot rule out."""
    launch, names = manifest.launch, [buffer.name for buffer in manifest.buffers]
    if not all(0 < n < 2**31 for n in (*launch.grid, *launch.block, launch.shared_bytes + 1)):
        return "the launch has a size that no GPU takes"
    for name, values in manifest.attributes.items():
        if name not in LAUNCH_ATTRIBUTES or len(values) != LAUNCH_ATTRIBUTES[name].words:
            return f"no launch has the attribute {name!r} with {len(values)} values"
    if unknown := set(manifest.settings) - set(FUNCTION_SETTINGS):
        return f"no function has the setting {min(unknown)!r}"
    if any(
        len(v) % 2 for v in (*manifest.constants.values(), *(a.value for a in manifest.arguments))
    ):
        return "a value ends in half a byte"
    if not names or len(known := set(names)) != len(names):
        return "it needs buffers, each with a name of its own"
    if sum(buffer.nbytes for buffer in manifest.buffers) > MAX_MEMORY_BYTES:
        return f"its buffers have more than {MAX_MEMORY_BYTES >> 30} GiB, the limit"
    holders = [(len(argument.value) // 2, argument.pointers) for argument in manifest.arguments]
    for buffer in manifest.buffers:
        dtype = DTYPES.get(buffer.dtype or "u8")
        if dtype is None or buffer.nbytes % dtype.itemsize:
            return f"'{buffer.name}' cannot hold {buffer.dtype!r}"
        if buffer.changed and not buffer.changed[0] < buffer.changed[1] <= buffer.nbytes:
            return f"'{buffer.name}' changed beyond its end"
        holders.append((buffer.nbytes, [*buffer.pointers, *buffer.pointers_after]))
    for nbytes, pointers in holders:
        for pointer in pointers:
            if pointer.at + POINTER_BYTES > nbytes or pointer.buffer not in {None} | known:
                return f"the pointer at byte {pointer.at} lies or leads outside the bundle"
    return None


def address_of(pointer: Pointer, addresses: Mapping[str, int]) -> int:
    return NOWHERE if pointer.buffer is None else addresses[pointer.buffer] + pointer.offset


def relocated(argument: Argument, addresses: Mapping[str, int]) -> bytes:
    """With its pointers put back, for the addresses that the buffers now have."""
    value = bytearray.fromhex(argument.value)
    for pointer in argument.pointers:
        struct.pack_into("<Q", value, pointer.at, address_of(pointer, addresses))
    return bytes(value)
