"""The command completion."""

import argparse
from collections.abc import Mapping
from functools import partial

from kernellab._cli.command import Command

_SHELLS = ("bash", "zsh", "tcsh")
_PATHS = ("FILE", "DIR", "PATH", "PROBLEM", "IMPL", "WHAT", ".json")


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=_SHELLS)


def _run(commands: Mapping[str, Command], parsed: argparse.Namespace) -> int:
    import shtab

    parser = argparse.ArgumentParser("kernellab")
    listed = parser.add_subparsers()
    for name, command in commands.items():
        command.add_arguments(own := listed.add_parser(name, help=command.summary))
        for action in own._actions:
            if str(action.metavar).endswith(_PATHS):
                vars(action)["complete"] = shtab.FILE
    print(shtab.complete(parser, parsed.shell))
    return 0


def completion_of(commands: Mapping[str, Command]) -> Command:
    return Command(
        "A script that makes the shell complete commands and flags.",
        'eval "$(kernellab completion bash)"',
        _add_arguments,
        partial(_run, commands),
    )
