"""The command report."""

import argparse

from kernellab._cli.command import Command


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("result", metavar="RESULT.json", help="a file that --json wrote, or Sporkbench's data file")
    add("--out", metavar="DIR", required=True, help="the folder for the plots")


def _run(parsed: argparse.Namespace) -> int:
    from kernellab._api.reporting import report

    print(*report(parsed.result, parsed.out), sep="\n")
    return 0


REPORT = Command(
    "Plots of a result, as SVG and PNG.",
    "kernellab report result.json --out plots",
    _add_arguments,
    _run,
)
