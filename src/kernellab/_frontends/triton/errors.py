"""What an error that arose within a Triton kernel is, by its type and where it was raised."""

from typing import Literal

from kernellab._files.tracebacks import frames_of

_KERNEL_RUNNERS = ("triton.runtime.interpreter", "triton.compiler.code_generator")
_SIZE_CHECKS = ("arange", "validate_block_shape", "validate", "make_tensor_descriptor")


def kernel_error(error: BaseException) -> Literal["limit", "static assert", "size", "bug"] | None:
    """None if it arose in no kernel. "size" is a block or a stride that Triton does not take."""
    names = {kind.__name__ for kind in type(error).__mro__ if kind.__module__.startswith("triton.")}
    if "OutOfResources" in names:
        return "limit"
    if not any(frame.is_in(*_KERNEL_RUNNERS) for frame in frames_of(error)):
        return None
    while type(error).__name__ == "CompilationError" and (error.__cause__ or error.__context__):
        error = error.__cause__ or error.__context__ or error
    origin = frames_of(error)[-1]
    function = origin.function if origin.is_in("triton") else None
    if type(error).__name__ == "CompileTimeAssertionFailure" or function == "_new_static_assert":
        return "static assert"
    if function == "to_ir" and isinstance(error, ValueError):  # The target lacks the type.
        return "limit"
    return "size" if function in _SIZE_CHECKS else "bug"
