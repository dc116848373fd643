"""CUPTI's callbacks, which stop a thread as it enters and leaves a call of the driver.

They go through ctypes: cupti-python spends some 20 µs on wrapping the data of each, twice for
every launch, and reads a cubin only up to its first zero.
"""

import atexit
import ctypes
import os
from collections.abc import Callable, Iterable
from contextlib import suppress

from kernellab._model.errors import NotInstalled, Unsupported
from kernellab._toolchains import packages, programs

DRIVER, RESOURCE = 1, 3
MODULE_LOADED, MODULE_PROFILED = 6, 8

_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_uint32, ctypes.c_void_p)


class Call(ctypes.Structure):
    """The start of CUpti_CallbackData."""

    _fields_ = (
        ("is_leaving", ctypes.c_int),
        ("function", ctypes.c_char_p),
        ("parameters", ctypes.c_void_p),
        ("status", ctypes.POINTER(ctypes.c_int)),
        ("symbol", ctypes.c_char_p),
    )


class _Module(ctypes.Structure):
    _fields_ = (("id", ctypes.c_uint32), ("nbytes", ctypes.c_size_t), ("cubin", ctypes.c_void_p))


class _Resource(ctypes.Structure):
    _fields_ = (
        ("context", ctypes.c_void_p),
        ("stream", ctypes.c_void_p),
        ("module", ctypes.POINTER(_Module)),
    )


def cubin_in(resource: int) -> bytes:
    """From the data of MODULE_LOADED or MODULE_PROFILED. It is empty if they have none."""
    module = _Resource.from_address(resource).module
    return (
        ctypes.string_at(module[0].cubin, module[0].nbytes) if module and module[0].cubin else b""
    )


def driver_calls(*names: str) -> list[int]:
    """The numbers of these calls, and of their twins for the per-thread stream."""
    from cupti import cupti

    known = cupti.driver_api_trace_cbid.__members__
    return [int(known[twin]) for name in names for twin in (name, f"{name}_ptsz") if twin in known]


def load_cupti() -> ctypes.CDLL:
    """The one that is loaded, else the wheel's, which torch will want, else the system's."""
    if not programs.has_cuda_driver():  # CUPTI 13.2 would crash for want of one.
        raise refusal("there is no driver")
    # It must be the library that cupti-python loads. torch may not be imported yet, to ask it.
    release = packages.release_of("cupti-python")
    names = [f"libcupti.so.{major}" for major in (release[:1] if release else (13, 12))]
    ways = [(name, os.RTLD_NOLOAD) for name in names]
    ways += [(str(home / "lib" / name), 0) for name in names for home in programs.wheel_folders()]
    for path, mode in [*ways, *((name, 0) for name in names)]:
        with suppress(OSError):
            return ctypes.CDLL(path, mode)
    raise NotInstalled(f"There is no {names[0]}. Install: {packages.install_cupti()}")


def refusal(why: object) -> Unsupported:
    return Unsupported(
        f"CUPTI refuses ({why}). It needs an NVIDIA GPU with its driver, and no other profiler."
    )


class Subscription:
    """A process can have one. `receive` gets nothing, the domain, the number and the data."""

    def __init__(self, receive: Callable[[object, int, int, int], None]) -> None:
        self._handle, self._callback = ctypes.c_void_p(), _CALLBACK(receive)
        self._library = load_cupti()
        if status := self._library.cuptiSubscribe(ctypes.byref(self._handle), self._callback, None):
            text = ctypes.c_char_p()
            self._library.cuptiGetResultString(status, ctypes.byref(text))
            raise refusal(text.value.decode() if text.value else f"status {status}")
        # A callback into an interpreter that is shutting down would crash it.
        atexit.register(self.end)

    def enable(self, domain: int, numbers: Iterable[int], wanted: bool = True) -> None:
        for number in numbers if self._handle else ():
            self._library.cuptiEnableCallback(int(wanted), self._handle, domain, number)

    def end(self) -> None:
        if self._handle:
            self._library.cuptiUnsubscribe(self._handle)
            self._handle = ctypes.c_void_p()
