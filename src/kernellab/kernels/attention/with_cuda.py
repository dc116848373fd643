"""Launches hopper.cu on Hopper, and attention.cu on other GPUs."""

import functools
import math
from pathlib import Path

import torch

import kernellab as kl
from kernellab.kernels.cuda_types import CUDA_TYPES

_FOLDER = Path(__file__).parent
_TILE, _STAGES = 128, 6


@functools.cache
def _any_gpu(name: str) -> kl.Kernel:
    return kl.Kernel(_FOLDER / "attention.cu", name, grid="heads * cdiv(s, 64)", block=128)


@functools.cache
def _hopper(name: str, width: int) -> kl.Kernel:
    return kl.Kernel(
        _FOLDER / "hopper.cu",
        name,
        grid="blocks",
        block=384,
        # The stages with their two barriers each, and as much as one of them to store from.
        shared_bytes=(_STAGES + 1) * _TILE * width * 2 + _STAGES * 16,
        args="q, k, v, out, heads, s, scale",
    )


@functools.cache
def _mend(dtype: torch.dtype) -> kl.Kernel:
    name = f"mend<{CUDA_TYPES[dtype]}>"
    return kl.Kernel(_FOLDER / "causal_nans.cu", name, grid="heads", block=512, launch_pdl=True)


def _mapped(x: torch.Tensor, rows: int = _TILE) -> kl.TensorMap:
    return kl.TensorMap(x.view(-1, *x.shape[2:]), (1, rows, 64), 128)


def attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool, *, portable: bool = False
) -> torch.Tensor:
    """`portable` runs the kernel for other GPUs on Hopper too."""
    (b, h, s, d), out = q.shape, q.new_empty(q.shape)
    if not out.numel():
        return out
    width = 64 if d <= 64 else 128
    name = f"attention<{CUDA_TYPES[q.dtype]}, {width}, {int(causal)}>"
    sizes = {"heads": b * h, "s": s, "scale": math.log2(math.e) / math.sqrt(d)}
    info = torch.cuda.get_device_properties(q.device)
    if portable or info.major != 9:
        _any_gpu(name)(q=q, k=k, v=v, out=out, d=d, **sizes)
    else:
        # A block takes causal tiles in pairs. More blocks than the waves need would cost power.
        shares = math.ceil(b * h * math.ceil(s / _TILE) / (1 + causal))
        blocks = math.ceil(shares / math.ceil(shares / info.multi_processor_count))
        _hopper(name, width)(
            q=_mapped(q), k=_mapped(k), v=_mapped(v), out=_mapped(out, 16), blocks=blocks, **sizes
        )
    if causal:
        _mend(q.dtype)(q=q, k=k, v=v, out=out, d=d, **sizes)
    return out
