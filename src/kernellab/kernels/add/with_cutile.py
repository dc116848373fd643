"""Vector addition in cuTile.

A block names a tile by its index, and the compiler deals out its elements to threads. Loads and
stores stop at the array's end by themselves. They are 16 bytes wide when the launch shows the
arrays to be contiguous and aligned.
"""

import cuda.tile as ct
import torch


@ct.kernel
def add_kernel(
    a: ct.IndexedWithInt64, b: ct.IndexedWithInt64, out: ct.IndexedWithInt64, TILE: ct.Constant[int]
):
    index = (ct.bid(0),)
    ct.store(out, index, ct.load(a, index, (TILE,)) + ct.load(b, index, (TILE,)))


def add(a: torch.Tensor, b: torch.Tensor, *, tile: int = 1024) -> torch.Tensor:
    out = a.new_empty(len(a))
    if len(a):
        grid = (ct.cdiv(len(a), tile),)
        ct.launch(torch.cuda.current_stream(), grid, add_kernel, (a, b, out, tile))
    return out
