"""Triton comes with torch's GPU builds only, and the problems must load without it."""

import importlib
import importlib.util
from typing import Any

import kernellab as kl


def triton_impl(problem: str, function: str, **options: Any) -> kl.Impl:
    """A function of the problem's `with_triton.py`, tuned over that file's `SPACE`, if any."""
    if importlib.util.find_spec("triton") is None:
        return kl.Impl(_import_triton, **options)
    module = importlib.import_module(f"kernellab.kernels.{problem}.with_triton")
    return kl.Impl(getattr(module, function), tune=getattr(module, "SPACE", None), **options)


def _import_triton(*_: object) -> None:
    """The lab turns the error into `unsupported`, with the command that installs it."""
    importlib.import_module("triton")
