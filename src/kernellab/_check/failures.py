"""How an implementation fails, and which verdict an exception earns."""

import re
from typing import ClassVar

from kernellab._frontends.cutile import MISSING_COMPILER
from kernellab._model.build import DOES_NOT_COMPILE
from kernellab._model.cases import Case
from kernellab._model.errors import Unsupported
from kernellab._model.places import describe_error, users_frame
from kernellab._model.recording import CompileError
from kernellab._model.run import REFUSES, ErrorMap, Verdict
from kernellab._runtimes.queues import Trespass
from kernellab._toolchains.packages import missing_package

_REFUSAL = re.compile(
    r"divisible|multiple of|power of (2|two)|not support|unsupported|only support"
    r"|must be (contiguous|aligned)|byte aligned|Expected .* to be true",
    re.IGNORECASE,
)
_BEYOND_THE_CARD = ("OutOfResources", "CompileTimeAssertionFailure")
_OF_VALUES = re.compile(r"\b(allclose|assert_allclose|assert_close|isclose|isnan|isfinite)\b")
_OTHER_CARD = re.compile(r"no kernel image is available|not supported in this architecture")


class Failure(Exception):
    verdict: ClassVar[Verdict]
    spoils_worker: ClassVar[bool] = False
    error_map: ErrorMap | None = None


class Wrong(Failure):
    """`precision` is the lower one that would explain the errors seen in one trial."""

    verdict = "wrong"

    def __init__(
        self, reason: str, precision: str | None = None, error_map: ErrorMap | None = None
    ) -> None:
        super().__init__(reason)
        self.precision, self.error_map = precision, error_map


class Overrun(Wrong):
    """It touched memory that is not its own, so nothing else in the worker can be trusted."""

    spoils_worker = True


class Crashed(Failure):
    verdict = "crashed"
    spoils_worker = True


class Refused(Failure):
    verdict = "unsupported"


def failure_of(error: BaseException, case: Case) -> Failure:
    """The verdict for an exception that an implementation's call raised."""
    if isinstance(error, Failure):
        return error
    if isinstance(error, Trespass):
        return Overrun(str(error))
    if isinstance(error, Unsupported):
        return Refused(str(error))
    if isinstance(error, CompileError):
        return Crashed(f"{DOES_NOT_COMPILE} {error}")
    if needed := missing_package(error):
        return Refused(needed)
    if isinstance(error, FileNotFoundError) and "'tileiras' compiler not found" in str(error):
        return Refused(MISSING_COMPILER)
    text = describe_error(error)
    if type(error).__name__ in _BEYOND_THE_CARD or _OTHER_CARD.search(str(error)):
        return Refused(text)
    if _is_refusal(error, case):
        return Refused(f"{REFUSES} {text}")
    return Crashed(text)


def _is_refusal(error: BaseException, case: Case) -> bool:
    """A size that the user asked for is given less benefit of the doubt than one of the lab's."""
    frame = users_frame(error)
    line = (frame and frame.line) or ""
    if isinstance(error, AssertionError | NotImplementedError):
        return not _OF_VALUES.search(line)  # A function that checks its answer refuses no size.
    if not isinstance(error, Exception) or "CUDA error" in str(error):
        return False
    if not case.chosen_by_lab and case.layout == "contiguous":
        return False
    on_purpose = line.startswith("raise ")
    return (on_purpose and isinstance(error, ValueError)) or bool(_REFUSAL.search(str(error)))
