"""The command diff."""

import argparse
import itertools

import kernellab as kl
from kernellab._cli.command import Answer, Command, Replaced, show
from kernellab._cli.flags import add_options, group_of, output_of
from kernellab._model.errors import UsageError


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    from kernellab._model.options import PROJECT

    parser.add_argument(
        "given",
        metavar="WHAT",
        nargs="*",
        help="a problem and two implementations; two cubins; two folders of `compile`; "
        "or a project (./config.yaml)",
    )
    add_options(parser, "diff")
    add = output_of(parser).add_argument
    add("--exit-code", action="store_true", help="exit with 1 if the code differs")
    add("--verbose", action="store_true", help="every kernel, and the whole listing")
    add = group_of(parser, PROJECT).add_argument
    add("--extract-only", action="store_true", help="write the code, and compare none")


def _run(parsed: argparse.Namespace) -> Answer:
    options = {name: value for name, value in vars(parsed).items() if value is not None}
    given, exit_code, verbose = map(options.pop, ("given", "exit_code", "verbose"))
    backends, extract_only = options.pop("backends", []), options.pop("extract_only")
    if len(given) > 1:
        if backends or extract_only:
            why = "--backends and --extract-only go with a project, or a problem alone."
            raise UsageError(why, cause="arguments")
        diffs = [kl.diff(*given, **options)]
        show(diffs[0]._render(whole=verbose))
    else:
        from kernellab._formats.lab_project.diffs import extract

        if len(backends) == 1 and "," not in backends[0] and not extract_only:
            why = "Name two backends to compare, or add --extract-only."
            raise UsageError(why, cause="arguments")
        extraction = extract(given[0] if given else None, backends, options, kl.compile)
        if verbose or extract_only:
            show(extraction.compilation)
            print(*extraction.describe(verbose), sep="\n")
        if extract_only:
            return Answer(
                extraction.compilation.status, lambda: {"diffs": [], "folder": extraction.folder}
            )
        diffs = extraction.diffs()
        for found, path in itertools.zip_longest(diffs, extraction.save(diffs)):
            show(found._render(whole=verbose))
            print(f"\nThe whole report is in {path}.\n" if path else "")
    statuses = {found.status or int(exit_code and not found.same) for found in diffs}
    status = 1 if 1 in statuses else max(statuses, default=3)
    return Answer(status, lambda: {"diffs": [found._fields() for found in diffs]})


DIFF = Command(
    "How does the code of two implementations, binaries or `compile` folders differ?",
    "[PROBLEM IMPL IMPL | A B | PROJECT] [options]",
    "kernellab diff gemm triton cutile --target sm_100",
    _add_arguments,
    _run,
    Replaced(
        "GPU Kernel Lab's compare_sass.py",
        {"-o": "--out", "--output-dir": "--out", "-v": "--verbose"},
    ),
)
