"""What the docs show, and so what programs may use. No name may leave the record."""

import argparse
import dataclasses
import inspect
import re
from pathlib import Path

import kernellab as kl
from kernellab._api import keywords
from kernellab._cli.main import COMMANDS
from kernellab._model.options import options_for

RECORD = Path(__file__).with_name("samples") / "surface.txt"


def parameters_of(function):
    """Those that may be passed by position have it, since their order is a promise too."""
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        annotation = str(parameter.annotation)
        if annotation.startswith("Unpack["):
            yield from {**vars(keywords), **function.__globals__}[annotation[7:-1]].__annotations__
        elif parameter.kind == parameter.POSITIONAL_OR_KEYWORD:
            yield f"{parameter.name} at {place}"
        elif parameter.kind == parameter.KEYWORD_ONLY:
            yield parameter.name


def members_of(class_):
    fields = dataclasses.fields(class_) if dataclasses.is_dataclass(class_) else ()
    own = (name for base in class_.__mro__ if "kernellab" in base.__module__ for name in vars(base))
    return {name for name in (*own, *(f.name for f in fields)) if not name.startswith("_")}


def surface():
    for name in kl.__all__:
        yield f"kl.{name}"
        if inspect.isclass(found := getattr(kl, name)):
            yield from (f"kl.{name}.{member}" for member in members_of(found))
        if inspect.isfunction(found) or name in ("Problem", "Impl", "Kernel", "TensorMap"):
            yield from (f"kl.{name}({parameter})" for parameter in parameters_of(found))
    for name, command in COMMANDS.items():
        command.fill(parser := argparse.ArgumentParser(add_help=False))
        yield f"kernellab {name}"
        yield from (f"kernellab {name} {f}" for f in parser._option_string_actions)


def documented():
    root = Path(__file__).parents[1]
    text = "".join(path.read_text() for path in (root / "README.md", *root.glob("docs/*.md")))
    words = {word.lstrip("-").replace("-", "_") for word in re.findall(r"[\w-]+", text)}
    for entry in surface():
        name = re.findall(r"[\w-]+", re.sub(r" at \d+", "", entry))[-1]
        if name.lstrip("-").replace("-", "_") in words:
            yield entry


def test_the_types_of_the_keywords_name_just_the_options():
    commands = ("check", "bench", "tune", "compile", "calls", "replay", "profile", "trace", "swap")
    for command in commands:
        typed = getattr(keywords, f"{command.title()}Keywords")
        assert set(typed.__annotations__) == set(options_for(command)), command


def test_the_surface_is_the_recorded_one():
    recorded, found = set(RECORD.read_text().splitlines()), set(documented())
    assert sorted(recorded - found) == [], "These were promised."
    assert sorted(found - recorded) == [], f"Add these to {RECORD.name}, or make them private."
