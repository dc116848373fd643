"""A gemv for the GPU, from the Exo on PyPI: an instruction stands for the kernel's launch."""

from __future__ import annotations

from exo import DRAM, instr, proc


class OnCard(DRAM):
    @classmethod
    def global_(cls):
        return '#include "warp_gemv.cuh"\n#include <cuda_runtime.h>'


@instr("warp_gemv<<<({M} + 3) / 4, dim3(32, 4)>>>({M}, {K}, {A}, {x}, {y});")
def launch(M: size, K: size, A: f32[M, K] @ OnCard, x: f32[K] @ OnCard, y: f32[M] @ OnCard):
    for m in seq(0, M):
        y[m] = 0.0
        for k in seq(0, K):
            y[m] += A[m, k] * x[k]


@proc
def warp_a_row(M: size, K: size, A: f32[M, K] @ OnCard, x: f32[K] @ OnCard, y: f32[M] @ OnCard):
    assert K % 4 == 0
    launch(M, K, A, x, y)
