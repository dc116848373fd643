"""The file that `trace --json` wrote."""

import re
from pathlib import Path

import msgspec

from kernellab._files.reading import read_json
from kernellab._model.errors import Place, UsageError
from kernellab._model.trace import StepTrace
from kernellab._results.result import MAX_FILE_BYTES


class StoredTrace(StepTrace, frozen=True, kw_only=True):
    environment: dict[str, str]

    def __post_init__(self) -> None:
        if not (self.step_us > 0 and self.operations and self.operations[0].time_us > 0):
            raise ValueError("It has no times")


def is_trace_file(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return bool(re.search(rb'"command":\s*"trace"', file.read(4096)))
    except OSError:
        return False


def read_trace(path: Path) -> StoredTrace:
    try:
        return msgspec.convert(read_json(path, MAX_FILE_BYTES), StoredTrace)
    except msgspec.ValidationError as error:
        raise UsageError(
            f"{path} is not a whole trace: {error}. Write it again with --json.",
            cause="bad-file",
            place=Place(str(path)),
        ) from None
