"""Launches hopper.cu."""

import functools
import math
from pathlib import Path

import torch

import kernellab as kl
from kernellab.kernels.gemm import cost_model
from kernellab.kernels.gemm.cost_model import Costs, Product, Schedule, Tile
from kernellab.kernels.gemm.pipeline import SHARED_BYTES
from kernellab.kernels.gemm.shapes import suits_tma

# The largest tiles have the registers for only one product at a time.
_WAITING = [(128, 256), (64, 256), (192, 128)]
# Fitted to the times of 40 shapes on an H200.
_COSTS = Costs(
    element=0.0123,
    line=0.334,
    slowdown=lambda schedule: 1.056 if schedule[:2] in _WAITING else 1,
    throttling=0.44,
    fetch=120,
    l2_line=0.0205,
    megabyte=149,
    tile_steps=1.56,
    stored_element=0.038,
    part=585,
    splits_in_clusters=True,
)
_WIDTHS = {128: (256, 192, 160, 128, 64), 192: (128, 64), 64: (256, 192, 128, 64)}
# Blocks above one another, side by side, and along k. Only whole panels can be split.
_SCHEDULES = [
    Schedule(rows, columns, down, across, parts)
    for rows, widths in _WIDTHS.items()
    for columns in widths
    for down, across, parts in ((2, 1, 1), (1, 2, 1), (1, 1, 1), (1, 1, 2), (1, 1, 3), (1, 1, 4))
    if parts == 1 or columns % 64 == 0
]

SPACE = {
    "tile": [
        *((128, 256, 2, 1, 1), (128, 128, 2, 1, 1), (128, 160, 1, 2, 1), (192, 128, 1, 2, 1)),
        *((128, 128, 1, 1, 2), (128, 192, 1, 1, 3), (192, 64, 1, 1, 1)),
    ]
}


@functools.lru_cache(4096)
def _plan(product: Product, multiprocessors: int) -> Schedule:
    return cost_model.fastest(_SCHEDULES, product, _COSTS, multiprocessors)


@functools.cache
def _kernel(schedule: Schedule, by_blocks: bool) -> kl.Kernel:
    rows, columns, down, across, parts = schedule
    # A stage has its operands, their scales and two barriers. A warp has two places to store from.
    stage = 128 * (rows + columns) + 4 * (rows + 8) + 16
    places = 256 * rows if parts == 1 else 8  # A split has a barrier instead.
    stages = (SHARED_BYTES - places) // stage
    return kl.Kernel(
        Path(__file__).with_name("hopper.cu"),
        f"scaled_gemm<{rows}, {columns}, {down}, {across}, {parts}, {int(by_blocks)}>",
        grid="blocks",
        block=2 * rows + 128,
        shared_bytes=stages * stage + places,
        args=f"a, a_edge, b, c, sa, sb, m, n, k, {stages}",
        launch_pdl=True,
    )


def scaled_gemm(
    a: torch.Tensor,
    b: torch.Tensor,
    sa: torch.Tensor,
    sb: torch.Tensor,
    blocks: bool,
    *,
    tile: Tile | None = None,
) -> torch.Tensor:
    (m, k), n, info = a.shape, b.shape[1], torch.cuda.get_device_properties(a.device)
    out = a.new_empty(m, n, dtype=torch.bfloat16)
    if not all(map(suits_tma, (a, b.T, out))):
        raise kl.Unsupported("TMA needs the rows of a and b.T contiguous, and aligned to 16 bytes.")
    product = Product(1, m, n, k)
    schedule = Schedule(*tile) if tile else _plan(product, info.multi_processor_count)
    rows, columns, *_ = schedule
    _kernel(schedule, blocks)(
        a=kl.TensorMap(a[None], (1, rows, 128), 128),
        a_edge=kl.TensorMap(a[None], (1, m % rows or rows, 128), 128),
        b=kl.TensorMap(b.T[None], (1, math.gcd(columns, 64), 128), 128),
        c=kl.TensorMap(out[None], (1, 16, 64), 128),
        blocks=cost_model.blocks(schedule, product, info.multi_processor_count),
        sa=sa.T.contiguous(),
        sb=sb.T.contiguous(),
        m=m,
        n=n,
        k=k,
    )
    return out
