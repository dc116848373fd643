"""A fused SwiGLU, before and after its bug was found. docs/tutorial.md goes through it."""

import torch
import triton
import triton.language as tl

import kernellab as kl

problem = kl.Problem(
    lambda gate, up: torch.nn.functional.silu(gate) * up,
    "gate:T[m,n] up:T[m,n] -> T[m,n]",
    name="swiglu",
    cases={"m": 4096, "n": 14336, "dtype": "f16"},
)


@triton.jit
def kernel(gate, up, out, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(gate + at, at < count).to(tl.float32)
    tl.store(out + at, x * tl.sigmoid(x) * tl.load(up + at, at < count), at < count)


def first_try(gate, up):
    out = torch.empty_like(gate)
    kernel[(out.numel() // 128,)](gate, up, out, out.numel(), BLOCK=128)
    return out


def mended(gate, up, block=128):
    out = torch.empty_like(gate)
    kernel[(triton.cdiv(out.numel(), block),)](gate, up, out, out.numel(), BLOCK=block)
    return out


tunable = kl.Impl(mended, tune={"block": [128, 1024, 4096]})


def wide(gate, up):
    return mended(gate, up, block=1024)
