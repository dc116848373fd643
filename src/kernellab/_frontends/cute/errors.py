"""What an error is that arises while CuTe DSL traces or compiles a function."""

from collections.abc import Iterator
from contextlib import contextmanager

from kernellab._binaries.launch_log import CompileError
from kernellab._files.tracebacks import describe_error, quoted_line, users_frame, without_colours
from kernellab._libraries import cute as internals
from kernellab._model.errors import Unsupported, UsageError


@contextmanager
def explaining() -> Iterator[None]:
    try:
        yield
    except (CompileError, UsageError, Unsupported):
        raise
    except AssertionError as error:  # As a static assert does, it states what the kernel takes.
        raise Unsupported(f"It refuses this case. {describe_error(error)}") from None
    except Exception as error:
        is_its_own = isinstance(error, internals.base_error.get())
        raise CompileError(_text(error) if is_its_own else describe_error(error)) from None


def _text(error: Exception) -> str:
    """Its `str` is a page in colours."""
    fields = vars(error)
    cause = fields["cause"]
    message = without_colours(f"{fields['message']} {cause or ''}").strip()[:1500]
    if fields["filename"] and fields["line"]:
        return f"{message}\nat {quoted_line(fields['filename'], fields['line'])}"
    frame = users_frame(error)
    return f"{message}\nat {quoted_line(frame.filename, frame.lineno or 0)}" if frame else message
