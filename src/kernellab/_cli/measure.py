"""The commands check, bench and tune."""

import argparse
from functools import partial
from typing import Any

import kernellab as kl
from kernellab._cli import launching, projects
from kernellab._cli.command import Command, show_result
from kernellab._cli.flags import TIMING, add_shared

USAGE = "[PROBLEM] [IMPL ...] [options]"


def add_subject(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "problem",
        metavar="PROBLEM",
        nargs="?",
        help="a bundled name, such as gemm, file.py:name, a suite's problem or a folder of them, "
        "or a project (./config.yaml)",
    )
    add(
        "impls",
        metavar="IMPL",
        nargs="*",
        help="a name that the problem has, file.py:name, or a .cu, .mlir or .spv file",
    )
    add_shared(parser, "--case", "--dtype", "--device", "--backward", "--layout", "--no-tuned")
    add_shared(parser, "--timeout", "--target", "--json", "--csv", "--html")
    launching.add_flags(parser)
    projects.add_flags(parser)


def _add_checking(parser: argparse.ArgumentParser) -> None:
    add_subject(parser)
    add = parser.add_argument
    add("--huge", action="store_true", help="add a case of more than 2**31 elements")
    add("--sanitize", action="store_true", help="also run under compute-sanitizer")
    add("--save-failed", metavar="DIR", help="save each wrong call's launches there, as bundles")
    add(
        "--strict",
        action=argparse.BooleanOptionalAction,
        help="whether a failure outside a suite's own inputs and weights is wrong (it is)",
    )
    add("--scratch", action="append", metavar="NAMES", help="inputs that it may overwrite, or grad")
    add_shared(parser, "--seed")
    add(
        "--compile-only",
        action=argparse.BooleanOptionalAction,
        help="build it and run nothing, which needs no GPU (a project's hardware_mode)",
    )
    add("-q", "--quiet", action="store_true", help="print nothing if all holds")
    add("--resume", action="store_true", help="go on from where the same --json FILE was left")
    add_shared(parser, "--on")
    add("--send", action="append", metavar="PATH", help="a file or folder that --on did not find")


def _add_timing(parser: argparse.ArgumentParser) -> None:
    _add_checking(parser)
    timing = parser.add_argument_group("timing")
    add = timing.add_argument
    add("--baseline", metavar="IMPL", help="what speed-ups are measured against")
    add_shared(timing, *TIMING)
    add("-o", "--output-format", metavar="json|csv|both", help="of a project's results (both)")
    add("--sustained", action="store_true", help="under steady load, with the energy of a call")


def _start_early(name: str, options: dict[str, Any]) -> None:
    """In the usual case, the workers' server imports torch while this process imports the rest."""
    if name != "compile" and not any(map(options.get, ("device", "on", "compile_only"))):
        from kernellab._workers.forkserver import fork_server_for

        fork_server_for("auto")


def run(name: str, parsed: argparse.Namespace) -> int:
    options = vars(parsed)
    _start_early(name, options)
    problem, impls = options.pop("problem"), options.pop("impls")
    return show_result(partial(getattr(kl, name), problem, impls), options)


CHECK = Command(
    "Is it right?",
    USAGE,
    "kernellab check gemm mine.py:matmul --layout contiguous,strided",
    _add_checking,
    partial(run, "check"),
)
BENCH = Command(
    "Checks, then: how fast, against the baseline and the GPU's limit?",
    USAGE,
    'kernellab bench gemm mine.py:matmul --case "m=n=k=1024,4096" --json result.json',
    _add_timing,
    partial(run, "bench"),
)
TUNE = Command(
    "Which right configuration is fastest?",
    "PROBLEM IMPL [options]",
    'kernellab tune gemm triton --case "m=n=k=2048"',
    _add_timing,
    partial(run, "tune"),
)
