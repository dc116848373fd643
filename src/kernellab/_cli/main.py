"""The `kernellab` command."""

import argparse
import codecs
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import kernellab
from kernellab._cli import capture, compare, compile, diff, doctor, measure, new, profile, replay
from kernellab._cli.command import Command
from kernellab._cli.completion import completion_of
from kernellab._cli.export import EXPORT
from kernellab._cli.report import REPORT
from kernellab._model.errors import UsageError, suggest

COMMANDS: dict[str, Command] = {
    "check": measure.CHECK,
    "bench": measure.BENCH,
    "tune": measure.TUNE,
    "compare": compare.COMPARE,
    "compile": compile.COMPILE,
    "new": new.NEW,
    "diff": diff.DIFF,
    "profile": profile.PROFILE,
    "capture": capture.CAPTURE,
    "replay": replay.REPLAY,
    "report": REPORT,
    "export": EXPORT,
    "doctor": doctor.DOCTOR,
}
COMMANDS["completion"] = completion_of(COMMANDS)

_PLAIN = {"─": "-", "×": "x", "µ": "u", "±": "~", "→": "->"}
_EPILOG = """\
examples:
  kernellab bench gemm                        the bundled kernels against cuBLAS
  kernellab bench gemm mine.py:matmul         yours against cuBLAS
  kernellab check mine.py:rope mine.py:fast   your own problem

exit status:
  0 all that ran holds            2 the call or an input file is bad
  1 something failed or regressed 3 what was named ran no case here"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def _parser(prog: str, description: str, epilog: str) -> _Parser:
    formatter = argparse.RawDescriptionHelpFormatter
    return _Parser(prog, None, description, epilog, formatter_class=formatter, allow_abbrev=False)


def _dispatch(arguments: list[str]) -> int:
    if arguments == ["--agent"]:  # What `--on ssh://` starts on the far side.
        from kernellab._workers.remote.agent import serve

        return serve()
    if not arguments or arguments[0].startswith("-"):
        listed = "\n".join(f"  {name:12}{command.summary}" for name, command in COMMANDS.items())
        parser = _parser("kernellab", f"{kernellab.__doc__}\n\ncommands:\n{listed}", _EPILOG)
        parser.add_argument("command", metavar="COMMAND", help="one of the above; each has --help")
        parser.add_argument(
            "--version", action="version", version=f"kernellab {kernellab.__version__}"
        )
        parser.parse_args(arguments or ["--help"])
    name, *rest = arguments
    if name not in COMMANDS:
        raise UsageError(f"There is no command '{name}'. {suggest(name, COMMANDS)}")
    command = COMMANDS[name]
    parser = _parser(f"kernellab {name}", command.summary, f"example:\n  {command.example}")
    command.add_arguments(parser)
    # What follows -- is another program's. Before Python 3.12.8 intermixed parsing would read it.
    parse = parser.parse_known_args if name == "capture" else parser.parse_known_intermixed_args
    parsed, unknown = parse(rest)
    if unknown:
        flags = [flag for action in parser._actions for flag in action.option_strings]
        raise UsageError(f"{name} takes no '{unknown[0]}'. {suggest(unknown[0], flags)}")
    return command.run(parsed)


def _plainly(error: UnicodeError) -> tuple[str, int]:
    """For a locale that lacks the tables' signs."""
    assert isinstance(error, UnicodeEncodeError)
    signs = error.object[error.start : error.end]
    return "".join(_PLAIN.get(sign, "?") for sign in signs), error.end


def main(arguments: Sequence[str] | None = None) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        codecs.register_error("kernellab", _plainly)
        sys.stdout.reconfigure(errors="kernellab")
    try:
        return _dispatch(list(sys.argv[1:] if arguments is None else arguments))
    except UsageError as error:
        print(f"kernellab: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
