"""An add and a matmul in TileLang."""

import tilelang
import tilelang.language as T

import kernellab as kl


@tilelang.jit(out_idx=[-1])
def add_kernel(dtype, block=1024):
    n = T.dynamic("n")

    @T.prim_func
    def add(a: T.Tensor((n,), dtype), b: T.Tensor((n,), dtype), out: T.Tensor((n,), dtype)):
        with T.Kernel(T.ceildiv(n, block), threads=256) as tile:
            for i in T.Parallel(block):
                out[tile * block + i] = a[tile * block + i] + b[tile * block + i]

    return add


def _add(a, b):
    return add_kernel(a.dtype)(a, b)


@tilelang.jit
def matmul_kernel(a, b, block=64, stages=2):
    m, n, k = T.const("m, n, k")
    a: T.Tensor((m, k), T.float16)
    b: T.Tensor((k, n), T.float16)
    out = T.empty((m, n), T.float16)
    with T.Kernel(T.ceildiv(n, block), T.ceildiv(m, block), threads=128) as (column, row):
        a_tile = T.alloc_shared((block, 32), T.float16)
        b_tile = T.alloc_shared((32, block), T.float16)
        total = T.alloc_fragment((block, block), T.float32)
        T.clear(total)
        for step in T.Pipelined(T.ceildiv(k, 32), num_stages=stages):
            T.copy(a[row * block, step * 32], a_tile)
            T.copy(b[step * 32, column * block], b_tile)
            T.gemm(a_tile, b_tile, total)
        T.copy(total, out[row * block, column * block])
    return out


def _matmul(a, b):
    return matmul_kernel(a, b)


add = kl.Impl(_add, requires="n > 0")
matmul = kl.Impl(
    _matmul,
    requires="dtype == 'f16' and n % 8 + k % 8 == 0 and m * n * k > 0",
    expect=kl.has("tensor_cores"),
)
