"""Chooses among a process's launches, and makes a bundle of each that it chose."""

from __future__ import annotations

import functools
import re
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import kernellab
from kernellab._binaries.cubin import has_kernel, variables_of
from kernellab._binaries.symbols import kernel_name
from kernellab._model.capture import Request, Saved, Tally
from kernellab._model.errors import Unsupported, UsageError
from kernellab._replay.bundle.folder import Bundle, size_of, write_bundle
from kernellab._replay.bundle.manifest import Manifest, Origin
from kernellab._replay.capture import memory_map
from kernellab._replay.capture.memory_map import MemoryMap
from kernellab._replay.capture.tracing import Trace

if TYPE_CHECKING:
    from kernellab._runtimes.cuda.intercepting import Finish
    from kernellab._runtimes.cuda.stopped import Stopped

_FRAMES = 12
_ACCESS_POLICY_WINDOW = 1


class Capturer:
    """`report` is called whenever the tally has news that a crash must not lose."""

    def __init__(self, request: Request, report: Callable[[], None] = lambda: None) -> None:
        self.tally = Tally()
        self._request, self._report = request, report
        self._search = functools.cache(re.compile(request.kernel, re.IGNORECASE).search)
        self._matched = 0
        self._symbol = ""
        self.is_done = False

    def matches(self, symbol: str) -> bool:
        launches = self.tally.launches
        launches[symbol] = launches.get(symbol, 0) + 1
        return bool(self._search(symbol))

    def before(self, symbol: str, stopped: Stopped, may_wait: bool) -> Finish | None:
        if not may_wait or stopped.is_for_graph():
            self.tally.in_graphs += 1
            return None
        index, self._matched = self._matched, self._matched + 1
        if not self._request.skip <= index < self._request.skip + self._request.count:
            return None
        self._symbol = symbol
        self.is_done = self._matched == self._request.skip + self._request.count
        if kernel_name(symbol).lower().startswith("nccl"):
            raise Unsupported("It talks to other GPUs, which a replay would wait for in vain.")
        stopped.synchronize()
        memory = MemoryMap(
            memory_map.blocks(), memory_map.tensors(), stopped.mapping, self._request.whole
        )
        trace = Trace(stopped.arguments(), memory, stopped.read)
        # After a fault the driver answers nothing, so all that it knows is asked now.
        manifest = functools.partial(
            Manifest,
            kernel=symbol,
            launch=stopped.call.launch,
            attributes=stopped.call.attributes,
            settings=stopped.settings(),
            arguments=trace.arguments,
            origin=self._origin(index, stopped),
        )
        return functools.partial(self._after, stopped, trace, manifest)

    def _after(
        self,
        stopped: Stopped,
        trace: Trace,
        manifest: Callable[..., Manifest],
        was_taken: bool,
        cubin: bytes,
    ) -> None:
        if not was_taken:
            raise Unsupported("The driver refused the launch.")
        if not has_kernel(cubin, self._symbol):
            raise Unsupported("CUPTI did not hand over its cubin.")
        fault = None
        try:
            stopped.synchronize()
        except RuntimeError as error:
            fault = str(error)
        constants, doubts = _state_of_module(cubin, stopped, trace)
        doubts += _doubts(trace, stopped, fault)
        buffers, after = trace.finish(has_run=fault is None)
        whole = manifest(constants=constants, buffers=buffers, fault=fault, doubts=doubts)
        bundle = Bundle(whole, cubin, trace.before, after)
        folder = write_bundle(Path(str(self._request.out)), kernel_name(whole.kernel), bundle)
        self.tally.saved.append(Saved(str(folder), size_of(folder), doubts))
        self._report()

    def failed(self, error: Exception) -> None:
        is_foreseen = isinstance(error, Unsupported | UsageError)
        why = str(error) if is_foreseen else f"{type(error).__name__}: {error}"
        self.tally.refused.append(f"{kernel_name(self._symbol) or 'A launch'} was not saved. {why}")
        self._report()

    def _origin(self, index: int, stopped: Stopped) -> Origin:
        ours = str(Path(kernellab.__file__).parent)
        frames = [f for f in traceback.extract_stack() if not f.filename.startswith(ours)]
        modules = {name: sys.modules.get(name) for name in ("kernellab", "torch", "triton")}
        info = stopped.info()
        return Origin(
            program=_file_name(next(iter(getattr(sys, "argv", ())), "")),
            index=index,
            stack=[f"{_file_name(f.filename)}:{f.lineno} in {f.name}" for f in frames[-_FRAMES:]],
            card=info.name,
            sm=info.sm,
            versions={
                n: str(m.__version__) for n, m in modules.items() if hasattr(m, "__version__") and m
            },
            remark=self._request.remark,
        )


def _file_name(path: str) -> str:
    return Path(path).name.encode(errors="replace").decode()


def _state_of_module(
    cubin: bytes, stopped: Stopped, trace: Trace
) -> tuple[dict[str, str], list[str]]:
    """The constants that the program has set, and doubts about its other variables."""
    constants, lacking = {}, []
    for variable in variables_of(cubin):
        value = stopped.variable(variable.name)
        if value is None or value.rstrip(b"\0") == variable.initial:
            continue
        if variable.is_constant and not trace.has_pointer(value):
            constants[variable.name] = value.hex()
        else:
            lacking.append(variable.name)
    doubt = (
        f"The program has changed {', '.join(lacking[:5])} in the kernel's module. "
        "A replay starts from the cubin's initial values, and does not compare them."
    )
    return constants, [doubt] if lacking else []


def _doubts(trace: Trace, stopped: Stopped, fault: str | None) -> list[str]:
    doubts = []
    if fault:
        doubts.append(f"The launch ended in a fault, so it has no outputs. {fault}")
    if trace.untraced:
        doubts.append(
            f"There are pointers in {', '.join(list(dict.fromkeys(trace.untraced))[:5])} to memory "
            "that no allocation held. They may be left over; if one is used, a replay faults."
        )
    if elsewhere := [f"'{n}'" for n, at in trace.starts.items() if stopped.is_elsewhere(at)]:
        doubts.append(
            f"{', '.join(elsewhere[:5])} lay on the host or on another GPU. A replay has all "
            "on one GPU, so its time is not the launch's."
        )
    if _ACCESS_POLICY_WINDOW in stopped.call.dropped:
        doubts.append("It asked for a window of memory to stay in L2, and a replay does not.")
    return doubts
