"""The little of a cubin's ELF structure that NVIDIA's programs do not print."""

import re
import struct
from typing import NamedTuple

from kernellab._model.errors import UsageError

_HEADER = struct.Struct("<4xB13xH12xQQ6xHH2xHH")
_SECTION = struct.Struct("<II16xQQI20x")
_SYMBOL = struct.Struct("<IBB18x")
_CUDA_MACHINE, _SYMBOL_TABLE, _FUNCTION, _ENTRY, _ESCAPE = 190, 2, 2, 0x10, 0xFFFF
_NO_BITS = 8
_FAT_BINARY = b"\x50\xed\x55\xba"
_EXTRACT = "cuobjdump -xelf all FILE"


class _Section(NamedTuple):
    name_at: int
    kind: int
    start: int
    size: int
    link: int


def kernels_in(cubin: bytes, label: str = "The cubin") -> dict[str, int]:
    """Each kernel's index among the symbols. `label` begins the message about a bad file."""
    sections, _ = _sections(cubin, label)
    kernels = {}
    for table in (section for section in sections if section.kind == _SYMBOL_TABLE):
        content = cubin[table.start : table.start + table.size]
        if len(content) != table.size or table.size % _SYMBOL.size or table.link >= len(sections):
            raise _damaged(cubin, label)
        for index, (name_at, info, other) in enumerate(_SYMBOL.iter_unpack(content)):
            if info & 0xF == _FUNCTION and other & _ENTRY:
                kernels[_name(cubin, sections[table.link], name_at)] = index
    if not kernels:
        raise UsageError(f"{label} holds no kernel. Name a cubin with a __global__ function.")
    return kernels


def constants_of(cubin: bytes, kernel: str) -> list[bytes]:
    """The banks of constants that a kernel can read, without bank 0: that holds its arguments."""
    sections, names = _sections(cubin, "The cubin")
    bank = re.compile(rf"\.nv\.constant[1-3](\.{re.escape(kernel)})?")
    banks = [s for s in sections if bank.fullmatch(_name(cubin, names, s.name_at))]
    return sorted(cubin[section.start : section.start + section.size] for section in banks)


def sections_of(cubin: bytes, label: str = "The cubin") -> list[tuple[str, bytes]]:
    """The name and the content of each, in order. One that takes no room in the file is empty."""
    sections, names = _sections(cubin, label)
    return [
        (_name(cubin, names, s.name_at), cubin[s.start : s.start + s.size * (s.kind != _NO_BITS)])
        for s in sections
    ]


def _sections(cubin: bytes, label: str) -> tuple[list[_Section], _Section]:
    """All of them, and the one with their names."""
    if cubin.startswith(_FAT_BINARY):
        raise UsageError(f"{label} is a fat binary. Take its cubins out: {_EXTRACT}")
    if not cubin.startswith(b"\x7fELF"):
        raise UsageError(f"{label} is no cubin. `kernellab compile` and `nvcc -cubin` write them.")
    if len(cubin) < _HEADER.size:
        raise _damaged(cubin, label)
    width, machine, segments_at, start, segment_bytes, segments, count, names = _HEADER.unpack_from(
        cubin
    )
    if machine != _CUDA_MACHINE or width != 2:
        raise UsageError(
            f"{label} is an ELF file for another processor, and no cubin. "
            f"If it has CUDA code inside, take that out: {_EXTRACT}"
        )
    if max(segments_at + segments * segment_bytes, start + _SECTION.size) > len(cubin):
        raise _damaged(cubin, label)
    # Numbers that do not fit in the header are kept in the first section.
    first = _Section(*_SECTION.unpack_from(cubin, start))
    count, names = count or first.size, first.link if names == _ESCAPE else names
    if (end := start + count * _SECTION.size) > len(cubin) or names >= count:
        raise _damaged(cubin, label)
    sections = [_Section(*fields) for fields in _SECTION.iter_unpack(cubin[start:end])]
    return sections, sections[names]


def _name(cubin: bytes, strings: _Section, at: int) -> str:
    start = min(strings.start + at, len(cubin))
    return cubin[start : cubin.find(b"\0", start)].decode(errors="replace")


def _damaged(cubin: bytes, label: str) -> UsageError:
    return UsageError(
        f"{label} is cut off or damaged: it refers to more than its {len(cubin):,} bytes. "
        "Copy or build it again."
    )
