"""What the interpreter cannot run, which is no fault of the kernel."""

from typing import NoReturn

from kernellab._files.tracebacks import frames_of
from kernellab._libraries import triton as internals
from kernellab._model.errors import Unsupported

_EMULATION = f"{__package__}.emulation"


class NotInterpretable(Unsupported):
    cause = "interpreter"


def refuse(what: str) -> NoReturn:
    raise NotInterpretable(f"Triton's interpreter cannot run {what}. Check it on a GPU.")


def is_gap(error: BaseException) -> bool:
    """Whether an error within a launch arose in code that the compiler does not share.

    The kernel answers for its own lines, for what `triton.language` refuses, and for the GPU's
    rules that the interpreter states with `assert` or `raise`.
    """
    *_, origin = (frame for frame in frames_of(error) if not frame.is_in("numpy", "torch"))
    if not origin.is_in(internals.interpreted_launch.module, _EMULATION):
        return False
    is_stated = origin.opcode == "RAISE_VARARGS" and not isinstance(error, NotImplementedError)
    own_checks = (check.name for check in internals.INTERPRETERS_OWN_CHECKS if check.exists())
    return not is_stated or origin.function in own_checks
