"""The commands trace and swap."""

import argparse
from functools import partial

import kernellab as kl
from kernellab._cli.command import Answer, Command, show, show_result
from kernellab._cli.flags import add_options, output_of
from kernellab._model.errors import UsageError

_STEP = "file.py:name, a function of no arguments that runs one iteration of the model"


def _add_trace_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("step", metavar="STEP", help=_STEP)
    add_options(parser, "trace")
    output_of(parser).add_argument(
        "--out", metavar="DIR", help="write the top operations as a project"
    )


def _trace(parsed: argparse.Namespace) -> Answer:
    found = kl.trace(**{name: value for name, value in vars(parsed).items() if value is not None})
    show(found)
    return Answer(0, found._fields)


def _add_swap_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("step", metavar="STEP", help=_STEP)
    parser.add_argument(
        "swaps",
        metavar="TARGET=IMPL",
        nargs="+",
        help="a dotted name in the model, and the file.py:name that is to take its place",
    )
    add_options(parser, "swap")


def _swap(parsed: argparse.Namespace) -> int:
    options, kernels = vars(parsed), dict[str, str]()
    for word in options.pop("swaps"):
        target, _, impl = (part.strip() for part in word.partition("="))
        if not target or not impl or target in kernels:
            raise UsageError(
                f"Cannot read '{word}'. Name each target once, as in "
                "model.RMSNorm.forward=mine.py:forward.",
                cause="arguments",
            )
        kernels[target] = impl
    return show_result(partial(kl.swap, options.pop("step"), kernels), options).status


TRACE = Command(
    "Where does a model's time go, and what could be gained?",
    "STEP [options]",
    "kernellab trace model.py:step --out hot",
    _add_trace_arguments,
    _trace,
)
SWAP = Command(
    "Is my kernel right in the model, and is the model faster?",
    "STEP TARGET=IMPL ... [options]",
    "kernellab swap model.py:step RMSNorm.forward=mine.py:forward",
    _add_swap_arguments,
    _swap,
)
