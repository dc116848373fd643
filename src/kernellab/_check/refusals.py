"""Tells a refusal from a crash, by an error's kind and moment and never by its words.

An error is a refusal only if it is of a kind that is raised on purpose, and comes before the
implementation has computed anything.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from kernellab._check.failures import Refused
from kernellab._check.op_counter import OpCounter
from kernellab._files.tracebacks import comes_from_gpu_library, describe_error, frames_of
from kernellab._frontends.triton.errors import kernel_error
from kernellab._launch.kernel import Kernel
from kernellab._libraries import cutile, triton, wrapped
from kernellab._libraries import torch as internals
from kernellab._model.cases import Case
from kernellab._model.errors import Unsupported

_LAUNCHERS = (triton.jit_run, triton.interpreted_launch, cutile.launch)
_READS_VALUES = ("numpy", "tolist", "__array__")
_SUBTRACTIONS = ("sub", "isub", "rsub", "subtract", "neg", "negative")
"""No device does these to bools, though torch 2.16 raises NotImplementedError for it."""
_VENDOR_PRODUCTS = [product.name for product in internals.VENDOR_PRODUCTS]
_VENDOR_KERNELS = ("scaled_dot_product_attention", *_VENDOR_PRODUCTS)
"""Functions of torch that only wrap another's kernel, and state that kernel's limits."""


@dataclass
class Progress:
    """How far a call came. `failed_in` is the function of torch itself that raised, if one did."""

    has_computed: bool = False
    failed_in: str | None = None
    subtracts_bools: bool = False
    asked_for_device: bool = False


class _Functions(TorchFunctionMode):
    def __init__(self, progress: Progress) -> None:
        super().__init__()
        self._progress = progress

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "").partition(".")[0]
        self._progress.has_computed |= name in _READS_VALUES
        if name == "__get__":
            self._progress.asked_for_device |= func.__self__ is torch.Tensor.device
        try:
            return func(*args, **(kwargs or {}))
        except Exception:
            is_operator = isinstance(
                func, internals.operator_packet.get() | internals.operator.get()
            )
            if not is_operator or str(func).startswith("aten."):
                self._progress.failed_in = name
                self._progress.subtracts_bools = name.strip("_") in _SUBTRACTIONS and any(
                    torch.is_tensor(arg) and arg.dtype == torch.bool for arg in args
                )
            raise


@contextmanager
def observing() -> Iterator[Progress]:
    """For a call that is made again, to see what it does before it fails."""
    progress, counter = Progress(), OpCounter()

    def noted(launch: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        returned = launch(*args, **kwargs)
        progress.has_computed |= not kwargs.get("warmup")
        return returned

    with ExitStack() as stack:
        stack.enter_context(wrapped(Kernel, "__call__", noted))
        for launcher in (each for each in _LAUNCHERS if each.is_loaded):
            stack.enter_context(launcher.wrapped(noted))
        try:
            with _Functions(progress), counter:
                yield progress
        finally:
            progress.has_computed |= counter.has_computed


def may_be_refusal(error: BaseException | None) -> bool:
    """Whether it is worth a second call."""
    kinds = AssertionError | RuntimeError | ValueError | Unsupported
    return error is not None and (isinstance(error, kinds) or bool(kernel_error(error)))


def lack_of_a_gpu(error: BaseException, on_a_fake_gpu: bool = False) -> Refused | None:
    if comes_from_gpu_library(error, on_a_fake_gpu):
        return Refused(f"It needs a CUDA GPU. {describe_error(error)}", "needs-gpu")
    return None


def refusal_of(
    error: BaseException, case: Case, progress: Progress, has_gpu: bool
) -> Refused | None:
    """A size that the user asked for is given less benefit of the doubt than one of the lab's."""
    origin, text = frames_of(error)[-1], describe_error(error)
    if progress.subtracts_bools:
        return None
    if isinstance(error, NotImplementedError) and progress.failed_in:
        return Refused(f"torch lacks it for this type or device. {text}", "device-limit")
    is_library = origin.is_in("torch", "triton", "numpy", *sys.stdlib_module_names)
    # All that a TORCH_CHECK in an extension can raise.
    is_native = (
        type(error) is RuntimeError
        and "CALL" in origin.opcode
        and (not is_library or origin.is_in(internals.operator.module))
        and not progress.failed_in
    )
    if is_native and not has_gpu:
        return Refused(f"Its extension needs a CUDA GPU, or refuses this case. {text}", "needs-gpu")
    if not has_gpu and progress.failed_in in _VENDOR_PRODUCTS:
        return Refused(f"torch's product takes less on the CPU than on a GPU. {text}", "needs-gpu")
    if progress.has_computed:
        return None
    is_unusual = case.chosen_by_lab or case.layout != "contiguous"
    if kind := kernel_error(error):
        is_meant = kind == "static assert" or (kind == "size" and is_unusual)
    elif isinstance(error, Unsupported):
        return Refused(str(error), "refused")
    elif isinstance(error, AssertionError | NotImplementedError):
        is_meant = True
    else:
        is_raised = origin.opcode == "RAISE_VARARGS" and isinstance(
            error, ValueError | RuntimeError
        )
        is_checked = is_raised and (not is_library or origin.function == internals.check_with.name)
        is_meant = is_unusual and (is_checked or is_native or progress.failed_in in _VENDOR_KERNELS)
        is_meant |= is_checked and progress.asked_for_device and not has_gpu
    return Refused(f"It refuses this case. {text}", "refused") if is_meant else None
