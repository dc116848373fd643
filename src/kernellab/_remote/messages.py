"""What passes between the lab and its agent on another machine. Nothing is ever unpickled here."""

import struct
from typing import IO, Literal

from msgspec import Struct, field

from kernellab._jobs.records import CaseJob, Finished, PlanJob, Planned
from kernellab._model.errors import ErrorCause, Place
from kernellab._remote.upload import Upload

MAX_BYTES = 2 << 30
_LENGTH = struct.Struct("!I")


class Hello(Struct, frozen=True, tag=True):
    """
    Attributes:
        counts_gpus: Whether the greeting is to say how many CUDA GPUs there are.
        replaces: An agent whose connection was lost, and which may not have noticed.
    """

    counts_gpus: bool = False
    replaces: "Greeting | None" = None


class Greeting(Struct, frozen=True, tag=True):
    """`holds` is the digest of the upload that it has."""

    version: str
    python: str
    host: str
    process: tuple[int, float]
    gpus: int
    holds: str | None


class Work(Struct, frozen=True, tag=True):
    """
    Attributes:
        among: How many agents share the machine.
        upload: Sent only where the agent holds another.
    """

    job: PlanJob | CaseJob
    among: int
    upload: Upload | None


class Refusal(Struct, frozen=True, tag=True):
    how: Literal["bad", "not portable"]
    message: str
    cause: ErrorCause = "other"
    place: Place | None = None


class Reply(Struct, frozen=True):
    """`written` are the files for the folder of a replay's outputs, by name."""

    answer: Greeting | Planned | Finished | Refusal
    printed: str = ""
    written: dict[str, bytes] = field(default_factory=dict)


Request = Hello | Work


def send(stream: IO[bytes], message: bytes) -> None:
    stream.write(_LENGTH.pack(len(message)))
    stream.write(message)
    stream.flush()


def receive(stream: IO[bytes]) -> bytes:
    """Raises EOFError for anything less than a whole message."""
    header = stream.read(_LENGTH.size)
    if len(header) < _LENGTH.size or (length := _LENGTH.unpack(header)[0]) > MAX_BYTES:
        raise EOFError
    message = stream.read(length)
    if len(message) < length:
        raise EOFError
    return message
