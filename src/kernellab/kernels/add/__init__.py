"""Adding two vectors: the simplest kernel that is bound by memory."""

import torch

import kernellab as kl
from kernellab.kernels.add import with_cublas, with_triton

PROBLEM = kl.Problem(
    torch.add,
    "a:T[n] b:T[n] -> T[n]",
    name="add",
    flops="n",
    cases={"n": [2**10, 2**20, 2**26]},
    impls={
        "torch": kl.Impl(torch.add),
        "cublas": kl.Impl(with_cublas.add, requires="device == 'cuda' and dtype in ('f32', 'f64')"),
        "triton": kl.Impl(with_triton.add, tune=with_triton.SPACE),
    },
    baseline="torch",
)
