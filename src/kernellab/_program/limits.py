"""The least time that some bytes and flops could take on a device."""

import functools
from collections.abc import Callable

import torch

from kernellab._check.settings import TorchSettings
from kernellab._model.dtypes import TF32, lab_dtype
from kernellab._runtimes.protocols import Ceilings, Runtime, Timer

_COPY_BYTES = 64 << 20
_MATRIX_SIDE = 512
_TRIES = 5


class Limits:
    """A runtime with no sensors, such as the CPU, has its rates measured here."""

    def __init__(self, runtime: Runtime, timer: Timer) -> None:
        self._runtime, self._timer = runtime, timer
        self._ceilings = functools.cache(self._measured)
        self._launch_us = self._best_us(torch.zeros(1, device=runtime.device).neg_)

    def least_us(self, nbytes: int, flops: int, dtype: torch.dtype | None) -> float | None:
        """None where the device's rate for products of that type is not known."""
        ceilings = self._ceilings(dtype or torch.bfloat16, bool(flops))
        if not ceilings or (flops and not ceilings.matrix_rate):
            return None
        seconds = max(nbytes / ceilings.bandwidth, flops / (ceilings.matrix_rate or 1))
        return max(1e6 * seconds, self._launch_us)

    def _measured(self, dtype: torch.dtype, has_products: bool) -> Ceilings | None:
        if not (held := lab_dtype(dtype)):
            return None
        if telemetry := self._runtime.telemetry:
            is_tf32 = held.name == "f32" and TorchSettings.current().matmul != "highest"
            return telemetry.measured(TF32 if is_tf32 else held.name)
        if not has_products or held.itemsize == 1:
            return Ceilings(self._bandwidth, None)
        a = torch.rand(_MATRIX_SIDE, _MATRIX_SIDE, dtype=dtype, device=self._runtime.device)
        return Ceilings(self._bandwidth, 2e6 * _MATRIX_SIDE**3 / self._best_us(lambda: a @ a))

    @functools.cached_property
    def _bandwidth(self) -> float:
        source, target = torch.ones(2, _COPY_BYTES, dtype=torch.uint8, device=self._runtime.device)
        return 2e6 * _COPY_BYTES / self._best_us(lambda: target.copy_(source))

    def _best_us(self, call: Callable[[], object]) -> float:
        samples = [self._timer.sample(call, lambda returned: None) for _ in range(_TRIES)]
        return max(min(sample.busy_us for sample in samples), self._timer.resolution_us)
