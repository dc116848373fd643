"""The journal beside a result's file: one line of JSON for each thing that is finished."""

import codecs
import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec import Struct

from kernellab._files.outputs import JOURNAL
from kernellab._files.writing import StrPath
from kernellab._jobs.records import Finished
from kernellab._model.errors import UsageError
from kernellab._results.result import MAX_FILE_BYTES

SCHEMA = 1
SUFFIX = ".journal"


class CaseRecord(Struct, frozen=True, tag="case"):
    """`key` is a hash of all that the runs depend on."""

    schema: int
    key: str
    outcome: Finished


class ItemRecord(Struct, frozen=True, tag="subject"):
    """All the cases of a work item are finished.

    Attributes:
        cases: The keys of their records, in order.
        modules: The hash of each of the user's files that the worker imported.
        winners: The hash of each tuned configuration that was looked up, by its key.
    """

    schema: int
    key: str
    cases: list[str]
    modules: dict[str, str]
    winners: dict[str, str]
    environment: dict[str, str | None]


Record = CaseRecord | ItemRecord
_decoder: msgspec.json.Decoder[Record] = msgspec.json.Decoder(Record)


class _Unfinished(Struct):
    """What a result's file holds beside its runs, if it was interrupted."""

    journal: list[msgspec.Raw] = []


class Journal:
    """It is only appended to, so a call that forgets `resume` destroys nothing.

    Attributes:
        earlier: What may be used again, by key. Empty unless the call resumes.
    """

    def __init__(self, result_path: Path, resume: bool) -> None:
        self.path = result_path.with_name(result_path.name + SUFFIX)
        self.resumes = resume
        self._file = self._open()
        self._file.seek(0)
        if not self._file.read(1):
            self._write(b"".join(bytes(line) + b"\n" for line in _left_in(result_path)))
        elif os.pread(self._file.fileno(), 1, self.path.stat().st_size - 1) != b"\n":
            self._write(b"\n")  # The last line was cut short.
        self.earlier = self._records() if resume else {}

    def add(self, record: Record) -> None:
        self._write(msgspec.json.encode(record) + b"\n")

    def enclosed_in(self, result: bytes) -> bytes:
        """The JSON of an interrupted result, which can then be resumed by itself."""
        fields = msgspec.json.decode(result, type=dict[str, msgspec.Raw])
        return msgspec.json.encode({**fields, "journal": [*self._records().values()]}) + b"\n"

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)

    def close(self) -> None:
        if not os.fstat(self._file.fileno()).st_size:
            self.remove()
        self._file.close()

    def _open(self) -> BinaryIO:
        JOURNAL.require(self.path)
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            file = self.path.open("a+b", buffering=0)
        except OSError as error:
            raise self._unwritable(error) from None
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise UsageError(
                f"Another kernellab is writing {self.path}. Wait for it, or name another --json."
            ) from None
        except OSError:  # Some network file systems have no locks.
            pass
        return file

    def _write(self, content: bytes) -> None:
        rest = memoryview(content)
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise self._unwritable(error) from None

    def _unwritable(self, error: OSError) -> UsageError:
        return UsageError(f"Cannot write {self.path}: {error.strerror}. Choose another place.")

    def _records(self) -> dict[str, Record]:
        """A line that is damaged, or from another release, only means that its case runs again."""
        records: dict[str, Record] = {}
        with open(os.dup(self._file.fileno()), "rb") as file:
            file.seek(0)
            for line in file:
                with contextlib.suppress(ValueError, RecursionError):
                    record = _decoder.decode(line.removeprefix(codecs.BOM_UTF8))
                    records |= {record.key: record} if record.schema == SCHEMA else {}
        return records


def _left_in(result_path: Path) -> list[bytes]:
    with contextlib.suppress(OSError, ValueError, RecursionError):
        if result_path.stat().st_size <= MAX_FILE_BYTES:
            content = result_path.read_bytes().removeprefix(codecs.BOM_UTF8)
            lines = msgspec.json.decode(content, type=_Unfinished).journal
            return [msgspec.json.format(bytes(line), indent=-1) for line in lines]
    return []


@contextlib.contextmanager
def journal_for(json: StrPath | None, resume: bool) -> Iterator[Journal | None]:
    """There is none without a file, or for a pipe such as /dev/stdout."""
    path = Path(json).expanduser().absolute() if json else None
    if path and (path.is_relative_to("/dev/fd") or path.parent == Path("/dev")):
        path = None
    if path is None or (path.exists() and not path.is_file()):
        if resume:
            raise UsageError(
                "--resume goes on from a file. Add the --json FILE of the first call.",
                cause="arguments",
            )
        yield None
        return
    with contextlib.closing(Journal(path, resume)) as journal:
        yield journal
