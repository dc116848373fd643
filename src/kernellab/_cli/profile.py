"""The command profile."""

import argparse

import kernellab as kl
from kernellab._cli.command import Answer, Command, show
from kernellab._cli.flags import add_options, output_of


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("problem", metavar="PROBLEM", help="a bundled name, such as gemm, or file.py:name")
    add("impl", metavar="IMPL", help="a name that the problem has, or file.py:name")
    add_options(parser, "profile")
    add = output_of(parser).add_argument
    add("--out", metavar="FILE", help="Nsight Compute's report (PROBLEM_IMPL.ncu-rep)")


def _run(parsed: argparse.Namespace) -> Answer:
    found = kl.profile(**vars(parsed))
    show(found)
    return Answer(found.status, found._fields)


PROFILE = Command(
    "What limits it, by Nsight Compute's counters?",
    "PROBLEM IMPL [options]",
    'kernellab profile gemm triton --case "m=n=k=4096"',
    _add_arguments,
    _run,
)
