"""Launches hopper.cu."""

import functools
from pathlib import Path

import torch

import kernellab as kl
from kernellab.kernels.cuda_types import CUDA_TYPES
from kernellab.kernels.gemm import pipeline
from kernellab.kernels.gemm.cost_model import Schedule, Tile
from kernellab.kernels.gemm.shapes import suits_tma

_BOX_ROWS = 32

# With few tokens, reading the weights is all that takes time, and a short tile leaves room for more
# stages of them. Of a cluster's sides, only `across` may be over 1.
_TALL = Schedule(256, 128, across=2)
_SHORT = Schedule(128, 128)

SPACE = {"tile": [(*_TALL,), (*_SHORT,), (256, 128, 1, 1, 1), (160, 192, 1, 1, 1)]}


@functools.cache
def _kernel(dtype: torch.dtype, schedule: Schedule) -> kl.Kernel:
    rows, columns, _, across, _ = schedule
    return kl.Kernel(
        Path(__file__).with_name("hopper.cu"),
        f"grouped_gemm<{CUDA_TYPES[dtype]}, {rows}, {columns}, {across}>",
        grid="blocks",
        block=pipeline.threads(columns),
        shared_bytes="shared_bytes",
        args="x, w, c, out, starts, e, n, k, stages",
        launch_pdl=True,
    )


def grouped_gemm(
    x: torch.Tensor, w: torch.Tensor, starts: torch.Tensor, *, tile: Tile | None = None
) -> torch.Tensor:
    t, (e, k, n) = len(x), w.shape
    out, info = x.new_empty(t, n), torch.cuda.get_device_properties(x.device)
    if not all(map(suits_tma, (x, w.mT, out))):
        raise kl.Unsupported("TMA needs the rows of x and w.mT contiguous and aligned to 16 bytes.")
    schedule = Schedule(*tile) if tile else _SHORT if t <= _SHORT.rows * e else _TALL
    _kernel(x.dtype, schedule)(
        x=kl.TensorMap(x[None], (1, _BOX_ROWS, 64), 128),
        w=kl.TensorMap(w.mT, (1, 64, 64), 128),
        c=kl.TensorMap(out[None], (1, 16, 64), 128),
        blocks=info.multi_processor_count // schedule.across * schedule.across,
        out=out,
        starts=starts.contiguous(),
        e=e,
        n=n,
        k=k,
        **pipeline.ring(schedule),
    )
    return out
