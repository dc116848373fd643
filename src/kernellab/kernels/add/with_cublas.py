"""Vector addition by cuBLAS's geam, which adds two matrices; here they have one column."""

import numpy as np
import torch

import kernellab as kl

_NOT_TRANSPOSED = 0


def add(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    from nvmath.bindings import cublas

    if not (a.is_contiguous() and b.is_contiguous()):
        raise kl.Unsupported("cuBLAS's geam needs contiguous columns.")
    out, n = torch.empty_like(a), len(a)
    is_double = a.dtype == torch.float64
    geam = cublas.dgeam_64 if is_double else cublas.sgeam_64
    one = np.ones(1, np.float64 if is_double else np.float32)
    handle = torch.cuda.current_blas_handle()  # It is bound to torch's current stream.
    operands = (one.ctypes.data, a.data_ptr(), n, one.ctypes.data, b.data_ptr(), n)
    geam(handle, _NOT_TRANSPOSED, _NOT_TRANSPOSED, n, 1, *operands, out.data_ptr(), n)
    return out
