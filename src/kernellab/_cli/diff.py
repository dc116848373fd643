"""The command diff."""

import argparse

import kernellab as kl
from kernellab._cli import launching
from kernellab._cli.command import Command, show


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "given",
        metavar="WHAT",
        nargs="*",
        help="a problem and two implementations; two cubins; or two folders of `compile`",
    )
    add("--exit-code", action="store_true", help="exit with 1 if the code differs")
    add("--verbose", action="store_true", help="every kernel, and the whole listing")
    add = parser.add_argument_group("compiling two implementations").add_argument
    add("--target", action="append", metavar="TARGETS", help="such as sm_100 (this machine's card)")
    add("--case", dest="cases", action="append", metavar="CASE", help="(the problem's last)")
    add("--dtype", action="append", metavar="TYPES", help="the signature's T")
    add("--layout", action="append", metavar="LAYOUTS", help="of the inputs, such as misaligned")
    add("--backward", action="store_const", const=True, help="the gradients' kernels too")
    add("--no-tuned", dest="tuned", action="store_const", const=False, help="ignore `tune`")
    add("--device", help="cuda:N, the card that shows a closed library's code")
    add("--timeout", type=float, metavar="SECONDS", help="for one build (120)")
    add("--out", metavar="DIR", help="keep every stage, as `compile` does")
    launching.add_flags(parser)


def _run(parsed: argparse.Namespace) -> int:
    options = {name: value for name, value in vars(parsed).items() if value is not None}
    given, exit_code, verbose = map(options.pop, ("given", "exit_code", "verbose"))
    found = kl.diff(*given, **options)
    show(found._render(whole=verbose))
    return found.status or int(exit_code and not found.same)


DIFF = Command(
    "How do two binaries, or two `compile` folders, differ?",
    "kernellab diff gemm triton cutile --target sm_100",
    _add_arguments,
    _run,
)
