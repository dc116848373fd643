"""A page of shared memory on which a worker notes its step, at no cost to what it times."""

import mmap
import os
import struct
import time

import msgspec

from kernellab._model.steps import Step

_BYTES = 8192
_HEADER = struct.Struct("=dI")
_decoder = msgspec.msgpack.Decoder(Step)


class Heartbeat:
    def __init__(self, descriptor: int) -> None:
        self._page = mmap.mmap(descriptor, _BYTES)

    @staticmethod
    def new_descriptor() -> int:
        descriptor = os.memfd_create("kernellab-pulse")
        os.ftruncate(descriptor, _BYTES)
        return descriptor

    def announce(self, step: Step) -> None:
        content = msgspec.msgpack.encode(step)[: _BYTES - _HEADER.size]
        record = _HEADER.pack(time.monotonic(), len(content)) + content
        self._page[: len(record)] = record

    def read(self) -> tuple[Step, float]:
        """The step, and for how many seconds it has lasted."""
        since, length = _HEADER.unpack_from(self._page)
        try:
            step = _decoder.decode(self._page[_HEADER.size : _HEADER.size + length])
        except msgspec.DecodeError:  # It is being written.
            return Step("working"), 0.0
        return step, time.monotonic() - since
