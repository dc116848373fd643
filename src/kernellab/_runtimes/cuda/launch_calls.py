"""A call of cuLaunchKernel or its kin, read from the caller's memory while it is stopped."""

import ctypes
import itertools
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field

from kernellab._binaries.cubin import LAUNCH_ATTRIBUTES, Slot
from kernellab._model.binary import Launch
from kernellab._model.errors import Unsupported

LAUNCHES = ("cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel")

_PER_THREAD_STREAM = 2
_ATTRIBUTE_BYTES = 72
_BUFFER, _BUFFER_SIZE = 1, 2
_IGNORE = 0
_KEPT = {attribute.number: name for name, attribute in LAUNCH_ATTRIBUTES.items()}


def read(layout: str, address: int) -> tuple[int, ...]:
    return struct.unpack(layout, ctypes.string_at(address, struct.calcsize(layout)))


@dataclass(frozen=True)
class LaunchCall:
    """
    Attributes:
        handle: A CUfunction or a CUkernel.
        listed, packed: The addresses of `kernelParams` and of `extra`. One holds the arguments.
        dropped: The numbers of the attributes that mean nothing in another process.
    """

    handle: int
    launch: Launch
    stream: int
    listed: int
    packed: int
    attributes: dict[str, list[int]] = field(default_factory=dict)
    dropped: list[int] = field(default_factory=list)

    def arguments(self, slots: Sequence[Slot]) -> list[bytes]:
        if self.listed or not slots:
            places = read(f"{len(slots)}P", self.listed) if slots else ()
            return [ctypes.string_at(at, s.nbytes) for at, s in zip(places, slots, strict=True)]
        keyed = {}
        for at in itertools.count(self.packed, 16) if self.packed else ():
            if not (key := read("P", at)[0]):
                break
            keyed[key] = read("P", at + 8)[0]
        if not (keyed.get(_BUFFER) and keyed.get(_BUFFER_SIZE)):
            raise Unsupported("Its arguments are passed in a way that the lab does not know.")
        end = max(slot.offset + slot.nbytes for slot in slots)
        given = ctypes.string_at(keyed[_BUFFER], min(end, read("N", keyed[_BUFFER_SIZE])[0]))
        return [given.ljust(end, b"\0")[s.offset : s.offset + s.nbytes] for s in slots]


def read_launch(function: str, parameters: int) -> LaunchCall:
    """`parameters` is the address of the struct that CUPTI makes of the call's."""
    attributes, dropped, packed = {}, [], 0
    if function.startswith("cuLaunchKernelEx"):
        config, handle, listed, packed = read("4P", parameters)
        *sizes, stream, first, count = read("7IPPI", config)
        for at in range(first, first + count * _ATTRIBUTE_BYTES, _ATTRIBUTE_BYTES):
            number, *values = read("I4x3i", at)
            if name := _KEPT.get(number):
                attributes[name] = values[: LAUNCH_ATTRIBUTES[name].words]
            elif number != _IGNORE:
                dropped.append(number)
    elif function.startswith("cuLaunchCooperativeKernel"):
        handle, *sizes, stream, listed = read("P7IPP", parameters)
        attributes["cooperative"] = [1]
    else:
        handle, *sizes, stream, listed, packed = read("P7IPPP", parameters)
    x, y, z = (max(size, 1) for size in attributes.get("cluster_dimension", (1, 1, 1)))
    grid, block = (sizes[0], sizes[1], sizes[2]), (sizes[3], sizes[4], sizes[5])
    stream = stream or (_PER_THREAD_STREAM if function.endswith("_ptsz") else 0)
    launch = Launch(grid, block, sizes[6], (x, y, z))
    return LaunchCall(handle, launch, stream, listed, packed, attributes, dropped)
