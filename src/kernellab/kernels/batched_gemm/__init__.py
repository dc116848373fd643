"""Many matrix products of one shape."""

import torch

import kernellab as kl
from kernellab.kernels.gemm import IMPLS

PROBLEM = kl.Problem(
    torch.matmul,
    "a:T[batches,m,k] b:T[batches,k,n] -> T[batches,m,n]",
    name="batched_gemm",
    flops="2*batches*m*n*k",
    cases={"batches": 16, "m=n=k": [256, 512, 1024, 2048], "dtype": "f16"},
    impls={name: impl for name, impl in IMPLS.items() if name != "cutile"},
    baseline="cublas",
)
