"""One GPU as a runtime, with nothing but `torch.cuda` or `torch.xpu`."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import Any, Literal

import torch

from kernellab._libraries.torch import storage_at
from kernellab._model.device import DeviceInfo
from kernellab._model.errors import Unsupported
from kernellab._runtimes import allocator
from kernellab._runtimes.gpus import require_gpu
from kernellab._runtimes.portable.events import TorchEventTimer
from kernellab._runtimes.protocols import Telemetry, Timer
from kernellab._toolchains.torch_build import TorchBuild, torch_build

# 2.5 times the largest last-level cache, the MI300's, whose size torch does not report.
_BALLAST_BYTES = 640 << 20
_ILLEGAL_ADDRESS = 700  # In CUDA and HIP alike.


class Portable:
    """`module` is torch's for the device. `remedy` says how to get more than this runtime has."""

    alignment = 256
    telemetry: Telemetry | None = None

    def __init__(
        self, module: Any, device: torch.device, build: TorchBuild, remedy: str = ""
    ) -> None:
        module.set_device(device.index)
        module.synchronize()
        properties = module.get_device_properties(device.index)
        # ROCm reports a capability too: gfx942 would pass for an sm_94.
        sm = 10 * properties.major + properties.minor if build.kind == "cuda" else 0
        count = "gpu_subslice_count" if build.kind == "xpu" else "multi_processor_count"
        self.info = DeviceInfo(build.kind, properties.name, sm, getattr(properties, count))
        self.device = device
        self._module, self._build, self._remedy = module, build, remedy
        self._total_bytes = int(properties.total_memory)

    def versions(self) -> dict[str, str]:
        sm = {"sm": str(self.info.sm)} if self.info.sm else {}
        return {"runtime": "portable", self._build.kind: self._build.version, **sm}

    def synchronize(self) -> None:
        self._module.synchronize()

    def fault(self) -> Literal["address", "other"] | None:
        """A fault breaks the context for good, so waiting for the GPU meets it again."""
        try:
            self.synchronize()
        except RuntimeError as error:
            return "address" if getattr(error, "error_code", None) == _ILLEGAL_ADDRESS else "other"
        return None

    def free_bytes(self) -> int:
        reserved, used = self._module.memory_reserved(), self._module.memory_allocated()
        try:
            free = self._module.mem_get_info()[0]
        except RuntimeError:  # Not all of Intel's GPUs say.
            free = self._total_bytes - reserved
        return int(free + reserved - used)

    @contextmanager
    def poisoned_allocator(self, byte: int) -> Iterator[None]:
        self.synchronize()
        for address, nbytes in allocator.free_blocks(self._module, self.device.index):
            storage = storage_at(address, self.device, nbytes)
            torch.empty(0, dtype=torch.uint8, device=self.device).set_(storage).fill_(byte)
        self.synchronize()
        yield

    def guard_pages(self, nbytes: int) -> AbstractContextManager[torch.Tensor]:
        lacks = "guard pages, so a stray read that changes no output goes unseen"
        if not allocator.lists_its_blocks(self._module):
            lacks += ", and cannot poison free memory, which a C++ extension may return unwritten"
        raise Unsupported(f"The portable runtime has no {lacks}. {self._remedy}".strip())

    def flush_l2(self) -> None:
        # Reading leaves clean lines. After a fill the kernel would pay for the write-backs.
        self._ballast.sum()

    def timer(self, choice: str) -> Timer:
        return self._timer

    @cached_property
    def _timer(self) -> Timer:
        return TorchEventTimer(self._module, self.device, self._remedy)

    @cached_property
    def _ballast(self) -> torch.Tensor:
        nbytes = min(_BALLAST_BYTES, self._total_bytes // 16)
        return torch.ones(nbytes // 4, dtype=torch.float32, device=self.device)


def open_gpu(kind: str, index: int, remedy: str = "") -> Portable:
    require_gpu(kind, index)
    return Portable(torch.get_device_module(kind), torch.device(kind, index), torch_build(), remedy)
