"""What the kernels of the matrix product have to know of their operands and of the card."""

import torch


def batched(*matrices: torch.Tensor) -> list[torch.Tensor]:
    """One matrix is a batch of one."""
    return [x if x.dim() == 3 else x.unsqueeze(0) for x in matrices]


def suits_tma(x: torch.Tensor) -> bool:
    """The copy engine takes contiguous rows that are aligned to 16 bytes."""
    steps = (x.data_ptr(), *(stride * x.itemsize for stride in x.stride()[:-1]))
    return x.stride(-1) == 1 and x.numel() > 0 and not any(step % 16 for step in steps)


def is_tf32(x: torch.Tensor) -> bool:
    return x.dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"


def tiles(shape: tuple[int, ...], rows: int, columns: int) -> int:
    batches, m, n = shape
    return batches * -(-m // rows) * -(-n // columns)
