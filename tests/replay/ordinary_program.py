"""A program that knows nothing of the lab. `python ordinary_program.py NAME` runs one workload."""

import sys

import torch
import triton
import triton.language as tl
from torch.nn.attention import SDPBackend, sdpa_kernel
from triton.tools.tensor_descriptor import TensorDescriptor


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(*shape, device="cuda", dtype=dtype)


@triton.jit
def tma_matmul(a, b, c, k, TILE: tl.constexpr):
    row, column = tl.program_id(0) * TILE, tl.program_id(1) * TILE
    total = tl.zeros((TILE, TILE), tl.float32)
    for step in range(0, k, 64):
        total = tl.dot(a.load([row, step]), b.load([step, column]), total)
    c.store([row, column], total.to(c.dtype))


def triton_tma():
    a, b, c = (normal(1024, 1024) for _ in range(3))
    blocks = ((a, [128, 64]), (b, [64, 128]), (c, [128, 128]))
    descriptors = [TensorDescriptor.from_tensor(x, block) for x, block in blocks]
    return lambda: tma_matmul[(8, 8)](*descriptors, 1024, 128)


@triton.jit
def gather_rows(table, out, WIDTH: tl.constexpr):
    row = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    columns = tl.arange(0, WIDTH)
    tl.store(out + tl.program_id(0) * WIDTH + columns, tl.load(row + columns))


def pointer_table():
    rows, out = [normal(256, dtype=torch.float32) for _ in range(4)], normal(4, 256).float()
    table = torch.tensor([row.data_ptr() for row in rows], device="cuda")
    return lambda: gather_rows[(len(rows),)](table, out, 256)


def cutile():
    import cuda.tile as ct

    @ct.kernel
    def tile_add(a, b, out, TILE: ct.Constant[int]):
        index = (ct.bid(0),)
        ct.store(out, index, ct.load(a, index, (TILE,)) + ct.load(b, index, (TILE,)))

    a, b, out = (normal(1 << 20) for _ in range(3))
    return lambda: ct.launch(torch.cuda.current_stream(), (1024,), tile_add, (a, b, out, 1024))


def fusion():
    x, bias = normal(1024, 1024), normal(1024)
    fused = torch.compile(lambda x, bias: torch.nn.functional.gelu(x + bias) * 2)
    return lambda: fused(x, bias)


def strided_softmax():
    view = normal(4096, 2048)[1024:3072, 7::2]
    return lambda: view.softmax(-1)


def cublas():
    a, b = normal(2048, 2048), normal(2048, 2048)
    return lambda: a @ b


def attention(backend=SDPBackend.FLASH_ATTENTION):
    q, k, v = normal(2, 512, 3, 8, 64).transpose(1, 3).unbind(2)

    def attend():
        with sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    return attend


def cudnn_attention():
    return attention(SDPBackend.CUDNN_ATTENTION)


if __name__ == "__main__":
    step = globals()[sys.argv[1]]()
    for _ in range(3):
        step()
    torch.cuda.synchronize()
