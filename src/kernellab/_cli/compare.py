"""The command compare."""

import argparse

import kernellab as kl
from kernellab._cli.command import Answer, Command, show
from kernellab._cli.flags import output_of


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("old", metavar="OLD.json", help="a file that --json wrote")
    add("new", metavar="NEW.json", help="a later one, of the same cases")
    add("--threshold", default="2%", metavar="SHARE", help="status 1 beyond this slowdown (2%%)")
    add = output_of(parser).add_argument
    add("--markdown", action="store_true", help="print a table for a pull request")


def _run(parsed: argparse.Namespace) -> Answer:
    comparison = kl.compare(parsed.old, parsed.new, threshold=parsed.threshold)
    if parsed.markdown:
        print(comparison.markdown(), end="")
    else:
        show(comparison)
    return Answer(comparison.status, comparison._fields)


COMPARE = Command(
    "Did any time or verdict regress between two results?",
    "OLD.json NEW.json [options]",
    "kernellab compare main.json branch.json --threshold 3%",
    _add_arguments,
    _run,
)
