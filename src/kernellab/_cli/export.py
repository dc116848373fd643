"""The command export."""

import argparse

import kernellab as kl
from kernellab._cli.command import Answer, Command
from kernellab._cli.flags import add_options, output_of
from kernellab._model.errors import UsageError


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "format", type=str.lower, choices=("nvbench", "sporkbench"), help="a script, or a data file"
    )
    add("source", metavar="PROBLEM|RESULT.json", help="a problem for nvbench, else a result")
    add(
        "impls",
        metavar="IMPL",
        nargs="*",
        default=[],
        help="a name that the problem has, or file.py:name",
    )
    add_options(parser, "export")
    add = output_of(parser).add_argument
    add("--out", metavar="FILE", help="where it goes (run_nvbench.py, data.json)")


def _run(parsed: argparse.Namespace) -> Answer:
    options = vars(parsed)
    format_, source, impls, out = map(options.pop, ("format", "source", "impls", "out"))
    if format_ == "nvbench":
        from kernellab._api.calls import export_nvbench

        export_nvbench(source, impls, options, out := out or "run_nvbench.py")
    elif impls or any(options.values()):
        why = "export sporkbench takes a result and --out. Leave out the rest."
        raise UsageError(why, cause="arguments")
    else:
        from kernellab._formats.sporkbench.data_file import export

        export(kl.load(source), out := out or "data.json")
    print(out)
    return Answer(0, lambda: {"files": [out]})


EXPORT = Command(
    "For other tools: a script for nvbench, or Sporkbench's data file.",
    "(nvbench PROBLEM [IMPL ...] | sporkbench RESULT.json) [options]",
    'kernellab export nvbench gemm triton --case "m=n=k=4096" --out run_nvbench.py',
    _add_arguments,
    _run,
)
