"""The baselines: cuBLAS on the same memory, in the same precision."""

import numpy as np
import torch

from kernellab._model.errors import Unsupported

# cudaDataType, cublasComputeType_t and cublasGemmAlgo_t
_DATA_TYPES = {torch.float32: 0, torch.float16: 2}
_COMPUTE_16F, _COMPUTE_32F, _COMPUTE_32F_FAST_TF32 = 64, 68, 77
_DEFAULT_ALGORITHM = -1
_FACTORS = {torch.float32: np.array([1, 0], "f4"), torch.float16: np.array([1, 0], "f2")}


def _operand(x: torch.Tensor) -> tuple[int, int]:
    """Whether cuBLAS, which stores by columns, must transpose it, and the leading dimension."""
    if x.mT.is_contiguous():
        return 0, x.shape[-2]
    if x.is_contiguous():
        return 1, x.shape[-1]
    raise Unsupported("This baseline takes dense matrices, as Exo's procs do.")


def gemm(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> None:
    """All-f32 multiplies in TF32, and all-f16 sums in f16."""
    from nvmath.bindings import cublas

    if not c.mT.is_contiguous():
        a, b, c = b.mT, a.mT, c.mT
    (batch, m, k), n = a.shape, b.shape[-1]
    compute = _COMPUTE_16F if c.dtype == torch.float16 else _COMPUTE_32F
    compute = _COMPUTE_32F_FAST_TF32 if a.dtype == torch.float32 else compute
    alpha = _FACTORS[c.dtype].ctypes.data
    (turn_a, lda), (turn_b, ldb) = _operand(a), _operand(b)
    head = (torch.cuda.current_blas_handle(), turn_a, turn_b, m, n, k, alpha)
    left = (a.data_ptr(), _DATA_TYPES[a.dtype], lda)
    right = (b.data_ptr(), _DATA_TYPES[b.dtype], ldb)
    out = (alpha + c.itemsize, c.data_ptr(), _DATA_TYPES[c.dtype], m)
    if batch == 1:
        cublas.gemm_ex(*head, *left, *right, *out, compute, _DEFAULT_ALGORITHM)
    else:
        strided = (*left, m * k, *right, k * n, *out, m * n)
        cublas.gemm_strided_batched_ex(*head, *strided, batch, compute, _DEFAULT_ALGORITHM)


def gemv(a: torch.Tensor, x: torch.Tensor, y: torch.Tensor) -> None:
    from nvmath.bindings import cublas

    if a.dtype != torch.float32:  # cuBLAS has no plain gemv in f16.
        gemm(a[None], x[None, :, None], y[None, :, None])
        return
    if not a.is_contiguous():
        raise Unsupported("This baseline takes dense matrices, as Exo's procs do.")
    (m, k), alpha = a.shape, _FACTORS[a.dtype].ctypes.data
    cublas.sgemv(
        *(torch.cuda.current_blas_handle(), 1, k, m, alpha, a.data_ptr(), k),
        *(x.data_ptr(), x.stride(0), alpha + a.itemsize, y.data_ptr(), 1),
    )
