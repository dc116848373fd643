"""What torch's caching allocator could hand out next. `module` is `torch.cuda` or `torch.xpu`."""

from collections.abc import Iterator
from typing import Any


def lists_its_blocks(module: Any) -> bool:
    is_native = getattr(module, "get_allocator_backend", lambda: "native")() == "native"
    return is_native and hasattr(module, "memory_snapshot")


def free_blocks(module: Any, index: int) -> Iterator[tuple[int, int]]:
    """The address and the size of each."""
    for segment in module.memory_snapshot() if lists_its_blocks(module) else ():
        # Pools other than the default belong to graphs, which still use their free blocks.
        if segment["device"] == index and not any(segment["segment_pool_id"]):
            yield from (
                (block["address"], block["size"])
                for block in segment["blocks"]
                if block["state"] == "inactive"
            )
