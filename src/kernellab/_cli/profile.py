"""The command profile."""

import argparse

import kernellab as kl
from kernellab._cli import launching
from kernellab._cli.command import Command, show


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("problem", metavar="PROBLEM", help="a bundled name, such as gemm, or file.py:name")
    add("impl", metavar="IMPL", help="a name that the problem has, or file.py:name")
    add("--case", dest="cases", action="append", metavar="CASE", help="one (the problem's last)")
    add("--dtype", metavar="TYPE", help="the signature's T")
    add("--layout", help="of the inputs: contiguous, padded, strided or misaligned")
    add("--backward", action="store_true", help="the gradients of an autograd function")
    add("--device", help="cuda or cuda:N")
    add("--cache", metavar="cold|warm", help="whether the caches are flushed for each pass (cold)")
    add("--no-tuned", dest="tuned", action="store_false", help="ignore the winners of `tune`")
    add("--timeout", type=float, metavar="SECONDS", help="for compiling and profiling (120)")
    add("--seed", type=int, help="of the inputs (0)")
    add("--out", metavar="FILE", help="Nsight Compute's report (PROBLEM_IMPL.ncu-rep)")
    launching.add_flags(parser)


def _run(parsed: argparse.Namespace) -> int:
    found = kl.profile(**vars(parsed))
    show(found)
    return found.status


PROFILE = Command(
    "What limits it, by Nsight Compute's counters?",
    'kernellab profile gemm triton --case "m=n=k=4096"',
    _add_arguments,
    _run,
)
