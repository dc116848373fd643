"""A matrix times a vector by cublasSgemv."""

import numpy as np
import torch

import kernellab as kl

_TRANSPOSED = 1


def gemv(a: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    from nvmath.bindings import cublas

    m, k = a.shape
    if a.stride(1) != 1 and k > 1:
        raise kl.Unsupported("cuBLAS needs the rows to be contiguous.")
    y, factors = a.new_empty(m), np.array([1, 0], np.float32)
    alpha, beta = factors.ctypes.data, factors.ctypes.data + factors.itemsize
    # cuBLAS stores by columns, and so sees the matrix transposed.
    cublas.sgemv(
        *(torch.cuda.current_blas_handle(), _TRANSPOSED, k, m),
        *(alpha, a.data_ptr(), max(a.stride(0), k), x.data_ptr(), x.stride(0)),
        *(beta, y.data_ptr(), 1),
    )
    return y
