"""What `torch.cuda` says of a GPU that is not there."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import NoReturn

from kernellab._model.binary import Target
from kernellab._model.errors import Unsupported

INTERPRETERS_GPU = Target("interpreter", sm=80, sms=4, shared_bytes=163 << 10, blocks=32, warps=64)
"""What host functions see in Triton's interpreter: an Ampere with few SMs."""


class _OnlyOnAGpu(Unsupported, AttributeError):
    cause = "needs-gpu"


class _Properties(SimpleNamespace):
    def __getattr__(self, name: str) -> NoReturn:
        raise _OnlyOnAGpu(f"It reads the GPU's {name}, which only a real one can give.")


def gpu_queries(target: Target) -> dict[str, Callable[..., object]]:
    """The functions of `torch.cuda` that describe a GPU, by name."""
    major, minor = divmod(target.sm or 94, 10)
    properties = _Properties(
        name=target.name,
        gcnArchName=target.name,
        major=major,
        minor=minor,
        multi_processor_count=target.sms,
        warp_size=target.warp_size,
        max_threads_per_multi_processor=target.warps * target.warp_size,
        regs_per_multiprocessor=65_536,
        shared_memory_per_block=48 << 10,
        shared_memory_per_block_optin=target.shared_bytes,
        shared_memory_per_multiprocessor=target.shared_bytes + 1024,
    )
    return {
        "get_device_name": lambda *_, **__: target.name,
        "get_device_capability": lambda *_, **__: (major, minor),
        "get_device_properties": lambda *_, **__: properties,
    }
