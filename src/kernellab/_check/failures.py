"""How an implementation fails, and which verdict an exception earns."""

from dataclasses import dataclass
from typing import ClassVar, TypeVar

import torch

from kernellab._binaries.launch_log import CompileError
from kernellab._files.tracebacks import describe_error, frames_of
from kernellab._files.writing import require_room
from kernellab._frontends.cutile import MISSING_COMPILER
from kernellab._frontends.triton.errors import kernel_error
from kernellab._model.errors import Cause, Unsupported
from kernellab._model.run import ErrorMap, Verdict
from kernellab._runtimes.queues import OutOfBoundsWrite
from kernellab._toolchains.packages import missing_package

_NO_BINARY_FOR_GPU = 209
_F = TypeVar("_F", bound="Failure")


class Failure(Exception):
    """`advice` says what to state in the problem, which the user of a suite cannot change."""

    verdict: ClassVar[Verdict]
    taints_worker: ClassVar[bool] = False
    error_map: ErrorMap | None = None
    vector_index: int | None = None
    """Of the test vector that showed it, if one did."""

    def __init__(self, reason: str, cause: Cause | None = None, advice: str = "") -> None:
        super().__init__(reason)
        self.reason, self.cause, self.advice = reason, cause, advice

    def __str__(self) -> str:
        return "\n".join(filter(None, [self.reason, self.advice]))

    def after(self: _F, preface: str) -> _F:
        self.reason = f"{preface}{self.reason}"
        return self


@dataclass(frozen=True)
class Mismatch:
    """What one look at a wrong result suggests. Only further calls can confirm it.

    Attributes:
        result: Its place among the judged tensors.
        first: The flat index of the first element that is off.
        rows: Marks the places along its first axis that hold such elements.
        if_computed: Set where the elements hold the fill pattern: the diagnosis otherwise.
        precision: A lower one whose tolerance would hold the errors.
    """

    result: int
    first: int
    summary: str
    rows: torch.Tensor
    if_computed: str | None = None
    precision: str | None = None


class Wrong(Failure):
    verdict = "wrong"
    mismatch: Mismatch | None = None


class Overrun(Wrong):
    """It touched memory that is not its own, so nothing else in the worker can be trusted."""

    taints_worker = True


class Crashed(Failure):
    verdict = "crashed"
    taints_worker = True


class Refused(Failure):
    verdict = "unsupported"

    def __init__(self, reason: str, cause: Cause) -> None:
        super().__init__(reason, cause)


def does_not_compile(error: CompileError) -> Crashed:
    return Crashed(f"It does not compile. {error}", "does-not-compile")


def failure_of(error: BaseException) -> Failure:
    """The verdict for an exception in a call. `refusals` may find that a crash was a refusal."""
    if isinstance(error, Failure):
        return error
    require_room(error)
    origin = frames_of(error)[-1]
    is_the_labs = origin.is_in("kernellab") and not origin.is_in("kernellab.kernels")
    if isinstance(error, OutOfBoundsWrite):
        return Overrun(str(error))
    if isinstance(error, Unsupported) and is_the_labs:
        return Refused(str(error), error.cause)
    if isinstance(error, CompileError):
        return does_not_compile(error)
    if needed := missing_package(error):
        return Refused(needed, "not-installed")
    if isinstance(error, FileNotFoundError) and origin.is_in("cuda.tile"):
        return Refused(MISSING_COMPILER, "not-installed")
    if kernel_error(error) == "limit" or getattr(error, "error_code", 0) == _NO_BINARY_FOR_GPU:
        return Refused(describe_error(error), "device-limit")
    return Crashed(describe_error(error))
