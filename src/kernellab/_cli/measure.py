"""The commands check, bench, tune and compile."""

import argparse
from functools import partial
from typing import TYPE_CHECKING, Any

import kernellab as kl
from kernellab._cli.command import Command, Replaced, show_result
from kernellab._cli.flags import add_options, output_of

if TYPE_CHECKING:
    from kernellab._model.options import Command as CommandName

USAGE = "[PROBLEM] [IMPL ...] [options]"


def _add_arguments(name: str, parser: argparse.ArgumentParser) -> None:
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
        help="a name that the problem has, file.py:name, or a .cu, .mlir or .spv file; "
        "with @REV after it, as it was at that git revision",
    )
    add_options(parser, name)
    add("--watch", action="store_true", help="run again at each save, until Ctrl-C")
    if name != "compile":
        help = "print nothing if all holds"
        output_of(parser).add_argument("-q", "--quiet", action="store_true", help=help)


def _start_early(name: str, options: dict[str, Any]) -> None:
    """In the usual case, a worker opens the GPU while this process imports the rest."""
    if name != "compile" and not any(map(options.get, ("device", "on", "compile_only"))):
        from kernellab._workers.early import start_early_worker

        start_early_worker()


def _run(name: "CommandName", parsed: argparse.Namespace) -> int:
    options = vars(parsed)
    _start_early(name, options)
    problem, impls = options.pop("problem"), options.pop("impls")
    if options.pop("watch"):
        from kernellab._cli.watch import watch

        return watch(name, problem, impls, options)
    return show_result(partial(getattr(kl, name), problem, impls), options).status


def _command(name: "CommandName", summary: str, example: str, usage: str = USAGE) -> Command:
    example = f"kernellab {name} {example}"
    return Command(summary, usage, example, partial(_add_arguments, name), partial(_run, name))


CHECK = _command(
    "check",
    "Is it right?",
    "gemm mine.py:matmul --require nan,strides",
    f"{USAGE} [-- ARGUMENTS FOR A PROJECT'S PYTEST]",
)
BENCH = _command(
    "bench",
    "Checks, then: how fast, against the baseline and the GPU's limit?",
    'gemm mine.py:matmul --case "m=n=k=1024,4096" --json result.json',
)._replace(replaces=Replaced("GPU Kernel Lab's run_benchmarks.py", {"-o": "--output-format"}))
TUNE = _command(
    "tune",
    "Which right configuration is fastest?",
    'gemm triton --case "m=n=k=2048"',
    "PROBLEM IMPL [options]",
)
COMPILE = _command(
    "compile",
    "What code comes out? Needs no GPU.",
    "gemm triton cutile --target sm_80,sm_90a,sm_100 --out build",
)
