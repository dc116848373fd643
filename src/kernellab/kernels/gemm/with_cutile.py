"""The matrix product in cuTile.

The kernel says only which tiles meet. From that the compiler chooses the tensor-core
instructions, fetches by TMA where the launch shows the rows to be aligned, and splits the block
into warps that load and warps that multiply. What is left to the author:

- The tile. 128 × 128 sums fit the registers of the multiplying warps; twice that would spill.
- The order. Tiles are visited in bands of 8 rows, so that blocks which run at the same time
  share their operands in L2.
"""

import cuda.tile as ct
import torch

from kernellab.kernels.gemm.shapes import is_tf32, suits_tma

_BAND = 8


@ct.kernel
def matmul_kernel(
    a, b, c,
    BM: ct.Constant[int], BN: ct.Constant[int], BK: ct.Constant[int], TF32: ct.Constant[bool],
):  # fmt: skip
    per_band = _BAND * ct.cdiv(c.shape[1], BN)
    first, within = ct.bid(0) // per_band * _BAND, ct.bid(0) % per_band
    height = min(ct.cdiv(c.shape[0], BM) - first, _BAND)
    row, column = first + within % height, within // height

    total = ct.zeros((BM, BN), ct.float32)
    for step in range(ct.cdiv(a.shape[1], BK)):
        left = ct.load(a, (row, step), (BM, BK), padding_mode=ct.PaddingMode.ZERO)
        right = ct.load(b, (step, column), (BK, BN), padding_mode=ct.PaddingMode.ZERO)
        if TF32:
            left, right = left.astype(ct.tfloat32), right.astype(ct.tfloat32)
        total = ct.mma(left, right, total)
    ct.store(c, (row, column), total.astype(c.dtype))


def matmul(
    a: torch.Tensor, b: torch.Tensor, *, tile: tuple[int, int, int] | None = None
) -> torch.Tensor:
    m, n = a.shape[0], b.shape[1]
    assert 1 not in (m, n), "The store of a single row or column runs past the result's end."
    c = a.new_empty(m, n)
    is_aligned = suits_tma(a) and (suits_tma(b) or suits_tma(b.mT))
    # Without wide loads each element needs an address of its own, and a large tile spills.
    # Exact f32 does without the tensor cores, and holds its operands in registers too.
    small = (64, 64, 16 if a.itemsize == 4 and not is_tf32(a) else 32)
    bm, bn, bk = tile or ((128, 128, 64) if is_aligned and a.itemsize == 2 else small)
    if c.numel():
        grid = (ct.cdiv(m, bm) * ct.cdiv(n, bn),)
        arguments = (a, b, c, bm, bn, bk, is_tf32(a))
        ct.launch(torch.cuda.current_stream(), grid, matmul_kernel, arguments)
    return c
