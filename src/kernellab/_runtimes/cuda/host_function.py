"""Calling a host function of a shared library, which launches its kernels itself."""

import ctypes
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from kernellab._model.errors import UsageError

_FLOATS = {"f32": ctypes.c_float, "f64": ctypes.c_double}
_WORDS = {1: ctypes.c_int8, 2: ctypes.c_int16, 4: ctypes.c_int32, 8: ctypes.c_int64}
_UNSIGNED = {"u8": ctypes.c_uint8, "u16": ctypes.c_uint16}


class HostFunction:
    def __init__(self, library: bytes, name: str) -> None:
        with tempfile.NamedTemporaryFile(prefix="kernellab-", suffix=".so") as file:
            Path(file.name).write_bytes(library)
            self._library = ctypes.CDLL(file.name)
        if not hasattr(self._library, name):
            raise UsageError(f'The host function {name} is not exported. Declare it extern "C".')
        self._function = self._library[name]
        self._library.kernellab_last_error.restype = ctypes.c_char_p

    def call(self, types: Sequence[str | None], arguments: Sequence[bytes]) -> None:
        """`types` are the lab's names of those that are numbers."""
        kinds: dict[Any, Any] = {**_FLOATS, **_UNSIGNED}
        typed = [
            kinds.get(type_, _WORDS[len(raw)]).from_buffer_copy(raw)
            for type_, raw in zip(types, arguments, strict=True)
        ]
        # It launches on the default stream, which does not wait for torch's others.
        stream, default = torch.cuda.current_stream(), torch.cuda.default_stream()
        if stream != default:
            default.wait_stream(stream)
        self._function(*typed)
        if stream != default:
            stream.wait_stream(default)
        if error := self._library.kernellab_last_error():
            raise RuntimeError(f"CUDA error: {error.decode()}")
