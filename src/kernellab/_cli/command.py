"""What a command consists of, and how it prints."""

import argparse
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TextIO

import kernellab as kl
from kernellab._cli import json_output
from kernellab._cli.flags import output_of
from kernellab._cli.json_output import STANDARD_OUTPUT
from kernellab._model.errors import UsageError

ANSWER_FILE = "answer_file"


class Answer(NamedTuple):
    """An exit status, and what makes the fields that `--json` writes beside it."""

    status: int
    fields: Callable[[], Mapping[str, object]] = dict


class Replaced(NamedTuple):
    """A tool whose command lines run unchanged. `flags` maps its own spellings to the lab's.

    They differ from tool to tool, so `--help` lists them apart and no message uses them.
    """

    tool: str
    flags: Mapping[str, str]

    def __str__(self) -> str:
        pairs = ", ".join(f"{theirs} is {ours}" for theirs, ours in self.flags.items())
        return f"as in {self.tool}:\n  {pairs}"


class Command(NamedTuple):
    """`run` may give a bare status. One whose `--json` is a Result has that flag as an option."""

    summary: str
    usage: str
    example: str
    add_arguments: Callable[[argparse.ArgumentParser], None]
    run: Callable[[argparse.Namespace], Answer | int]
    replaces: Replaced | None = None

    def fill(self, parser: argparse.ArgumentParser) -> None:
        self.add_arguments(parser)
        actions = parser._option_string_actions
        if "--json" not in actions:
            help = "write the answer as JSON; - prints it"
            output_of(parser).add_argument("--json", dest=ANSWER_FILE, metavar="FILE", help=help)
        if self.replaces:
            actions.update({theirs: actions[ours] for theirs, ours in self.replaces.flags.items()})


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


def show_error(command: str | None, error: UsageError, as_json: bool) -> int:
    from kernellab._report.words import printable

    print(f"kernellab: {printable(str(error))}", file=sys.stderr)
    if as_json:
        json_output.write(json_output.error_document(command, error))
    return 2


def show_result(call: Callable[..., "kl.Result"], options: dict[str, Any]) -> "kl.Result":
    """With `--json -` or `--csv -`, that is all of the output, and the table joins the errors."""
    if options.get("html") == "-":
        raise UsageError("--html writes a file. Name one.", cause="arguments")
    piped = [name for name in ("json", "csv") if options[name] in STANDARD_OUTPUT]
    if len(piped) > 1:
        why = "--json and --csv both go to the standard output. Give one a file."
        raise UsageError(why, cause="arguments")
    keywords = options | dict.fromkeys(piped)
    is_quiet = keywords.pop("quiet", False)
    try:
        result = call(**keywords)
    except kl.Interrupted as interrupted:
        result = interrupted.result
    if not (is_quiet and result.ok):
        show(result, sys.stderr if piped else None)
    if piped:
        json_output.write(result._as_json() if piped == ["json"] else result._as_csv())
    return result
