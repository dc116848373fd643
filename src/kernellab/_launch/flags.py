"""A kernel as the command line names it: its file, and flags that say how to launch it."""

import shlex
from collections.abc import Mapping
from typing import Any

from kernellab._launch.kernel import Kernel, is_kernel_file

FLAGS = ("kernel", "grid", "block", "shared_bytes", "args", "bindings", "constants")


def _parts(reference: str) -> tuple[str, str]:
    """`add.cu:name` is short for `add.cu --kernel name`. The name may hold `::`."""
    for at, character in enumerate(reference):
        if character == ":" and is_kernel_file(reference[:at]):
            return reference[:at], reference[at + 1 :]
    return reference, ""


def names_a_kernel(reference: object) -> bool:
    return isinstance(reference, str) and is_kernel_file(_parts(reference)[0])


def kernel_of(reference: str, flags: Mapping[str, Any]) -> Kernel:
    path, name = _parts(reference)
    launch = {flag: value for flag, value in flags.items() if flag != "kernel"}
    return Kernel(path, name or flags.get("kernel"), **launch)


def as_words(flags: Mapping[str, str]) -> list[str]:
    return [f"--{flag.replace('_', '-')} {shlex.quote(value)}" for flag, value in flags.items()]
