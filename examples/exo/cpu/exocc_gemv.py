"""Products of a matrix and a vector, for the CPU. The manifest is written by hand."""

from __future__ import annotations

from exo import proc
from exo.libs.memories import DRAM_STACK


@proc
def one_sum(M: size, K: size, A: f32[M, K], x: f32[K], y: f32[M]):
    for m in seq(0, M):
        y[m] = 0.0
        for k in seq(0, K):
            y[m] += A[m, k] * x[k]


# Sixteen sums that do not wait for one another fill a vector. Its arguments are in another order.
@proc
def many_sums(K: size, M: size, y: f32[M], x: f32[K], A: f32[M, K]):
    assert K % 16 == 0
    for m in seq(0, M):
        sums: f32[16] @ DRAM_STACK
        for lane in seq(0, 16):
            sums[lane] = 0.0
        for k in seq(0, K / 16):
            for lane in seq(0, 16):
                sums[lane] += A[m, 16 * k + lane] * x[16 * k + lane]
        y[m] = 0.0
        for lane in seq(0, 16):
            y[m] += sums[lane]
