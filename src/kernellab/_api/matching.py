"""assert_matches: the check, in the calling process and on the caller's own values."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from kernellab._check.examples.arguments import parameters_of
from kernellab._check.failures import Failure, Refused, Wrong
from kernellab._check.matching import matched_call
from kernellab._check.variables import require_none
from kernellab._files.tracebacks import frames_of
from kernellab._libraries.triton import set_driver
from kernellab._model.errors import UsageError
from kernellab._model.problem import Impl, Implementation, as_impl

_OPTIONS = ("backward", "precision", "compare")
_NO_GPU = (
    "kernellab: Triton found no GPU, and assert_matches runs in your process. Set "
    "TRITON_INTERPRET=1 before Triton is imported, or use kl.check, which needs no setting."
)


def assert_matches(
    kernel: Implementation, reference: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Raises AssertionError unless `kernel` gives what `reference` gives on these arguments.

    The kernel runs several times on guarded copies, and then once on the arguments themselves.
    It returns what that call returned.

    Args:
        kwargs: They are passed on, except for `backward`, `precision` and `compare`, unless the
            reference has a parameter of that name. `backward=True` also judges the gradients of
            the tensors that require one, or else of all.
    """
    __tracebackhide__ = True
    own = {parameter.name for parameter in parameters_of(reference)}
    options = {name: kwargs.pop(name) for name in _OPTIONS if name in kwargs and name not in own}
    require_none(impl := as_impl(kernel), "kl.assert_matches")
    if not callable(reference):
        raise UsageError(
            f"The reference is a function, not {type(reference).__name__}. Write: "
            "kl.assert_matches(kernel, reference, x, w)."
        )
    try:
        last = partial(impl.fn, *args, **kwargs)
        return matched_call(impl, reference, args, kwargs, last, **options)
    except Failure as failure:
        error = _error_for(failure, impl)
    raise error


def _error_for(failure: Failure, impl: Impl) -> BaseException:
    """The kernel's own exception is shown as it is."""
    if not isinstance(failure, Wrong) and failure.__cause__:
        _note_a_missing_gpu(failure.__cause__)
        return failure.__cause__
    if isinstance(failure, Refused) and failure.cause == "no-inputs":
        return UsageError("The reference gives no finite value on these arguments. Choose others.")
    if isinstance(failure, Refused):
        return UsageError(f"{impl.name} cannot be checked. {failure}")
    return AssertionError(f"{impl.name} does not match the reference.\n{failure}")


def _note_a_missing_gpu(error: BaseException) -> None:
    """Triton's own error says to install a driver, though its interpreter needs none."""
    is_drivers = any(origin.is_in(set_driver.module) for origin in frames_of(error))
    if sys.version_info >= (3, 11) and is_drivers and not torch.accelerator.is_available():
        error.add_note(_NO_GPU)
