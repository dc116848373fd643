"""The flags of a command, made from the definitions of its options."""

import argparse
from typing import Any, get_args, get_origin


def group_of(parser: argparse.ArgumentParser, title: str) -> Any:
    """A heading of `--help`. Headings are listed in the order in which they are first asked for."""
    found = (group for group in parser._action_groups if group.title == title)
    return next(found, None) or parser.add_argument_group(title)


def output_of(parser: argparse.ArgumentParser) -> Any:
    """For flags that say what is printed or written."""
    return group_of(parser, "output")


def add_options(parser: argparse.ArgumentParser, command: str) -> None:
    """One that is not given is None."""
    from kernellab._model.options import GROUPS, Options, options_for

    groups: dict[str, Any] = {"": parser} | {title: group_of(parser, title) for title in GROUPS}
    for name, (type_, option) in options_for(command).items():
        if not option.help:
            continue
        how: dict[str, Any] = {
            "dest": name,
            "default": None,
            "help": option.help.replace("%", "%%"),
        }
        metavar, types = str(option.metavar), (type_, *get_args(type_))
        if get_origin(type_) is list:
            several = {"action": "extend", "nargs": "+"} if metavar.endswith("...") else {}
            how |= {"action": "append", "metavar": metavar.rstrip("."), **several}
        elif bool in types:
            is_off = getattr(Options(), name, False) is False
            how["action"] = "store_true" if is_off else argparse.BooleanOptionalAction
        else:
            number = next((kind for kind in (int, float) if kind in types), None)
            how |= {"metavar": metavar, "type": None if option.read else number}
        groups[option.group].add_argument(*option.flags or [f"--{name.replace('_', '-')}"], **how)
