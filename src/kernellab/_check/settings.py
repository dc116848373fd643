"""torch's process-wide switches that change results. Each implementation keeps its own."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch


@dataclass(frozen=True)
class TorchSettings:
    matmul: str = "highest"
    convolution_tf32: bool = True
    f16_accumulation: bool = False
    default_dtype: torch.dtype = torch.float32

    @classmethod
    def current(cls) -> "TorchSettings":
        backends: Any = torch.backends
        # From 2.9 on, torch has an old and a new way to set these. Only the new can always be
        # read, and only the old sets both.
        if hasattr(backends, "fp32_precision"):
            matmul = "high" if backends.cuda.matmul.fp32_precision == "tf32" else "highest"
            matmul = "medium" if backends.mkldnn.matmul.fp32_precision == "bf16" else matmul
            convolution_tf32 = backends.cudnn.conv.fp32_precision == "tf32"
        else:
            matmul = torch.get_float32_matmul_precision()
            convolution_tf32 = backends.cudnn.allow_tf32
        f16_accumulation = backends.cuda.matmul.allow_fp16_accumulation
        return cls(matmul, convolution_tf32, f16_accumulation, torch.get_default_dtype())

    def apply(self) -> None:
        if self != self.current():
            torch.set_float32_matmul_precision(self.matmul)
            torch.backends.cudnn.allow_tf32 = self.convolution_tf32
            torch.backends.cuda.matmul.allow_fp16_accumulation = self.f16_accumulation
            torch.set_default_dtype(self.default_dtype)

    @contextmanager
    def applied(self) -> Iterator[None]:
        before = self.current()
        self.apply()
        try:
            yield
        finally:
            before.apply()

    def at_precision(self, precision: str | None) -> "TorchSettings":
        """Where TF32 is meant, torch's own operations use it too."""
        if precision == "tf32" and self.matmul == "highest":
            return replace(self, matmul="high", convolution_tf32=True)
        return self


FULL_PRECISION = TorchSettings(convolution_tf32=False)


def keeping_random_state(device: torch.device) -> AbstractContextManager[None]:
    on_gpu = device.type != "cpu"
    return torch.random.fork_rng([device] * on_gpu, device_type=device.type if on_gpu else "cuda")
