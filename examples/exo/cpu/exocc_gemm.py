"""Matrix products for the CPU. This source writes its own manifest."""

from __future__ import annotations

import json

from exo import proc
from exo.stdlib.scheduling import rename
from tiling import ROWS, with_rows_together


@proc
def by_dots(M: size, N: size, K: size, A: f32[M, K], B: f32[K, N], C: f32[M, N]):
    for m in seq(0, M):
        for n in seq(0, N):
            C[m, n] = 0.0
            for k in seq(0, K):
                C[m, n] += A[m, k] * B[k, n]


# The innermost loop runs along rows of B and C, so the C compiler makes vectors of it.
@proc
def by_rows(M: size, N: size, K: size, A: f32[M, K], B: f32[K, N], C: f32[M, N]):
    assert M % ROWS == 0
    for m in seq(0, M):
        for n in seq(0, N):
            C[m, n] = 0.0
    for m in seq(0, M):
        for k in seq(0, K):
            for n in seq(0, N):
                C[m, n] += A[m, k] * B[k, n]


by_blocks = rename(with_rows_together(by_rows), "by_blocks")


# A batch, and K in parts. Each part passes over all of C, with a slice of B that fits the cache.
@proc
def by_parts(
    L: size,
    M: size,
    N: size,
    parts: size,
    depth: size,
    A: f32[L, M, parts, depth],
    B: f32[L, parts, depth, N],
    C: f32[L, M, N],
):
    for b in seq(0, L):
        for m in seq(0, M):
            for n in seq(0, N):
                C[b, m, n] = 0.0
        for p in seq(0, parts):
            for m in seq(0, M):
                for k in seq(0, depth):
                    for n in seq(0, N):
                        C[b, m, n] += A[b, m, p, k] * B[b, p, k, n]


usual = {"algorithm": "gemm", "A_major": "row", "B_major": "row", "C_major": "row"}
plain = {**usual, "args": ["M", "N", "K", "A", "B", "C"], "N_divisor": 1, "K_divisor": 1}
cases = [
    {**plain, "proc": "by_dots", "M_divisor": 1},
    {**plain, "proc": "by_rows", "M_divisor": ROWS},
    {**plain, "proc": "by_blocks", "M_divisor": ROWS},
    {
        **usual,
        "proc": "by_parts",
        "args": ["L", "M", "N", "K_split", "K_cluster", "A", "B", "C"],
        "K_split_max": 4,
    },
]
with open(__file__ + ".json", "w") as file:
    json.dump(cases, file)
