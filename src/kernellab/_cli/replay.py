"""The command replay."""

import argparse

import kernellab as kl
from kernellab._cli.command import Command, show


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR", help="a bundle, or a dump of Triton for Intel GPUs")
    add("others", metavar="BINARY", nargs="*", help="to put in the saved one's place, and compare")
    add("-o", "--outputs", action="append", metavar="NAMES", help="the tensors to judge and write")
    add("-v", "--verify", action="append", metavar="FILES", help="their expected values, in order")
    add("--rtol", type=float, help="a fixed relative tolerance, not the lab's allowance")
    add("--atol", type=float, help="a fixed absolute tolerance")
    add("--dtype", metavar="TYPE", help="of a bundle's outputs that it knows only as bytes")
    add("--out", metavar="DIR", help="write the outputs there")
    add("--device", help="such as cuda:1 or opencl:1 (default: a GPU if there is one)")
    add("--timeout", type=float, metavar="SECONDS", help="for one call, building included (120)")
    add("--json", metavar="FILE", help="write the result, with its raw samples")
    add("--csv", metavar="FILE", help="write one row for each run")
    add("--on", metavar="PLACE", help="run there: ssh://[user@]host[:port], ray or ray://address")
    add = parser.add_argument_group("timing").add_argument
    add("-p", "--profile", action="store_true", help="time it; implied by another binary")
    add("--cache", metavar="cold|warm", help="the state of the cache before each call (cold)")
    add("--precision", metavar="SHARE", help="stop once times are known to within this (1%%)")
    add("--budget", type=float, metavar="SECONDS", help="stop after this for each binary (1)")
    add("--rounds", type=int, metavar="N", help="time exactly so many rounds instead")


def _run(parsed: argparse.Namespace) -> int:
    options = vars(parsed)
    try:
        result = kl.replay(options.pop("folder"), *options.pop("others"), **options)
    except kl.Interrupted as interrupted:
        result = interrupted.result
    show(result)
    return result.status


REPLAY = Command(
    "Runs a saved launch without the program that made it.",
    "kernellab replay dump faster.spv -o tensor_2 -v expected.pt",
    _add_arguments,
    _run,
)
