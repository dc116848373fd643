"""Triton's interpreter, made safe to take a verdict from.

Left to itself it computes bf16 and fp8 wrongly without a word, ignores TF32, and fails on much
that the compiler takes. `emulation` mends that, so that a verdict on the CPU is the one that a GPU
would give. What is still missing is refused by name.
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

from kernellab._binaries.launch_log import NeedsGpu
from kernellab._files.tracebacks import callers_package, describe_error
from kernellab._frontends.triton.errors import kernel_error
from kernellab._frontends.triton.fake_driver import FakeDriver
from kernellab._frontends.triton.gaps import NotInterpretable, is_gap
from kernellab._libraries import triton as internals
from kernellab._model.errors import NotInstalled, Unsupported, UsageError
from kernellab._model.gpu_properties import INTERPRETERS_GPU, gpu_queries

LARGEST_NUMEL = 2**19 + 2**16
"""The largest tensor worth interpreting: a program takes about a millisecond."""


class TooLargeToInterpret(Unsupported):
    cause = "too-large"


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
    internals.set_driver(FakeDriver(INTERPRETERS_GPU, "cpu"))
    # Libraries ask Triton which GPU there is, and then torch, as they are imported.
    for name, answer in gpu_queries(INTERPRETERS_GPU).items():
        setattr(torch.cuda, name, _without_a_gpu(getattr(torch.cuda, name), answer))
    for name, number in {"device_count": 1, "current_device": 0}.items():
        setattr(torch.cuda, name, _for_users_of_triton(getattr(torch.cuda, name), number))
    try:
        from kernellab._frontends.triton.emulation import patches

        patches.install()
        internals.interpreted_launch.wrapped(_launch).__enter__()
        internals.jit_run.patched(_refuse_compiled).__enter__()
        # Nothing can be timed, so an autotuner takes its first configuration unless it is forced.
        internals.autotuner_bench.patched(lambda *_, **__: [1.0, 1.0, 1.0]).__enter__()
    except UsageError as error:  # Kernels in other languages can still be checked.
        knobs.runtime.interpret = False
        internals.set_driver(_RefusingDriver(str(error)))


def host_keeps_failing(error: BaseException, call: Callable[[], object]) -> bool:
    """Whether a call that failed after a launch may only want a GPU, as in its backward pass.

    An error that does not recur is no such failure, and a pass on a fake GPU would hide it.
    """
    if kernel_error(error) or isinstance(error, Unsupported):
        return False
    try:
        call()
    except Exception:
        return True
    return False


def _without_a_gpu(real: Callable[..., Any], fake: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(real)
    def query(*args: Any, **kwargs: Any) -> Any:
        return (real if torch.cuda.is_available() else fake)(*args, **kwargs)

    return query


def _for_users_of_triton(real: Callable[[], int], answer: int) -> Callable[[], int]:
    """They keep tables by device. Other code asks this to learn whether it may use a GPU."""

    @functools.wraps(real)
    def query() -> int:
        package = callers_package()
        if package in ("torch", "kernellab") or torch.cuda.is_available():
            return real()
        own = (m for name, m in sys.modules.copy().items() if name.partition(".")[0] == package)
        is_user = any("triton" in getattr(module, "__dict__", ()) for module in own)
        return answer if is_user else real()

    return query


@dataclass
class _RefusingDriver:
    why: str

    def __getattr__(self, name: str) -> NoReturn:
        raise NotInstalled(self.why)


def _refuse_compiled(kernel: Any, /, *_: object, **__: object) -> NoReturn:
    """`triton.jit` makes no such kernel here, but Gluon and Inductor do."""
    raise NeedsGpu(f"Triton's interpreter cannot run a {type(kernel).__name__}. It needs a GPU.")


def _launch(inner: Callable[..., Any], executor: Any, /, *args: Any, **kwargs: Any) -> object:
    from kernellab._frontends.triton.emulation import host_view, launching

    if torch.compiler.is_dynamo_compiling():  # It would trace the interpreter itself.
        return torch.compiler.disable(_launch)(inner, executor, *args, **kwargs)
    arguments, grid = launching.arguments_of(executor.fn, *args, **kwargs), executor.grid
    typed = launching.typed(executor.fn, arguments)
    compiled = host_view.CompiledKernel(executor.fn, typed)
    if kwargs.get("warmup"):
        return compiled
    launches.count += 1
    if not launches.allowed:
        raise TooLargeToInterpret("Too large for Triton's interpreter. It needs a GPU.")
    executor.grid = tuple(grid(arguments) if callable(grid) else grid)
    try:
        with np.errstate(all="ignore"):
            inner(executor, **typed)
    except Exception as error:
        cause: BaseException = error
        while type(cause) is internals.interpreter_error.get() and cause.__cause__:
            cause = cause.__cause__
        if not isinstance(cause, Unsupported) and is_gap(cause):
            raise NotInterpretable(
                f"Triton's interpreter failed in its own code, in {executor.fn.__name__}. "
                f"Check it on a GPU. {describe_error(cause)}"
            ) from None
        raise cause from None
    finally:
        executor.grid = grid
    return compiled
