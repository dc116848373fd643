"""The command report."""

import argparse

from kernellab._cli.command import Answer, Command
from kernellab._cli.flags import output_of


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "result",
        metavar="RESULT.json",
        help="a result or a trace that --json wrote, or Sporkbench's data file",
    )
    add(
        "--code",
        metavar="DIR",
        action="append",
        default=[],
        help="a folder that `compile` wrote, for the page's diffs; repeatable",
    )
    add = output_of(parser).add_argument
    add("--out", metavar="DIR", required=True, help="the folder to write them in")


def _run(parsed: argparse.Namespace) -> Answer:
    from kernellab._api.reporting import report

    files = report(parsed.result, parsed.out, parsed.code)
    print(*files, sep="\n")
    return Answer(0, lambda: {"files": files})


REPORT = Command(
    "From a saved result: a web page, a Markdown table, and plots.",
    "RESULT.json --out DIR [options]",
    "kernellab report result.json --out report",
    _add_arguments,
    _run,
)
