"""What a command consists of, and how it prints."""

import argparse
import sys
from collections.abc import Callable
from typing import Any, NamedTuple


class Command(NamedTuple):
    summary: str
    example: str
    add_arguments: Callable[[argparse.ArgumentParser], None]
    run: Callable[[argparse.Namespace], int]


def show(renderable: Any) -> None:
    """In colour on a terminal. In a pipe it is plain, and no line is wrapped."""
    from rich.console import Console

    from kernellab._report.terminal import as_text

    if sys.stdout.isatty():
        Console().print(renderable)
    else:
        print(as_text(renderable))
