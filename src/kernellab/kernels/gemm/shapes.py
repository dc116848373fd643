"""What the kernels of the matrix product have to know of their operands."""

import torch


def batched(*matrices: torch.Tensor) -> list[torch.Tensor]:
    """One matrix is a batch of one."""
    return [x if x.dim() == 3 else x.unsqueeze(0) for x in matrices]


def suits_tma(x: torch.Tensor) -> bool:
    """TMA needs contiguous rows that are aligned to 16 bytes."""
    steps = (x.data_ptr(), *(stride * x.itemsize for stride in x.stride()[:-1]))
    return x.stride(-1) == 1 and x.numel() > 0 and not any(step % 16 for step in steps)


def is_tf32(x: torch.Tensor) -> bool:
    matmul = torch.backends.cuda.matmul
    is_new = hasattr(torch.backends, "fp32_precision")  # From torch 2.9 on.
    return x.dtype == torch.float32 and (
        matmul.fp32_precision == "tf32" if is_new else matmul.allow_tf32
    )
