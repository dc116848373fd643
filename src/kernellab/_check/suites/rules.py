"""The fixed tolerances by which suites judge. They never decide the lab's verdict alone."""

import torch

from kernellab._check.allowance import OWN_SIZE
from kernellab._check.tensors import pieces


def as_tolerance(rtol: float) -> float:
    """The least ε at which the lab allows every element a relative error of `rtol`."""
    return rtol / OWN_SIZE


def share_close(got: torch.Tensor, want: torch.Tensor, rtol: float, atol: float) -> float:
    """The share of the elements that `torch.isclose` accepts."""
    got, want = got.reshape(-1), want.reshape(-1)
    close = sum(
        int(got[piece].float().isclose(want[piece].float(), rtol, atol).count_nonzero())
        for piece in pieces(len(got))
    )
    return close / len(got) if len(got) else 1.0
