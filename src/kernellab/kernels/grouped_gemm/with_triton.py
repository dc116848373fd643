"""The experts' products in Triton: the persistent TMA kernel of `gemm`, over all their tiles.

- The host never reads the experts' loads, so a CUDA graph can hold the call. Each program counts
  every expert's tiles itself, and finds a tile's expert among the running sums. An expert without
  tokens has no tile, and its weights are never read.
- All tiles cost the same, and are dealt out in turn. So uneven loads leave no program idle.
- An expert's tiles come together, and those that run at the same time share its weights in L2.
- One descriptor serves all of x, since TMA can start at any row. An expert's last tile runs on
  into the next expert's tokens. No row affects another, so it is enough to mask the store.
- With few tokens for each expert, reading the weights is all that takes time. Tiles then have
  fewer rows and columns, so that they waste less, and there are more of them to deal out.
"""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import kernellab as kl
from kernellab.kernels.gemm.cost_model import Tile
from kernellab.kernels.gemm.shapes import suits_tma
from kernellab.kernels.gemm.with_triton import tile_at
from kernellab.kernels.triton_gpu import current_gpu

# Rows, columns, depth, warps, stages.
_LARGE: Tile = (128, 256, 64, 8, 4)
_SMALL: Tile = (64, 128, 128, 4, 4)
_ANY_GPU: Tile = (64, 128, 32, 4, 4)

SPACE = {"tile": [_LARGE, _SMALL, _ANY_GPU, (128, 256, 64, 8, 3), (128, 128, 64, 4, 5)]}


@triton.jit
def grouped_kernel(
    x, w, starts, out, e, n, steps,
    BE: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    experts = tl.arange(0, BE)
    loads = tl.load(starts + experts + 1, experts < e, 0) - tl.load(
        starts + experts, experts < e, 0
    )
    counts = tl.cdiv(loads, BM) * tl.cdiv(n, BN)
    ends = tl.cumsum(counts, 0)
    for index in tl.range(tl.program_id(0), tl.sum(counts, 0), tl.num_programs(0), flatten=True):
        is_earlier = ends <= index
        expert = tl.sum(is_earlier.to(tl.int32), 0)
        start, stop = tl.load(starts + expert), tl.load(starts + expert + 1)
        own_index = index - tl.sum(tl.where(is_earlier, counts, 0), 0)
        row, column = tile_at(own_index, stop - start, n, BM, BN)
        total = tl.zeros((BM, BN), tl.float32)
        for step in range(steps):
            tokens = x.load([start + row, step * BK])
            weights = w.load([expert, column, step * BK]).reshape(BN, BK)
            total = tl.dot(tokens, weights.T, total)
        rows = (start + row + tl.arange(0, BM)).to(tl.int64)[:, None]
        columns = column + tl.arange(0, BN)[None, :]
        inside = (rows < stop) & (columns < n)
        tl.store(out + rows * n + columns, total.to(out.dtype.element_ty), inside)


def grouped_gemm(
    x: torch.Tensor, w: torch.Tensor, starts: torch.Tensor, *, tile: Tile | None = None
) -> torch.Tensor:
    if not suits_tma(x) or not suits_tma(w.mT):
        raise kl.Unsupported(
            "TMA needs the rows of x and w.mT contiguous, and aligned to 16 bytes."
        )
    t, (e, k, n), gpu = len(x), w.shape, current_gpu()
    if tile is None:
        # With unaligned rows the store goes element by element, and a large tile would spill.
        tile = _ANY_GPU if gpu.sm != 90 else _LARGE if t > 32 * e and n % 16 == 0 else _SMALL
    (bm, bn, bk, warps, stages), out = tile, x.new_empty(t, n)
    tokens, weights = map(TensorDescriptor.from_tensor, (x, w.mT), ([bm, bk], [1, bn, bk]))
    grouped_kernel[(gpu.multiprocessors,)](
        *(tokens, weights, starts.contiguous(), out, e, n, triton.cdiv(k, bk)),
        *(triton.next_power_of_2(e), bm, bn, bk),
        num_warps=warps,
        num_stages=stages,
    )
    return out
