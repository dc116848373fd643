"""The command replay."""

import argparse
from functools import partial

import kernellab as kl
from kernellab._cli.command import Command, show_result
from kernellab._cli.flags import add_options


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR", help="a bundle, or a dump of Triton for Intel GPUs")
    add(
        "others",
        metavar="BINARY",
        nargs="*",
        default=[],
        help="to put in the saved one's place, and compare",
    )
    add("-o", "--outputs", action="append", metavar="NAMES", help="the tensors to judge")
    add("-v", "--verify", action="append", metavar="FILES", help="their expected values, in order")
    add("--rtol", type=float, help="a fixed relative tolerance, not the lab's tolerance")
    add("--atol", type=float, help="a fixed absolute tolerance")
    add("--dtype", metavar="TYPE", help="of a bundle's outputs that it knows only as bytes")
    add("--out", metavar="DIR", help="write those tensors there, as NAME.pt")
    add(
        "-p",
        "--profile",
        action="store_true",
        help="time it as `bench` does, with no counters; implied by a BINARY",
    )
    add_options(parser, "replay")


def _run(parsed: argparse.Namespace) -> int:
    options = vars(parsed)
    call = partial(kl.replay, options.pop("folder"), *options.pop("others"))
    return show_result(call, options).status


REPLAY = Command(
    "Runs a saved launch without the program that made it.",
    "DIR [BINARY ...] [options]",
    "kernellab replay dump faster.spv -o tensor_2 -v expected.pt",
    _add_arguments,
    _run,
)
