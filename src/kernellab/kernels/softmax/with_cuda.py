"""Launches softmax.cu."""

from pathlib import Path

import torch

from kernellab.kernels import held_rows

SPACE = held_rows.SPACE

_SOURCE = Path(__file__).with_name("softmax.cu")


def softmax(x: torch.Tensor, *, threads: int | None = None) -> torch.Tensor:
    return held_rows.rewrite_rows(_SOURCE, x, threads)
