"""The commands check, bench and tune."""

import argparse
from functools import partial
from typing import Any

import kernellab as kl
from kernellab._cli import launching, projects
from kernellab._cli.command import Command, show


def add_subject(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "problem",
        metavar="PROBLEM",
        nargs="?",
        help="a bundled name, such as gemm, file.py:name, a suite's problem or a folder of them, "
        "or a project (./config.yaml)",
    )
    add("impls", metavar="IMPL", nargs="*", help="a name that the problem has, or file.py:name")
    add(
        "--case",
        dest="cases",
        action="append",
        metavar="CASE",
        help='such as "m=n=k=1024,4096" or "m=256:4096:128 n=1536 k=512"; repeatable',
    )
    add("--dtype", action="append", metavar="TYPES", help="the signature's T, such as bf16 or tf32")
    add("--device", help="cpu, cuda[:N], vulkan[:N] or all (default: a GPU if there is one)")
    add("--backward", action="store_true", help="the gradients of an autograd function")
    add(
        "--layout",
        action="append",
        metavar="LAYOUTS",
        help="of the inputs: contiguous, padded, strided, misaligned",
    )
    add("--no-tuned", dest="tuned", action="store_false", help="ignore the winners of `tune`")
    add("--timeout", type=float, metavar="SECONDS", help="for one call, compiling included (120)")
    add("--json", metavar="FILE", help="write the result, with its raw samples")
    add("--csv", metavar="FILE", help="write one row for each run")
    add("--html", metavar="FILE", help="write the report, as one page")
    add(
        "--target",
        action="append",
        metavar="TARGETS",
        help="to compile for, such as sm_80,sm_100,gfx942 (this machine's card, or else sm_90)",
    )
    launching.add_flags(parser)
    projects.add_flags(parser)


def _add_checking(parser: argparse.ArgumentParser) -> None:
    add_subject(parser)
    add = parser.add_argument
    add("--huge", action="store_true", help="add a case of more than 2**31 elements")
    add("--sanitize", action="store_true", help="also run under compute-sanitizer")
    add("--save-failed", metavar="DIR", help="save each wrong call's launches there, as bundles")
    add("--strict", action="store_true", help="a failure outside a suite's own inputs is wrong")
    add("--seed", type=int, help="of the inputs and the shuffling (0)")
    add("--compile-only", action="store_true", help="build it and run nothing; needs no GPU")
    add("--resume", action="store_true", help="go on from where the same --json FILE was left")
    add("--on", metavar="PLACE", help="run there: ssh://[user@]host[:port], ray or ray://address")
    add("--send", action="append", metavar="PATH", help="a file or folder that --on did not find")


def _add_timing(parser: argparse.ArgumentParser) -> None:
    _add_checking(parser)
    add = parser.add_argument_group("timing").add_argument
    add("--baseline", metavar="IMPL", help="what speed-ups are measured against")
    add("--cache", metavar="cold|warm", help="the state of the cache before each call (cold)")
    add("--precision", metavar="SHARE", help="stop once speed-ups are known to within this (1%%)")
    add("--band", metavar="SHARE", help="differences within this read as the same (1%%)")
    add("--budget", type=float, metavar="SECONDS", help="stop after this for each contestant (1)")
    add("--rounds", type=int, metavar="N", help="time exactly so many rounds instead")
    add("--warmup", type=int, metavar="N", help="rounds that are not counted (1)")
    add("--sustained", action="store_true", help="under steady load, with the energy of a call")
    add("--timer", metavar="auto|events", help="events leaves CUPTI to another profiler (auto)")


def _start_early(name: str, options: dict[str, Any]) -> None:
    """In the usual case, the workers' server imports torch while this process imports the rest."""
    if name != "compile" and not any(map(options.get, ("device", "on", "compile_only"))):
        from kernellab._workers.nursery import nursery_for

        nursery_for("auto")


def run(name: str, parsed: argparse.Namespace) -> int:
    options = vars(parsed)
    _start_early(name, options)
    problem, impls = options.pop("problem"), options.pop("impls")
    try:
        result = getattr(kl, name)(problem, impls, **options)
    except kl.Interrupted as interrupted:
        result = interrupted.result
    show(result)
    return int(result.status)


CHECK = Command(
    "Is it right?",
    "kernellab check gemm mine.py:matmul --layout contiguous,strided",
    _add_checking,
    partial(run, "check"),
)
BENCH = Command(
    "Checks, then: how fast, against the baseline and the card's limit?",
    'kernellab bench gemm mine.py:matmul --case "m=n=k=1024,4096" --json result.json',
    _add_timing,
    partial(run, "bench"),
)
TUNE = Command(
    "Which right configuration is fastest?",
    'kernellab tune gemm triton --case "m=n=k=2048"',
    _add_timing,
    partial(run, "tune"),
)
