"""Holds up a process's launches, from any language or library."""

import _thread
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
from kernellab._runtimes.cuda.launch_calls import LAUNCHES, read_launch
from kernellab._runtimes.cuda.stopped import Stopped

_GRAPHS = ("cuStreamBeginCapture_v2", "cuStreamBeginCaptureToGraph", "cuStreamEndCapture")

Finish = Callable[[bool, bytes], None]
"""Called as the launch returns, with whether the driver took it, and the cubin that it ran."""


class Listener(Protocol):
    @property
    def is_done(self) -> bool: ...

    def matches(self, symbol: str) -> bool:
        """Asked of every launch, so it must be quick."""

    def before(self, symbol: str, stopped: Stopped, may_wait: bool) -> Finish | None:
        """While a CUDA graph is being recorded, waiting for the GPU would spoil it."""

    def failed(self, error: Exception) -> None: ...


class Interceptor:
    """Threads are told apart by their ids: those of C++ lose Python's state between callbacks."""

    def __init__(self) -> None:
        self._listener: Listener | None = None
        self._launches = frozenset(driver_calls(*LAUNCHES))
        self._held: tuple[int, Finish] | None = None
        self._cubin = b""
        self._gate = threading.RLock()
        self._open_graphs = 0
        self._subscription = Subscription(self._receive)
        # Loads are ignored. Whether CUPTI keeps cubins if nobody asks for them is not documented.
        self._subscription.enable(RESOURCE, [MODULE_LOADED])
        self._subscription.enable(DRIVER, driver_calls(*_GRAPHS))

    def listen(self, listener: Listener | None) -> None:
        """With None, or once it is done, launches are as quick as ever."""
        with self._gate:
            self._listener = None if listener is None or listener.is_done else listener
            self._subscription.enable(DRIVER, self._launches, self._listener is not None)

    def _receive(self, _: object, domain: int, number: int, data: int) -> None:
        try:
            if domain == RESOURCE:
                # It comes inside each launch, even for a module that was loaded long before.
                if number == MODULE_PROFILED and self._held:
                    self._cubin = cubin_in(data)
            elif number not in self._launches:
                self._on_graph(Call.from_address(data))
            elif not (call := Call.from_address(data)).is_leaving:
                self._hold(call)
            elif self._held and self._held[0] == threading.get_ident():
                self._release(self._held[1], call.status[0] == 0)
        except KeyboardInterrupt:  # It cannot pass through the driver, so it is sent again.
            threading.Timer(0.05, _thread.interrupt_main).start()
        except Exception as error:
            if listener := self._listener:
                listener.failed(error)
                self.listen(listener)

    def _on_graph(self, call: Call) -> None:
        if call.is_leaving and b"End" in call.function:
            self._open_graphs = max(self._open_graphs - 1, 0)
        elif call.is_leaving and call.status[0] == 0:
            self._open_graphs += 1

    def _hold(self, call: Call) -> None:
        with self._gate:  # Other threads' launches wait here while one is held.
            listener, symbol = self._listener, (call.symbol or b"").decode(errors="replace")
            if listener and listener.matches(symbol):
                stopped = Stopped(read_launch(call.function.decode(), call.parameters))
                if finish := listener.before(symbol, stopped, not self._open_graphs):
                    self._gate.acquire()
                    self._held = threading.get_ident(), finish
                    self._subscription.enable(RESOURCE, [MODULE_PROFILED])

    def _release(self, finish: Finish, was_taken: bool) -> None:
        try:
            cubin, self._cubin, self._held = self._cubin, b"", None
            self._subscription.enable(RESOURCE, [MODULE_PROFILED], False)
            finish(was_taken, cubin)
            if self._listener and self._listener.is_done:
                self.listen(None)
        finally:
            self._gate.release()


@functools.cache
def interceptor() -> Interceptor:
    """The process's own, which holds CUPTI until the process ends."""
    return Interceptor()
