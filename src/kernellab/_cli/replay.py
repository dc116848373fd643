"""The command replay."""

import argparse
from functools import partial

import kernellab as kl
from kernellab._cli.command import Command, Replaced, show_result
from kernellab._cli.flags import add_options, group_of, output_of


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    from kernellab._model.options import CHECKING, TIMING

    add = parser.add_argument
    add("folder", metavar="DIR", help="a bundle, or a dump of Triton for Intel GPUs")
    add(
        "others",
        metavar="BINARY",
        nargs="*",
        default=[],
        help="to put in the saved one's place, and compare",
    )
    add = group_of(parser, CHECKING).add_argument
    add("--outputs", action="append", metavar="NAMES", help="the tensors to judge")
    add("--verify", action="append", metavar="FILES", help="their expected values, in order")
    add("--rtol", type=float, metavar="X", help="a fixed relative tolerance, in place of the lab's")
    add("--atol", type=float, metavar="X", help="a fixed absolute tolerance")
    add("--dtype", metavar="TYPE", help="of a bundle's outputs that it knows only as bytes")
    add = group_of(parser, TIMING).add_argument
    add(
        "--profile",
        action="store_true",
        help="time it as `bench` does, with no counters; implied by a BINARY",
    )
    add_options(parser, "replay")
    add = output_of(parser).add_argument
    add("--out", metavar="DIR", help="write the tensors of --outputs there, as NAME.pt")


def _run(parsed: argparse.Namespace) -> int:
    options = vars(parsed)
    call = partial(kl.replay, options.pop("folder"), *options.pop("others"))
    return show_result(call, options).status


REPLAY = Command(
    "Runs a saved launch without the program that made it.",
    "DIR [BINARY ...] [options]",
    "kernellab replay dump faster.spv --outputs tensor_2 --verify expected.pt",
    _add_arguments,
    _run,
    Replaced("SPIRVRunner", {"-o": "--outputs", "-v": "--verify", "-p": "--profile"}),
)
