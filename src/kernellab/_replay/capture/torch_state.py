"""What torch knows of the GPU's memory, if the program uses it."""

import gc
import sys
from contextlib import suppress
from typing import Any

from kernellab._libraries.torch import without_torch_function
from kernellab._replay.capture.memory_map import Block, Tensor


def _torch() -> Any:
    torch = sys.modules.get("torch")
    return torch if torch and hasattr(torch, "cuda") and torch.cuda.is_initialized() else None


def blocks() -> list[Block]:
    """Only the default allocator has pools of its own."""
    if not (torch := _torch()) or torch.cuda.get_allocator_backend() != "native":
        return []
    return blocks_of(torch.cuda.memory_snapshot())


def blocks_of(snapshot: list[dict[str, Any]]) -> list[Block]:
    found = []
    for block in (block for segment in snapshot for block in segment["blocks"]):
        start, used = block["address"], block["requested_size"] * (block["state"] != "inactive")
        found.append(Block(start, start + used, start + block["size"]))
    return found


def tensors(device: str = "cuda") -> list[Tensor]:
    """Those that Python has seen. An output that C++ has only just allocated is not among them."""
    if not (torch := sys.modules.get("torch")):
        return []
    plain, found = (torch.Tensor, torch.nn.Parameter), []
    with without_torch_function():
        for t in [thing for thing in gc.get_objects() if type(thing) in plain]:
            with suppress(RuntimeError):  # Sparse, nested and wrapped ones have no such layout.
                if t.device.type == device and t.numel():
                    shape, strides, start = list(t.shape), list(t.stride()), t.data_ptr()
                    last = sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
                    end = start + (last + 1) * t.element_size()
                    found.append(Tensor(start, end, str(t.dtype)[len("torch.") :], shape, strides))
    return found
