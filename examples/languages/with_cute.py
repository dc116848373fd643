"""An add and a matmul in CuTe DSL. They are short, and not fast."""

import functools

import cutlass
import cutlass.cute as cute
import torch
from cutlass.cute.runtime import from_dlpack, make_fake_compact_tensor
from cutlass.torch import current_stream

import kernellab as kl


@cute.kernel
def add_kernel(a: cute.Tensor, b: cute.Tensor, out: cute.Tensor):
    i = cute.arch.block_idx()[0] * 256 + cute.arch.thread_idx()[0]
    if i < cute.size(out):
        out[i] = a[i] + b[i]


@cute.jit
def launch_add(a: cute.Tensor, b: cute.Tensor, out: cute.Tensor, stream):
    grid = (cute.ceil_div(cute.size(out), 256), 1, 1)
    add_kernel(a, b, out).launch(grid=grid, block=(256, 1, 1), stream=stream)


@functools.cache
def compiled_add(dtype):
    """One function for every length. Through TVM FFI, it takes torch's tensors as they are."""
    element = {torch.float16: cutlass.Float16, torch.float32: cutlass.Float32}[dtype]
    vector = make_fake_compact_tensor(element, (cute.sym_int(),))
    stream = cute.runtime.make_fake_stream(use_tvm_ffi_env_stream=True)
    return cute.compile(launch_add, vector, vector, vector, stream, options="--enable-tvm-ffi")


def _add(a, b):
    out = torch.empty_like(a)
    compiled_add(a.dtype)(a, b, out)
    return out


@cute.kernel
def matmul_kernel(a: cute.Tensor, b: cute.Tensor, out: cute.Tensor, mma: cute.TiledMma):
    """One warp for each 16 x 8 tile. CuTe's products take B as (n, k)."""
    row, column, _ = cute.arch.block_idx()
    mine = mma.get_slice(cute.arch.thread_idx()[0])
    a_tiles = mine.partition_A(cute.local_tile(a, (16, 16), (row, None)))
    b_tiles = mine.partition_B(cute.local_tile(b, (8, 16), (column, None)))
    out_tile = mine.partition_C(cute.local_tile(out, (16, 8), (row, column)))
    a_part = cute.make_rmem_tensor(a_tiles[None, None, None, 0].shape, a.element_type)
    b_part = cute.make_rmem_tensor(b_tiles[None, None, None, 0].shape, b.element_type)
    total = cute.make_rmem_tensor(out_tile.shape, cutlass.Float32)
    total.fill(0.0)
    for step in range(cute.size(a_tiles, mode=[3])):
        a_part.store(a_tiles[None, None, None, step].load())
        b_part.store(b_tiles[None, None, None, step].load())
        cute.gemm(mma, total, a_part, b_part, total)
    out_tile.store(total.load().to(out.element_type))


@cute.jit
def launch_matmul(a: cute.Tensor, b: cute.Tensor, out: cute.Tensor, stream):
    operation = cute.nvgpu.warp.MmaF16BF16Op(a.element_type, cutlass.Float32, (16, 8, 16))
    grid = (out.shape[0] // 16, out.shape[1] // 8, 1)
    matmul_kernel(a, b, out, cute.make_tiled_mma(operation)).launch(
        grid=grid, block=(32, 1, 1), stream=stream
    )


def _matmul(a, b):
    out = a.new_empty(a.shape[0], b.shape[1])
    launch_matmul(from_dlpack(a), from_dlpack(b.T), from_dlpack(out), current_stream())
    return out


add = kl.Impl(_add, requires="dtype in ('f16', 'f32') and n > 0")
matmul = kl.Impl(
    _matmul,
    requires="dtype == 'f16' and m % 16 + n % 8 + k % 16 == 0 and m * n * k > 0",
    expect=kl.has("tensor_cores"),
)
