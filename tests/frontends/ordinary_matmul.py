"""A Triton matmul as people write it, which knows nothing of the lab."""

import torch
import triton
import triton.language as tl


@triton.autotune(
    [
        triton.Config({"BM": 128, "BN": 128, "BK": 64}, num_warps=4, num_stages=4),
        triton.Config({"BM": 128, "BN": 256, "BK": 64}, num_warps=8, num_stages=3),
        triton.Config({"BM": 64, "BN": 64, "BK": 32}, num_warps=4, num_stages=3),
    ],
    key=["m", "n", "k"],
)
@triton.jit
def kernel(a, b, c, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    i = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    j = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, k, BK):
        p = start + tl.arange(0, BK)
        x = tl.load(a + i * k + p[None, :], (i < m) & (p[None, :] < k), 0.0)
        y = tl.load(b + p[:, None] * n + j, (p[:, None] < k) & (j < n), 0.0)
        total += tl.dot(x, y)
    tl.store(c + i * n + j, total, (i < m) & (j < n))


def matmul(a, b):
    assert a.is_cuda
    (m, k), n = a.shape, b.shape[1]
    c = torch.empty(m, n, dtype=a.dtype, device="cuda")
    kernel[lambda t: (triton.cdiv(m, t["BM"]), triton.cdiv(n, t["BN"]))](a, b, c, m, n, k)
    return c
