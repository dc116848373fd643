"""Tensors in .pt files."""

import os
import pickle
import warnings
from pathlib import Path

import torch

from kernellab._model.errors import UsageError


def load_tensor(path: Path) -> torch.Tensor:
    """Runs no code from the file, and needs no device like the one that it was saved from."""
    if not os.path.isfile(path):
        raise UsageError(f"There is no file {path}. Copy the whole dump, or dump it again.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            loaded = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise UsageError(
            f"{path} holds something other than a plain tensor, and loading that could run code. "
            "Save the tensor alone, with torch.save."
        ) from None
    except Exception as error:  # A damaged archive fails in many ways.
        why = str(error).partition(". ")[0].partition("\n")[0] or type(error).__name__
        raise UsageError(f"{path} is not a whole .pt file: {why}. Copy or save it again.") from None
    if not isinstance(loaded, torch.Tensor):
        raise UsageError(f"{path} holds a {type(loaded).__name__}. Save the tensor alone.")
    if loaded.layout != torch.strided or loaded.is_quantized or loaded.is_meta:
        raise UsageError(f"{path} holds no dense tensor with values. Save one that is.")
    return (torch.view_as_real(loaded) if loaded.is_complex() else loaded).detach()
