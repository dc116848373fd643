"""Reading a file whose size has a limit."""

from pathlib import Path

from kernellab._model.errors import UsageError
from kernellab._model.places import short_path


def read_at_most(path: Path, most_bytes: int) -> bytes:
    shown = short_path(str(path))
    try:
        with path.open("rb") as file:
            content = file.read(most_bytes + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {shown}: {error.strerror}.") from None
    if len(content) > most_bytes:
        raise UsageError(f"{shown} is larger than {most_bytes >> 20:,} MiB. Make it smaller.")
    return content
