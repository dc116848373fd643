"""The matrix product with b stored by columns, as the weights of a linear layer are."""

import torch

import kernellab as kl
from kernellab.kernels.gemm import IMPLS

PROBLEM = kl.Problem(
    torch.matmul,
    "a:T[m,k] b:T[n,k].T -> T[m,n]",
    name="gemm_nt",
    flops="2*m*n*k",
    cases={"m": [16, 128, 2048], "n": [4096, 14336], "k": 4096, "dtype": "f16"},
    impls=IMPLS,
    baseline="cublas",
)
