"""The command completion."""

import argparse
from collections.abc import Mapping
from functools import partial
from typing import Literal, get_args, get_origin

from kernellab._cli.command import Answer, Command

_SHELLS = ("bash", "zsh", "tcsh")
_PATHS = (
    "FILE",
    "FILES",
    "DIR",
    "PATH",
    "PROBLEM",
    "STEP",
    "IMPL",
    "WHAT",
    "BINARY",
    "COMMAND",
    ".json",
)


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", type=str.lower, choices=_SHELLS, help="the one that will read it")


def _choices(type_: object) -> list[str]:
    if get_origin(type_) is Literal:
        return list(get_args(type_))
    return [word for inner in get_args(type_) for word in _choices(inner)]


def _words(command: str) -> dict[str, list[str]]:
    """What is offered for an argument, by its `dest`."""
    from kernellab._files.bundled import bundled_problems
    from kernellab._model.dtypes import DTYPES, TF32
    from kernellab._model.options import options_for

    problems, options = bundled_problems(), options_for(command)
    choices = {name: list(o.choices) or _choices(type_) for name, (type_, o) in options.items()}
    impls = ["cublas", "cuda", "cutile", "reference", "torch", "triton"]
    return {
        **{name: words for name, words in choices.items() if words},
        **dict.fromkeys(("problem", "source"), problems),
        **dict.fromkeys(("impl", "impls", "baseline"), impls),
        "given": [*problems, *impls],
        "device": ["all", "cpu", "cuda", "opencl", "vulkan", "xpu"],
        "dtype": sorted({*DTYPES, TF32}),
    }


def _run(commands: Mapping[str, Command], parsed: argparse.Namespace) -> Answer:
    import shtab

    parser, with_files = argparse.ArgumentParser("kernellab"), dict[str, list[str]]()
    parser.add_argument("--version", action="version", help="show the version")
    listed = parser.add_subparsers()
    for name, command in commands.items():
        command.fill(own := listed.add_parser(name, help=command.summary))
        words = _words(name)
        for action in own._actions:
            if not str(action.metavar).endswith(_PATHS):
                action.choices = words.get(action.dest, action.choices)
            elif action.dest in words:
                with_files[action.dest] = words[action.dest]
                vars(action)["complete"] = shtab.FILE | {"bash": f"_kernellab_files_{action.dest}"}
            else:
                vars(action)["complete"] = shtab.FILE
    # shtab offers words or files. These functions offer both.
    functions = "\n".join(
        f'_kernellab_files_{dest}() {{ IFS=" " compgen -f -W "{" ".join(offered)}" -- "$1"; }}'
        for dest, offered in with_files.items()
    )
    preamble = functions if parsed.shell == "bash" else ""
    print(script := shtab.complete(parser, parsed.shell, preamble=preamble))
    return Answer(0, lambda: {"script": script})


def completion_of(commands: Mapping[str, Command]) -> Command:
    return Command(
        "A script that makes the shell complete commands, flags and names.",
        "|".join(_SHELLS),
        'eval "$(kernellab completion bash)"',
        _add_arguments,
        partial(_run, commands),
    )
