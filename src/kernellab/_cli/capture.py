"""The command capture."""

import argparse
import signal
import sys

from kernellab._cli.command import Answer, Command
from kernellab._cli.flags import output_of
from kernellab._model.errors import UsageError

_EXAMPLE = "kernellab capture --out bundles --kernel softmax --skip 10 -- python train.py"


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("command", metavar="COMMAND", nargs="*", help="a program in Python, after --")
    add("--kernel", metavar="PATTERN", default="", help="a regular expression for the symbol")
    add("--skip", type=int, default=0, metavar="N", help="pass over so many that match (0)")
    add("--count", type=int, default=1, metavar="N", help="then save so many (1)")
    add("--whole", action="store_true", help="save whole allocations, not only the views passed")
    add("--no-scrub", dest="scrub", action="store_false", help="keep memory that is not read")
    add = output_of(parser).add_argument
    add("--out", metavar="DIR", help="an empty or new folder; each launch gets one in it")
    add("--list", action="store_true", help="save nothing; print the kernels, counts and times")


def _slip(parsed: argparse.Namespace) -> str | None:
    if not parsed.command:
        return f"Name the program after --, as in: {_EXAMPLE}"
    if parsed.list == (parsed.out is not None):
        return "Give either --out DIR, to save launches, or --list, to see the kernels."
    if parsed.list and (parsed.skip, parsed.count, parsed.whole) != (0, 1, False):
        return "--skip, --count and --whole are for saving. Leave them out of --list."
    return None


def _run(parsed: argparse.Namespace) -> Answer:
    from kernellab._api.capturing import scrubbed
    from kernellab._files.outputs import vacant
    from kernellab._model.capture import Request
    from kernellab._replay.capture.host import run_command
    from kernellab._report import captures

    if slip := _slip(parsed):
        raise UsageError(slip, cause="arguments")
    request = Request(
        out=None if parsed.list else vacant(parsed.out),
        **{name: getattr(parsed, name) for name in ("kernel", "skip", "count", "whole")},
    )
    status, tally = run_command(parsed.command, request)
    if tally and parsed.scrub and status != -signal.SIGINT:
        tally.saved = list(map(scrubbed, tally.saved))
    if tally is None:
        print(
            "Nothing was watched. The program must be in Python, in an environment that has "
            "kernellab, and not be started with -I, -E or -S."
        )
    else:
        print(
            "\n".join(captures.listing(tally) if parsed.list else captures.outcome(tally, request))
        )
    fields = {"program_status": status, "seen": tally}.copy
    if status == -signal.SIGINT:
        return Answer(130, fields)
    if status:
        how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        print(f"kernellab: the program {how}.", file=sys.stderr)
        return Answer(1, fields)
    return Answer(0 if tally and (tally.time_ns or tally.saved) else 3, fields)


CAPTURE = Command(
    "Saves launches out of a running program.",
    "(--out DIR | --list) [options] -- COMMAND",
    _EXAMPLE,
    _add_arguments,
    _run,
)
