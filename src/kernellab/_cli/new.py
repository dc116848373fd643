"""The command new."""

import argparse
import shlex

from kernellab._cli.command import Answer, Command


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the folder to make")


def _run(parsed: argparse.Namespace) -> Answer:
    from kernellab._formats.lab_project.starter import start_project

    files = list(start_project(parsed.name))
    print(*files, sep="\n")
    print(f"\nNext: cd {shlex.quote(parsed.name)} && kernellab check && kernellab bench")
    return Answer(0, lambda: {"files": files})


NEW = Command(
    "Starts a small working project: a problem, a kernel and a test.",
    "NAME",
    "kernellab new my_kernel",
    _add_arguments,
    _run,
)
