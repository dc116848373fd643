"""`--json`: what a command answers to a program, and a standard output that holds nothing else."""

import contextlib
import itertools
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kernellab._model.errors import UsageError

SCHEMA = 1
STANDARD_OUTPUT = ("-", "/dev/stdout")

_kept: tuple[Any, int] | None = None


def is_piped(arguments: Sequence[str]) -> bool:
    """It reads the words as they are, since the error may be that they do not parse."""
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    values = [value for flag, value in itertools.pairwise(own) if flag == "--json"]
    values += [word.removeprefix("--json=") for word in own if word.startswith("--json=")]
    return any(value in STANDARD_OUTPUT for value in values)


@contextlib.contextmanager
def reserved() -> Iterator[None]:
    """All else joins the errors meanwhile, also what another program prints."""
    global _kept
    sys.stdout.flush()
    _kept = sys.stdout, os.dup(1)
    try:
        os.dup2(2, 1)
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(_kept[1], 1)
        os.close(_kept[1])
        _kept = None


def write(content: bytes) -> None:
    """To the standard output, reserved or not."""
    stream, descriptor = _kept or (sys.stdout, None)
    if descriptor is not None and stream is sys.__stdout__:
        with open(descriptor, "wb", closefd=False) as file:
            file.write(content)
    else:
        stream.buffer.write(content)
        stream.flush()


def document(command: str | None, status: int, fields: Mapping[str, object]) -> bytes:
    """One line. A file's name may hold bytes that are no UTF-8, which only this encoder takes."""
    import json

    import msgspec

    whole = {"schema": SCHEMA, "command": command, "status": status, **fields}
    return json.dumps(msgspec.to_builtins(whole, enc_hook=os.fspath)).encode() + b"\n"


def error_document(command: str | None, error: UsageError, status: int = 2) -> bytes:
    place = error.place and error.place._asdict()
    fields = {"cause": error.cause, "message": str(error), "place": place}
    return document(command, status, {"error": fields})
