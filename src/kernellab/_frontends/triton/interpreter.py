"""Triton's interpreter, made safe to take a verdict from.

It computes bf16 and fp8 wrongly without a word, and ignores TF32. The first two are refused
here and the last is imitated, so that a verdict on the CPU is the one a GPU would give.
"""

import functools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import torch

from kernellab._frontends.triton.fake_driver import FakeDriver
from kernellab._libraries import Name
from kernellab._libraries import triton as internals
from kernellab._model.binary import Target
from kernellab._model.errors import NotInstalled, Unsupported, UsageError

LARGEST_NUMEL = 2**19 + 2**16
"""The largest tensor worth interpreting: a program takes about a millisecond."""

_SMALL_AMPERE = Target("interpreter", sm=80, sms=4, shared_bytes=163 << 10)
_MISCOMPUTED = {"bf16": "bf16", "fp8e4nv": "fp8", "fp8e5": "fp8", "fp8e4b8": "fp8"}
_MISCOMPUTED |= {"fp8e4b15": "fp8", "fp8e5b16": "fp8"}


class TooLargeToInterpret(Unsupported):
    cause = "too-large"


class NotInterpretable(Unsupported):
    cause = "interpreter"


@dataclass
class Launches:
    """How many kernels were interpreted, and whether the next may be."""

    count: int = 0
    allowed: bool = True


launches = Launches()


@contextmanager
def interpreting(numel: int) -> Iterator[None]:
    """Inside, a launch is refused if the case's largest tensor has too many elements."""
    launches.allowed = numel <= LARGEST_NUMEL
    try:
        yield
    finally:
        launches.allowed = True


@functools.cache
def switch_on() -> None:
    """Triton decides between compiler and interpreter as it is imported, so this comes first."""
    if "triton" in sys.modules and os.environ.get("TRITON_INTERPRET") != "1":
        return
    os.environ["TRITON_INTERPRET"] = "1"
    try:
        from triton import knobs
    except ImportError:
        return
    patches: dict[Name, Callable[..., Any]] = {
        internals.interpreted_launch: _launch,
        internals.new_tensor: _new_value,
        internals.create_dot: _dot,
        internals.patch_tensor: _patch_tensor,
        internals.create_extern: _refuse("libdevice"),
        internals.create_assembly: _refuse("inline assembly"),
        internals.validate_descriptor: _validate_descriptor,
        # Nothing can be timed, so an autotuner takes its first configuration unless it is forced.
        internals.autotuner_bench: lambda *_, **__: [1.0, 1.0, 1.0],
    }
    internals.set_driver(FakeDriver(_SMALL_AMPERE, "cpu"))
    try:
        for name, around in patches.items():
            name.wrapped(around).__enter__()
    except UsageError as error:  # Kernels in other languages can still be checked.
        knobs.runtime.interpret = False
        internals.set_driver(_RefusingDriver(str(error)))


@dataclass
class _RefusingDriver:
    why: str

    def __getattr__(self, name: str) -> NoReturn:
        raise NotInstalled(self.why)


def _refuse(what: str) -> Callable[..., Any]:
    def refuse(*_: object, **__: object) -> None:
        raise NotInterpretable(f"Triton's interpreter cannot run {what}. Check it on a GPU.")

    return refuse


def _launch(inner: Callable[..., Any], executor: Any, *args: Any, **kwargs: Any) -> Any:
    if torch.compiler.is_dynamo_compiling():  # It would trace the interpreter itself.
        return torch.compiler.disable(_launch)(inner, executor, *args, **kwargs)
    launches.count += 1
    if not launches.allowed:
        raise TooLargeToInterpret("Too large for Triton's interpreter. It needs a GPU.")
    if not callable(executor.grid):
        executor.grid = tuple(executor.grid)
    try:
        with np.errstate(all="ignore"):
            return inner(executor, *args, **kwargs)
    except Exception as error:
        cause: BaseException = error
        while type(cause) is internals.interpreter_error.get() and cause.__cause__:
            cause = cause.__cause__
        if {"libdevice", "extra"} & set(executor.fn.__code__.co_names):
            _refuse("libdevice")()  # Its functions return None here, and fail later.
        raise cause from None


def _new_value(inner: Callable[..., Any], handle: Any, *args: Any, **kwargs: Any) -> None:
    inner(handle, *args, **kwargs)
    if kind := _MISCOMPUTED.get(getattr(handle.dtype, "name", "")):
        raise NotInterpretable(
            f"Triton's interpreter computes {kind} wrongly. Check it on a GPU, or in f16 or f32."
        )


def _dot(inner: Callable[..., Any], builder: Any, a: Any, b: Any, *rest: Any) -> Any:
    if a.data.dtype == np.float32 and rest[1].name == "TF32":
        keep = np.uint32(0xFFFFE000)
        a, b = (type(x)((x.data.view(np.uint32) & keep).view(np.float32), x.dtype) for x in (a, b))
    return inner(builder, a, b, *rest)


def _validate_descriptor(validate: Callable[[Any], None], descriptor: Any) -> None:
    """Triton 3.4 and 3.5 take strides for bytes, though they count elements."""
    if internals.TRITON.release < (3, 6):
        itemsize = descriptor.base.dtype.element_ty.primitive_bitwidth // 8
        strides = [stride.data.item() for stride in descriptor.strides[:-1]]
        if any(s % 16 for s in strides) and not any(s * itemsize % 16 for s in strides):
            raise NotInterpretable(
                "Interpreting a descriptor whose strides are no multiples of 16 elements needs "
                "Triton 3.6 or later. Check it on a GPU, or at another size."
            )
    validate(descriptor)


def _patch_tensor(inner: Callable[..., Any], tensor: Any, *rest: Any) -> None:
    inner(tensor, *rest)
    # Triton 3.6 calls int() on a one-element array, which numpy 2.4 refuses.
    tensor.__index__ = lambda self: int(self.handle.data.item())
