"""Launches rms_norm.cu."""

from pathlib import Path

import torch

from kernellab.kernels import held_rows

SPACE = held_rows.SPACE

_SOURCE = Path(__file__).with_name("rms_norm.cu")


def rms_norm(
    x: torch.Tensor, weight: torch.Tensor, eps: float, *, threads: int | None = None
) -> torch.Tensor:
    step = weight.stride(0)
    is_packed = step == 1 and weight.data_ptr() % 16 == len(weight) * weight.itemsize % 16 == 0
    return held_rows.rewrite_rows(
        _SOURCE, x, threads, is_packed, weight=weight, weight_step=step, eps=eps
    )
