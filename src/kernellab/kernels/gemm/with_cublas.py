"""The matrix product by cublasGemmEx or its batched twin, with sums in f32 (f64 for f64)."""

import numpy as np
import torch

import kernellab as kl
from kernellab.kernels.gemm.shapes import is_tf32

# cudaDataType, cublasComputeType_t and cublasGemmAlgo_t
_DATA_TYPES = {torch.float32: 0, torch.float64: 1, torch.float16: 2, torch.bfloat16: 14}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_32F_FAST_TF32 = 68, 70, 77
_DEFAULT_ALGORITHM = -1


def _operand(x: torch.Tensor) -> tuple[int, int]:
    """Whether cuBLAS must transpose `x` to see x.T, and the leading dimension."""
    rows, columns = x.shape[-2:]
    if x.stride(-1) == 1 or columns == 1:
        return 0, max(x.stride(-2), columns)
    if x.stride(-2) == 1 or rows == 1:
        return 1, max(x.stride(-1), rows)
    raise kl.Unsupported("cuBLAS needs either the rows or the columns to be contiguous.")


def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    from nvmath.bindings import cublas

    (m, k), n = a.shape[-2:], b.shape[-1]
    c = a.new_empty(*a.shape[:-1], n)
    data_type, compute = _DATA_TYPES[a.dtype], _COMPUTE_32F
    if a.dtype == torch.float64:
        compute = _COMPUTE_64F
    elif is_tf32(a):
        compute = _COMPUTE_32F_FAST_TF32
    factors = np.array([1, 0], np.float64 if a.dtype == torch.float64 else np.float32)
    alpha, beta = factors.ctypes.data, factors.ctypes.data + factors.itemsize
    (transpose_a, lda), (transpose_b, ldb) = _operand(a), _operand(b)
    # cuBLAS stores by columns, and so sees each matrix transposed: it computes c.T = b.T @ a.T.
    is_batch = a.dim() == 3
    left, right, result = (
        (x.data_ptr(), data_type, leading, *(x.stride()[:1] if is_batch else ()))
        for x, leading in ((b, ldb), (a, lda), (c, n))
    )
    (cublas.gemm_strided_batched_ex if is_batch else cublas.gemm_ex)(
        *(torch.cuda.current_blas_handle(), transpose_b, transpose_a, n, m, k),
        *(alpha, *left, *right, beta, *result, *a.shape[:-2], compute, _DEFAULT_ALGORITHM),
    )
    return c
