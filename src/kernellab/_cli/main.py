"""The `kernellab` command."""

import argparse
import atexit
import codecs
import contextlib
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import kernellab
from kernellab._cli import (
    capture,
    compare,
    diff,
    doctor,
    json_output,
    measure,
    new,
    profile,
    replay,
    steps,
)
from kernellab._cli.command import ANSWER_FILE, Answer, Command, show_error
from kernellab._cli.completion import completion_of
from kernellab._cli.export import EXPORT
from kernellab._cli.report import REPORT
from kernellab._cli.stop import STOP
from kernellab._files.outputs import ANSWER
from kernellab._files.writing import cause_of, describe_os_error
from kernellab._model.errors import UsageError, suggest

COMMANDS: dict[str, Command] = {
    "check": measure.CHECK,
    "bench": measure.BENCH,
    "tune": measure.TUNE,
    "trace": steps.TRACE,
    "swap": steps.SWAP,
    "compare": compare.COMPARE,
    "compile": measure.COMPILE,
    "diff": diff.DIFF,
    "profile": profile.PROFILE,
    "capture": capture.CAPTURE,
    "replay": replay.REPLAY,
    "report": REPORT,
    "export": EXPORT,
    "new": new.NEW,
    "doctor": doctor.DOCTOR,
    "stop": STOP,
}
COMMANDS["completion"] = completion_of(COMMANDS)

_PLAIN = {"─": "-", "×": "x", "µ": "u", "±": "~", "→": "->"}
_EXAMPLES = """\
examples:
  kernellab bench gemm                        the bundled kernels against cuBLAS
  kernellab bench gemm mine.py:matmul         yours against cuBLAS
  kernellab check mine.py:rope mine.py:fast   your own problem"""
_STATUSES = """\
exit status:
  0 all that was asked for holds    2 the call, an input file or the disk is bad
  1 something failed or regressed   3 something that was named did not run here"""


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def _format_action_invocation(self, action: argparse.Action) -> str:
        """A flag's value is shown once, after its last name, as Python does from 3.13 on."""
        if not action.option_strings or action.nargs == 0:
            return super()._format_action_invocation(action)
        value = self._format_args(action, action.dest.upper())
        return f"{', '.join(action.option_strings)} {value}"


class _Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str, examples: str) -> None:
        super().__init__(
            prog,
            description=description,
            epilog=f"{examples}\n\n{_STATUSES}",
            formatter_class=_Formatter,
            allow_abbrev=False,
        )

    def error(self, message: str) -> NoReturn:
        why = f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`."
        raise UsageError(why, cause="arguments")


def parser_of(name: str) -> argparse.ArgumentParser:
    command = COMMANDS[name]
    others = f"{command.replaces}\n\n" if command.replaces else ""
    parser = _Parser(f"kernellab {name}", command.summary, f"{others}example:\n  {command.example}")
    command.fill(parser)
    parser.usage = f"kernellab {name} {command.usage}".rstrip()
    return parser


def _answer_alone(flag: str) -> NoReturn:
    """--help and --version."""
    listed = "\n".join(f"  {name:12}{command.summary}" for name, command in COMMANDS.items())
    parser = _Parser("kernellab", f"{kernellab.__doc__}\n\ncommands:\n{listed}", _EXAMPLES)
    parser.usage = "kernellab COMMAND ...    (each command has --help)"
    parser.add_argument("--version", action="version", version=f"kernellab {kernellab.__version__}")
    parser.parse_known_args([flag])
    parser.error(f"the command comes first, before '{flag}'")


def _dispatch(arguments: list[str]) -> int:
    if arguments == ["--agent"]:  # What `--on ssh://` starts on the other machine.
        from kernellab._remote.agent import serve

        return serve()
    if arguments[:1] == ["help"]:
        arguments = [*arguments[1:2], "--help"]
    name, *rest = arguments or ["--help"]
    if name.startswith("-"):
        _answer_alone(name)
    if name not in COMMANDS:
        raise UsageError(
            f"There is no command '{name}'. {suggest(name, COMMANDS)}", cause="arguments"
        )
    parser = parser_of(name)
    # What follows -- is another program's. Before Python 3.12.8 intermixed parsing would read it.
    parse = parser.parse_known_args if name == "capture" else parser.parse_known_intermixed_args
    has_pytests = name == "check" and "--" in rest
    parsed, unknown = parse(rest[: rest.index("--")] if has_pytests else rest)
    if has_pytests:
        parsed.pytest_args = rest[rest.index("--") + 1 :]
    if unknown:
        flags = list(parser._option_string_actions)
        word = unknown[0].partition("=")[0] if unknown[0].startswith("-") else unknown[0]
        guess = suggest(word, flags).partition("Choose from")[0]
        why = f"{name} takes no '{word}'. {guess}See `kernellab {name} --help`."
        raise UsageError(why, cause="arguments")
    return _run(name, parsed)


def _run(name: str, parsed: argparse.Namespace) -> int:
    file = vars(parsed).pop(ANSWER_FILE, None)
    is_piped = file in json_output.STANDARD_OUTPUT
    if file and not is_piped:
        ANSWER.require(file)
    answer = COMMANDS[name].run(parsed)
    status, fields = answer if isinstance(answer, Answer) else Answer(answer)
    if file:
        content = json_output.document(name, status, fields())
        json_output.write(content) if is_piped else ANSWER.write(file, content)
    return status


def _plainly(error: UnicodeError) -> tuple[str, int]:
    """For a locale that lacks the tables' signs."""
    assert isinstance(error, UnicodeEncodeError)
    signs = error.object[error.start : error.end]
    return "".join(_PLAIN.get(sign, "?") for sign in signs), error.end


def _drop_output() -> None:
    """Else Python would try once more at its exit, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _flushed(status: int) -> int:
    sys.stdout.flush()
    return status


def _skip_last_collection() -> None:
    """Not with Triton loaded: from 3.9 on, it prints a page about leaks if its objects remain."""
    if "triton" not in sys.modules:
        gc.freeze()


def main(arguments: Sequence[str] | None = None) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if arguments is None:  # Imports leave no garbage. Looking for it costs a quarter of a start.
        gc.set_threshold(200_000)
        atexit.register(_skip_last_collection)
    if isinstance(sys.stdout, io.TextIOWrapper):
        codecs.register_error("kernellab", _plainly)
        sys.stdout.reconfigure(errors="kernellab")
    words = list(sys.argv[1:] if arguments is None else arguments)
    name = next((word for word in words[:1] if word in COMMANDS), None)
    as_json = json_output.is_piped(words)
    try:
        try:
            with json_output.reserved() if as_json else contextlib.nullcontext():
                return _flushed(_dispatch(words))
        except UsageError as error:
            return show_error(name, error, as_json)
        except KeyboardInterrupt:
            if as_json:
                stop = UsageError("It was interrupted.", cause="interrupted")
                json_output.write(json_output.error_document(name, stop, 130))
            return 130
    except BrokenPipeError:
        _drop_output()
        return 128 + signal.SIGPIPE
    except OSError as error:
        why = describe_os_error(error, "the output or a temporary file")
        with contextlib.suppress(OSError):  # The errors may have nowhere to go either.
            show_error(name, UsageError(why, cause=cause_of(error)), as_json)
        with contextlib.suppress(OSError):
            _drop_output()
        return 2
