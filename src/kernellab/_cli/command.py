"""What a command consists of, and how it prints."""

import argparse
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TextIO

import kernellab as kl
from kernellab._model.errors import UsageError

_STANDARD_OUTPUT = ("-", "/dev/stdout")


class Command(NamedTuple):
    summary: str
    usage: str
    example: str
    add_arguments: Callable[[argparse.ArgumentParser], None]
    run: Callable[[argparse.Namespace], int]


def show(renderable: Any, file: TextIO | None = None) -> None:
    """In colour on a terminal. In a pipe it is plain, and no line is wrapped."""
    from rich.console import Console

    from kernellab._report.terminal import as_text

    file = file or sys.stdout
    if file.isatty():  # Left to itself, rich would keep bold and dim text under NO_COLOR.
        console = Console(file=file, color_system=None if os.environ.get("NO_COLOR") else "auto")
        console.print(renderable)
    else:
        print(as_text(renderable), file=file)


def show_result(call: Callable[..., "kl.Result"], options: dict[str, Any]) -> int:
    """With `--json -` or `--csv -`, that is all of the output, and the table joins the errors."""
    if options.get("html") == "-":
        raise UsageError("--html writes a file. Name one.")
    piped = [name for name in ("json", "csv") if options[name] in _STANDARD_OUTPUT]
    if len(piped) > 1:
        raise UsageError("--json and --csv both go to the standard output. Give one a file.")
    is_quiet = options.pop("quiet", False)
    try:
        result = call(**options | dict.fromkeys(piped))
    except kl.Interrupted as interrupted:
        result = interrupted.result
    if not (is_quiet and result.ok):
        show(result, sys.stderr if piped else None)
    if piped:
        sys.stdout.buffer.write(result._as_json() if piped == ["json"] else result._as_csv())
    return result.status
