"""Kernels that each have one known fault, or none."""

from functools import partial

import torch
import triton
import triton.language as tl

import kernellab as kl


def _add(a, b, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(a + at, at < n) + tl.load(b + at, at < n), at < n)


aligned = triton.jit(_add)
unaligned = triton.jit(_add, do_not_specialize_on_alignment=["a", "b", "out"])
any_length = triton.jit(_add, do_not_specialize=["n"])


def add(kernel, a, b):
    out = torch.empty_like(a)
    kernel[(triton.cdiv(len(a), 1024),)](a, b, out, len(a), 1024)
    return out


ADD = kl.Problem(
    torch.add,
    "a:f16[n] b:f16[n] -> f16[n]",
    cases={"n": 1 << 24},
    impls={
        "aligned": partial(add, aligned),
        "unaligned": partial(add, unaligned),
        "any length": partial(add, any_length),
    },
)


@triton.jit
def product(a, b, c, m, n, k, TILE: tl.constexpr, DOT: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for step in range(0, k, 16):
        depth = step + tl.arange(0, 16)
        left = tl.load(a + rows * k + depth[None, :])
        right = tl.load(b + depth[:, None] * n + columns)
        if DOT:
            total = tl.dot(left, right, total)
        else:
            total = tl.dot(left.to(tl.float32), right.to(tl.float32), total, "ieee")
    tl.store(c + rows * n + columns, total.to(tl.float16))


def matmul(a, b, tile=128, dot=True, warps=4):
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    product[m // tile, n // tile](a, b, c, m, n, k, tile, dot, num_warps=warps)
    return c


MATMUL = kl.Problem(
    torch.matmul,
    "a:f16[m,k] b:f16[k,n] -> f16[m,n]",
    flops="2*m*n*k",
    cases={"m=n=k": 1024},
    impls={
        "sound": matmul,
        "spilling": partial(matmul, tile=256),
        "scalar": partial(matmul, tile=32, dot=False),
    },
)
