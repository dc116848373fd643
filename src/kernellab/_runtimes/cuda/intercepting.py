"""Holds up a process's launches, from any language or library, and keeps the cubins it loads."""

import _thread
import ctypes
import functools
import threading
from collections.abc import Callable
from typing import Protocol

from kernellab._runtimes.cuda.callbacks import (
    DRIVER,
    MODULE_LOADED,
    MODULE_PROFILED,
    RESOURCE,
    Call,
    Subscription,
    cubin_in,
    driver_calls,
)
from kernellab._runtimes.cuda.cubins import Cubins
from kernellab._runtimes.cuda.launch_calls import LAUNCHES, read, read_launch
from kernellab._runtimes.cuda.stopped import Stopped

# The first parameter of each is where it puts a handle.
_LOADS = (
    *("cuModuleLoad", "cuModuleLoadData", "cuModuleLoadDataEx", "cuModuleLoadFatBinary"),
    *("cuModuleGetFunction", "cuLibraryGetModule", "cuKernelGetFunction"),
    *("cuLibraryLoadData", "cuLibraryLoadFromFile", "cuLibraryGetKernel"),
)
_GRAPH_BEGINS = ("cuStreamBeginCapture_v2", "cuStreamBeginCaptureToGraph")

Finish = Callable[[bool], None]
"""Called as the launch returns, with whether the driver took it."""


class Listener(Protocol):
    def matches(self, symbol: str) -> bool:
        """Asked of every launch, so it must be quick."""

    def before(self, symbol: str, stopped: Stopped, may_wait: bool) -> Finish | None:
        """While a CUDA graph is being recorded, waiting for the card would spoil it."""

    def failed(self, error: Exception) -> None: ...


class Interceptor:
    """Threads are told apart by their ids: those of C++ lose Python's state between callbacks."""

    def __init__(self) -> None:
        self.cubins = Cubins()
        self._listener: Listener | None = None
        self._launches = driver_calls(*LAUNCHES)
        self._handlers: dict[int, Callable[[Call], None]] = {
            **dict.fromkeys(driver_calls(*_LOADS), self._on_load),
            **dict.fromkeys(driver_calls(*_GRAPH_BEGINS, "cuStreamEndCapture"), self._on_graph),
        }
        self._loading: dict[int, int] = {}
        self._held: tuple[int, int, Finish] | None = None
        self._gate = threading.RLock()
        self._open_graphs = 0
        self._subscription = Subscription(self._receive)
        self._subscription.enable(RESOURCE, [MODULE_LOADED])
        self._subscription.enable(DRIVER, self._handlers)
        self._handlers |= dict.fromkeys(self._launches, self._on_launch)

    def listen(self, listener: Listener | None) -> None:
        """With None, launches are as quick as ever."""
        with self._gate:
            self._listener = listener
            self._subscription.enable(DRIVER, self._launches, listener is not None)

    def _receive(self, _: object, domain: int, number: int, data: int) -> None:
        try:
            if domain == DRIVER:
                self._handlers[number](Call.from_address(data))
            elif number == MODULE_LOADED:
                self.cubins.add(cubin_in(data))
            elif self._held and (cubin := cubin_in(data)):
                self.cubins.assign(self._held[1], [cubin])
        except KeyboardInterrupt:  # It cannot pass through the driver, so it is sent again.
            threading.Timer(0.05, _thread.interrupt_main).start()
        except Exception as error:
            if self._listener:
                self._listener.failed(error)

    def _on_load(self, call: Call) -> None:
        loaded, thread = self.cubins.loaded, threading.get_ident()
        if not call.is_leaving:
            self._loading[thread] = len(loaded)
            return
        new = loaded[self._loading.pop(thread, len(loaded)) :]
        if call.status[0] == 0 and (new or b"Load" in call.function):
            place, image = read("2P", call.parameters)
            if not new and call.function == b"cuLibraryLoadData":
                new = _plain_cubin(image)
            self.cubins.assign(read("P", place)[0], new)

    def _on_graph(self, call: Call) -> None:
        if call.is_leaving and b"End" in call.function:
            self._open_graphs = max(self._open_graphs - 1, 0)
        elif call.is_leaving and call.status[0] == 0:
            self._open_graphs += 1

    def _on_launch(self, call: Call) -> None:
        if call.is_leaving:
            if self._held and self._held[0] == threading.get_ident():
                self._release(self._held[2], call.status[0] == 0)
            return
        with self._gate:  # Other threads' launches wait here while one is held.
            listener, symbol = self._listener, (call.symbol or b"").decode(errors="replace")
            if not listener or not listener.matches(symbol):
                return
            stopped = Stopped(read_launch(call.function.decode(), call.parameters))
            if finish := listener.before(symbol, stopped, not self._open_graphs):
                self._gate.acquire()
                self._held = threading.get_ident(), stopped.call.handle, finish
                self._subscription.enable(RESOURCE, [MODULE_PROFILED])

    def _release(self, finish: Finish, was_taken: bool) -> None:
        try:
            self._held = None
            self._subscription.enable(RESOURCE, [MODULE_PROFILED], False)
            finish(was_taken)
        finally:
            self._gate.release()


def _plain_cubin(image: int) -> list[bytes]:
    """A library is loaded later, in a call that does not name it. Its image is at hand now."""
    if ctypes.string_at(image, 4) != b"\x7fELF":
        return []
    segments_at, sections_at, segment_bytes, segments, section_bytes, sections = read(
        "<32xQQ6x4H", image
    )
    end = max(segments_at + segments * segment_bytes, sections_at + sections * section_bytes)
    return [ctypes.string_at(image, end)]


@functools.cache
def interceptor() -> Interceptor:
    """The process's own. It sees only the cubins that are loaded after the first call."""
    return Interceptor()
