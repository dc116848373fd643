"""What an error is that arises while Helion traces a kernel or generates its Triton."""

from collections.abc import Callable
from typing import Any

from kernellab._binaries.launch_log import CompileError
from kernellab._files.tracebacks import quoted_line
from kernellab._libraries import helion as internals


def explained(step: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    try:
        return step(*args, **kwargs)
    except internals.base_error.get() as error:
        message = str(error)[: getattr(error, "base_msg_len", None)].strip()[:1500]
        at = getattr(error, "location", None)
        place = f"\nat {quoted_line(at.filename, at.lineno)}" if at else ""
        raise CompileError(f"{type(error).__name__}: {message}{place}") from None
