"""An add and a matmul in Helion."""

import helion
import helion.language as hl
import torch

import kernellab as kl


@helion.kernel(configs=[helion.Config(block_sizes=[size]) for size in (512, 1024)])
def _add(a, b):
    out = torch.empty_like(a)
    for tile in hl.tile(a.size(0)):
        out[tile] = a[tile] + b[tile]
    return out


@helion.kernel(config=helion.Config(block_sizes=[64, 64, 32]))
def _matmul(a, b):
    out = torch.empty([a.size(0), b.size(1)], dtype=a.dtype, device=a.device)
    for rows, columns in hl.tile(out.size()):
        total = hl.zeros([rows, columns], dtype=torch.float32)
        for step in hl.tile(a.size(1)):
            total = torch.addmm(total, a[rows, step], b[step, columns])
        out[rows, columns] = total
    return out


add = kl.Impl(_add, requires="n > 0")
matmul = kl.Impl(
    _matmul, requires="dtype in ('f16', 'bf16') and m * n * k > 0", expect=kl.has("tensor_cores")
)
