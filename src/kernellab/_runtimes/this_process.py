"""A device's runtime in the caller's own process."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from kernellab._runtimes import open_runtime
from kernellab._runtimes.protocols import Runtime

_opened = functools.cache(open_runtime)


@contextmanager
def runtime_here(device: torch.device) -> Iterator[Runtime]:
    """The caller's current GPU is restored afterwards."""
    if device.type == "cpu":
        module, index = None, 0
    else:
        module = torch.get_device_module(device)
        index = module.current_device() if device.index is None else device.index
    with module.device(index) if module else nullcontext():
        yield _opened(f"{device.type}:{index}")
