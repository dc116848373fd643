"""What an error that arose within a Triton kernel is, by its type and where it was raised."""

from typing import Literal

from kernellab._files.tracebacks import Origin, frames_of
from kernellab._libraries import triton as internals


def kernel_error(error: BaseException) -> Literal["limit", "static assert", "size", "bug"] | None:
    """None if it arose in no kernel. "size" is a block or a stride that Triton does not take."""
    frames = frames_of(error)
    if not any(frame.is_in("triton") for frame in [*frames, Origin(type(error).__module__)]):
        return None
    if isinstance(error, internals.out_of_resources.get()):
        return "limit"
    # The compiler takes its own frames out of the traceback, so there the type must tell.
    wrapper, interpreter = internals.compilation_error.get(), internals.interpreted_launch.module
    if not isinstance(error, wrapper) and not any(frame.is_in(interpreter) for frame in frames):
        return None
    while type(error) is wrapper and (inner := error.__cause__ or error.__context__):
        error = inner
    origin = frames_of(error)[-1]
    function = origin.function if origin.is_in("triton") else None
    is_static = isinstance(error, internals.static_assertion.get())
    if is_static or function == internals.interpreted_static_assert.name:
        return "static assert"
    if function == internals.type_to_ir.name and isinstance(error, ValueError):
        return "limit"  # The target lacks the type.
    return "size" if any(function == check.name for check in internals.SIZE_CHECKS) else "bug"
