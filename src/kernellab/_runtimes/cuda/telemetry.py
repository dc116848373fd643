"""A GPU's sensors, by NVML, and its limits. No setting is ever changed."""

import contextlib
import itertools
import threading
import time
from collections.abc import Callable
from typing import Any

import pynvml
import torch

from kernellab._model.dtypes import DTYPES, TF32
from kernellab._model.run import Conditions
from kernellab._runtimes.cuda.driver import attribute, synchronize
from kernellab._runtimes.measured_limits import MeasuredLimits
from kernellab._runtimes.protocols import Ceilings

_THROTTLES = {0x4: "power", 0x8: "hardware", 0x20: "heat", 0x40: "heat", 0x80: "power"}

# Dense 16-bit matrix operations for each multiprocessor and cycle.
_MATRIX_OPERATIONS = {70: 1024, 75: 1024, 80: 2048, 86: 1024, 89: 1024, 90: 4096, 100: 8192}
# The same for other sizes of element. f32 has TF32's, since that may be used to compute it.
_RELATIVE_RATES = {1: 2.0, 2: 1.0, 4: 0.5, 8: 0.125}

_COPY_BYTES = 1 << 30
_MATRIX_SIDE = 4096


def driver_version() -> str:
    try:
        pynvml.nvmlInit()
        return str(pynvml.nvmlSystemGetDriverVersion())
    except pynvml.NVMLError:
        return "unknown"


class CudaTelemetry:
    def __init__(self, index: int, sm: int, sms: int) -> None:
        self._index, self._sm, self._sms = index, sm, sms
        self._readings: list[tuple[int, int, int]] = []
        self._limits = MeasuredLimits(self._identity, self._is_undisturbed)
        self._handle: Any = None
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            uuid = torch.cuda.get_device_properties(index).uuid
            self._handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")

    def read(self) -> None:
        clock = self._ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM)
        reasons = self._ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons)
        # In a container NVML's process ids are the host's, so ours is only counted off.
        processes = self._ask(pynvml.nvmlDeviceGetComputeRunningProcesses) or ()
        if clock:
            self._readings.append((clock, reasons or 0, max(0, len(processes) - 1)))

    def conditions(self) -> Conditions | None:
        readings, self._readings = self._readings, []
        if not readings:
            return None
        clocks, reasons, others = zip(*readings, strict=True)
        causes = {name for bit, name in _THROTTLES.items() if any(r & bit for r in reasons)}
        fastest = attribute("CLOCK_RATE", self._index) // 1000
        return Conditions((min(clocks), max(clocks)), fastest, sorted(causes), max(others))

    def watts_during(self, work: Callable[[], object]) -> float | None:
        """The counter moves about ten times a second, so power is taken between its steps."""
        steps: list[tuple[float, int]] = []
        done = threading.Event()

        def watch() -> None:
            while not done.wait(0.005):
                energy_mj = self._ask(pynvml.nvmlDeviceGetTotalEnergyConsumption)
                if energy_mj and (not steps or energy_mj != steps[-1][1]):
                    steps.append((time.perf_counter(), energy_mj))
                    self.read()

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            work()
            synchronize()
        finally:
            done.set()
            watcher.join()
        # The first reading is no step, and the first step covers time from before the work.
        if len(steps) < 4:
            return None
        (start_s, start_mj), (end_s, end_mj) = steps[2], steps[-1]
        return (end_mj - start_mj) / 1e3 / (end_s - start_s)

    def peak_bytes(self, work: Callable[[], object]) -> int:
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        work()
        return torch.cuda.max_memory_allocated() - before

    def measured(self, dtype: str) -> Ceilings | None:
        try:
            bandwidth = self._limits.rate("copy", _copy_bandwidth)
            matrix_rate = self._limits.rate(dtype, lambda: _matrix_rate(dtype))
        except torch.OutOfMemoryError:
            return None
        return Ceilings(bandwidth, matrix_rate) if bandwidth else None

    def physical(self, dtype: str) -> Ceilings:
        transfers = 2e3 * attribute("MEMORY_CLOCK_RATE", self._index)
        bandwidth = transfers * attribute("GLOBAL_MEMORY_BUS_WIDTH", self._index) / 8
        if self._sm not in _MATRIX_OPERATIONS:
            return Ceilings(bandwidth, None)
        fastest_mhz = self._ask(pynvml.nvmlDeviceGetMaxClockInfo, pynvml.NVML_CLOCK_SM) or 0
        cycles = max(fastest_mhz * 1e6, attribute("CLOCK_RATE", self._index) * 1e3)
        relative = _RELATIVE_RATES[DTYPES["f32" if dtype == TF32 else dtype].itemsize]
        return Ceilings(bandwidth, _MATRIX_OPERATIONS[self._sm] * relative * self._sms * cycles)

    def _identity(self) -> list[object]:
        """The GPU, and what its limits depend on."""
        uuid = str(torch.cuda.get_device_properties(self._index).uuid)
        watts = self._ask(pynvml.nvmlDeviceGetEnforcedPowerLimit)
        return [uuid, self._sms, driver_version(), str(torch.__version__), watts]

    def _is_undisturbed(self) -> bool:
        processes = self._ask(pynvml.nvmlDeviceGetComputeRunningProcesses)
        reasons = self._ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons) or 0
        is_slowed = any(reasons & bit for bit, why in _THROTTLES.items() if why != "power")
        return processes is not None and len(processes) <= 1 and not is_slowed

    def _ask(self, query: Callable[..., Any], *arguments: object) -> Any:
        try:
            return None if self._handle is None else query(self._handle, *arguments)
        except pynvml.NVMLError:
            return None


def _best_seconds(work: Callable[[], object]) -> float:
    """For yardsticks of hundreds of microseconds, queued back to back."""
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(7)]
    for mark in marks:
        work()
        mark.record()
    synchronize()
    return float(min(a.elapsed_time(b) for a, b in itertools.pairwise(marks))) / 1e3


def _copy_bandwidth() -> float:
    source = torch.rand(_COPY_BYTES // 4, dtype=torch.float32, device="cuda")
    target = torch.empty_like(source)
    return 2 * _COPY_BYTES / _best_seconds(lambda: target.copy_(source))


def _matrix_rate(dtype: str) -> float | None:
    element = DTYPES["f32" if dtype == TF32 else dtype]
    if not element.is_float or element.itemsize == 1:
        return None
    shape = (3, _MATRIX_SIDE, _MATRIX_SIDE)
    a, b, c = torch.randn(shape, dtype=getattr(torch, element.torch_name), device="cuda")
    is_new = hasattr(torch.backends, "fp32_precision")  # From torch 2.9 on.
    switch, on, off = ("fp32_precision", "tf32", "ieee") if is_new else ("allow_tf32", True, False)
    before = getattr(torch.backends.cuda.matmul, switch)
    setattr(torch.backends.cuda.matmul, switch, on if dtype == TF32 else off)
    try:
        return 2 * _MATRIX_SIDE**3 / _best_seconds(lambda: torch.matmul(a, b, out=c))
    finally:
        setattr(torch.backends.cuda.matmul, switch, before)
