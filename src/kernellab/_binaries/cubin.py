"""How a cubin's kernels are called: their parameters, variables and launch attributes."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from kernellab._binaries.elf import sections_of
from kernellab._model.binary import Extent
from kernellab._model.errors import UsageError

_SIZED = 4
_REQUIRED_THREADS, _PARAMETER, _LARGE_PARAMETER = 0x10, 0x17, 0x45
_SYMBOL = struct.Struct("<IBxHQQ")
_OBJECT = 1
_CONSTANTS = ".nv.constant3"
_GLOBALS = (".nv.global", ".nv.global.init")


class Slot(NamedTuple):
    """A parameter's place among a kernel's arguments."""

    offset: int
    nbytes: int


class Interface(NamedTuple):
    """`block` is the one that the kernel was compiled for, if any."""

    slots: list[Slot]
    block: Extent | None


class Variable(NamedTuple):
    """A `__constant__` or `__device__` variable. `initial` lacks its trailing zeros."""

    name: str
    is_constant: bool
    initial: bytes


class Attribute(NamedTuple):
    """Its CUlaunchAttributeID, and how many 32-bit integers its value has."""

    number: int
    words: int


LAUNCH_ATTRIBUTES = {
    "cooperative": Attribute(2, 1),
    "cluster_dimension": Attribute(4, 3),
    "cluster_scheduling_policy_preference": Attribute(5, 1),
    "programmatic_stream_serialization": Attribute(6, 1),
    "priority": Attribute(8, 1),
    "mem_sync_domain": Attribute(10, 1),
    "preferred_cluster_dimension": Attribute(11, 3),
    "preferred_shared_memory_carveout": Attribute(14, 1),
    "nvlink_util_centric_scheduling": Attribute(16, 1),
    "portable_cluster_size_mode": Attribute(17, 1),
    "shared_memory_mode": Attribute(18, 1),
}
"""Those that mean something in another process. The others name events, streams or addresses."""

FUNCTION_SETTINGS = (
    "preferred_shared_memory_carveout",
    "non_portable_cluster_size_allowed",
    "required_cluster_width",
    "required_cluster_height",
    "required_cluster_depth",
    "cluster_scheduling_policy_preference",
)
"""The attributes that a program can give a function after loading it."""


def has_kernel(cubin: bytes, symbol: str) -> bool:
    """Quick enough to ask of every cubin that a program has loaded."""
    return f".text.{symbol}\0".encode() in cubin


def interface_of(cubin: bytes, symbol: str, label: str = "The cubin") -> Interface:
    slots, block = {}, None
    try:
        for kind, value in _facts(dict(sections_of(cubin, label)).get(f".nv.info.{symbol}", b"")):
            if kind in (_PARAMETER, _LARGE_PARAMETER):
                ordinal, offset, word = struct.unpack_from("<4xHHI", value)
                slots[ordinal] = Slot(offset, word >> 18 if kind == _PARAMETER else word & 0xFFFF)
            elif kind == _REQUIRED_THREADS:
                block = struct.unpack_from("<3I", value)
    except struct.error:
        raise UsageError(f"{label} is damaged where it describes {symbol[:80]}.") from None
    return Interface([slots[ordinal] for ordinal in sorted(slots)], block)


def _facts(info: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(info):
        form, kind, nbytes = struct.unpack_from("<BBH", info, at)
        start, at = at + 4, at + 4 + (nbytes if form == _SIZED else 0)
        yield kind, info[start:at]


def variables_of(cubin: bytes, label: str = "The cubin") -> list[Variable]:
    """Without those that the loader fills with addresses, which differ from process to process."""
    try:
        return _variables(sections_of(cubin, label))
    except struct.error:
        raise UsageError(f"{label} is damaged where it lists its variables.") from None


def _variables(sections: list[tuple[str, bytes]]) -> list[Variable]:
    by_name = dict(sections)
    strings, variables = by_name.get(".strtab", b""), []
    for name_at, info, index, start, nbytes in _SYMBOL.iter_unpack(by_name.get(".symtab", b"")):
        section, content = sections[index] if index < len(sections) else ("", b"")
        if info & 0xF != _OBJECT or section not in (_CONSTANTS, *_GLOBALS):
            continue
        patched = [at for (at,) in struct.iter_unpack("<Q16x", by_name.get(f".rela{section}", b""))]
        patched += [at for (at,) in struct.iter_unpack("<Q8x", by_name.get(f".rel{section}", b""))]
        if not any(start <= at < start + nbytes for at in patched):
            name = strings[name_at : strings.find(b"\0", name_at)].decode(errors="replace")
            initial = content[start : start + nbytes].rstrip(b"\0")
            variables.append(Variable(name, section == _CONSTANTS, initial))
    return variables
