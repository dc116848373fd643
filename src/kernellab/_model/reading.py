"""Reading a file whose size has a limit."""

from pathlib import Path

from kernellab._model.errors import UsageError


def read_at_most(path: Path, most_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(most_bytes + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > most_bytes:
        raise UsageError(f"{path} is larger than {most_bytes >> 20} MiB, the limit.")
    return content
