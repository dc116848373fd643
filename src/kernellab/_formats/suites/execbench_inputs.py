"""The inputs of a workload. SOL-ExecBench chooses a distribution by an input's name."""

import math
import os
import re
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open

from kernellab._check.tensors import torch_dtype
from kernellab._formats.suites.definitions import Input
from kernellab._model.dtypes import encoding_of
from kernellab._model.errors import Unsupported

_INTEGER_REACH = 1024
_CODES = {"f4x2": (0, 256), "e8m0": (125, 130)}
"""Any two values, and scales from 1/4 to 4."""

_DECAYS = {"A": (-1.0, -0.001), "A_log": (-5.0, -1.0), "g": (-5.0, 0.0), "A_cumsum": (-0.1, 0.0)}
_MASKS = ("x_mask", "text_mask", "aspect_ratio_mask", "drop_mask", "attention_mask")
_PROBABILITIES = ("attn_weights", "attention_weights", "routing_weights")


def plain_input(shape: list[int], dtype: torch.dtype) -> torch.Tensor:
    if dtype == torch.bool:
        return torch.randint(0, 2, shape, dtype=dtype)
    if dtype.is_complex:
        return torch.randn(shape, dtype=dtype)
    if encoding := encoding_of(dtype):
        low, high = _CODES.get(encoding.name, (0, _INTEGER_REACH))
        return torch.randint(low, high, shape, dtype=torch_dtype(encoding.held_as)).view(dtype)
    if not dtype.is_floating_point:
        info = torch.iinfo(dtype)
        low, high = max(-_INTEGER_REACH, info.min), min(_INTEGER_REACH, info.max + 1)
        return torch.randint(low, high, shape, dtype=dtype)
    if dtype.itemsize == 1:
        return torch.randn(shape).clamp_(-2, 2).to(dtype)
    return torch.randn(shape, dtype=dtype)


def named_input(
    name: str, description: str, shape: list[int], dtype: torch.dtype, is_own: bool
) -> torch.Tensor:
    if not dtype.is_floating_point or dtype.itemsize == 1:
        return plain_input(shape, dtype)
    said, is_square = description.lower(), len(shape) > 1 and shape[-1] == shape[-2]
    # The suite's ones and zeros let a kernel ignore these, so other inputs have them vary.
    if norm := re.search(r"norm[0-9]*_(weight|bias)$", name):
        constant = torch.full(shape, float(norm[1] == "weight"), dtype=dtype)
        return constant if is_own else constant.add_(torch.empty_like(constant).uniform_(-0.5, 0.5))
    is_causal = "causal" in said and "attention mask" in said
    if is_square and (is_causal or name in ("attention_mask", "causal_mask")):
        return torch.full(shape, torch.finfo(dtype).min, dtype=dtype).triu_(1)
    is_binary = re.search(r"binary|\{0, 1\}|0 or 1|1\.0 for valid|0\.0 for masked", said)
    if name in _MASKS or (name.endswith("_mask") and is_binary):
        return torch.randint(0, 2, shape).to(dtype)
    if wave := re.fullmatch(r"(cos|sin)(_cached)?|rope_(cos|sin)", name):
        angles = torch.randn(shape).clamp_(-math.pi, math.pi)
        return (angles.cos_() if "cos" in wave[0] else angles.sin_()).to(dtype)
    if re.search(r"(^|_)(rstd|std|var|variance)[0-9]*$", name):
        return torch.randn(shape, dtype=dtype).abs_().add_(0.1)
    if name in _DECAYS:
        decays = torch.empty(shape, dtype=dtype).uniform_(*_DECAYS[name])
        return decays.cumsum(-1) if name == "A_cumsum" else decays
    if name in _PROBABILITIES or ("softmax" in said and "output" in said):
        return torch.randn(shape).softmax(-1).to(dtype)
    values = plain_input(shape, dtype)
    if len(shape) > 1 and re.search(r"(^weight|_weights?|_projs?|_weight_matrix)[0-9]*$", name):
        return values.div_(math.sqrt(max(shape[-1], 1)))
    return values


def saved_input(given: Input, workloads: Path) -> torch.Tensor:
    """Its path starts at some folder above the workloads, or in $FLASHINFER_TRACE_DIR."""
    roots = [*workloads.absolute().parents, Path.cwd()]
    parts = Path(given.path).parts
    places = [root / given.path for root in roots]
    if chosen := os.environ.get("FLASHINFER_TRACE_DIR"):
        places += [Path(chosen, *parts[start:]) for start in range(len(parts))]
    if not (path := next(filter(os.path.isfile, places), None)):
        raise Unsupported(
            f"Its input file {given.path} is not here. Fetch it, or set FLASHINFER_TRACE_DIR."
        )
    try:
        with safe_open(path, "pt") as file:
            tensor: torch.Tensor = file.get_tensor(given.tensor_key)
    except (SafetensorError, OSError) as error:
        raise Unsupported(
            f"Cannot read '{given.tensor_key}' from {path}: {error}. "
            "If that is a pointer, run `git lfs pull`."
        ) from None
    return tensor
