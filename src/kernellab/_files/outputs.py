"""The files that users ask for. One may replace only a file of its own kind that the lab wrote."""

import codecs
import os
import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from kernellab._files.writing import StrPath, require_writable, write_atomically
from kernellab._model.errors import Place, UsageError

MARK = "Written by kernellab"
"""It is in each kind of file that nothing else tells from a user's."""

_END_BYTES = 1 << 16
_SEAL = b"# Checksum of the lines above: "


@dataclass(frozen=True)
class Output:
    """A kind of file. `pattern` is found in the first or last 64 KiB of one that the lab wrote.

    One that users may edit `is_sealed`: it ends in a checksum, and is replaced only if that fits.
    """

    name: str
    pattern: str
    is_sealed: bool = False

    def is_at(self, path: Path) -> bool:
        try:
            with path.open("rb") as file:
                start = file.read(_END_BYTES)
                file.seek(max(file.seek(0, os.SEEK_END) - _END_BYTES, len(start)))
                if not re.search(self.pattern.encode(), start + file.read(), re.DOTALL):
                    return False
            return not self.is_sealed or _is_unchanged(path.read_bytes())
        except OSError:
            return False

    def may_replace(self, path: Path) -> bool:
        """A pipe or a device holds nothing to lose."""
        return not path.is_file() or not path.stat().st_size or self.is_at(path)

    def require(self, path: StrPath, read: Iterable[StrPath] = ()) -> None:
        """Fails now, before long work, where `write` would. The call itself reads `read`."""
        require_writable(path)
        target = Path(path).expanduser()
        if target.is_file() and any(os.path.isfile(p) and target.samefile(p) for p in read):
            why = f"{path} is an input of this call. Write to another file."
            raise UsageError(why, cause="cannot-write", place=Place(str(path)))
        if not self.may_replace(target):
            raise UsageError(
                f"{path} exists, and is no {self.name} that kernellab wrote"
                f"{', or has been edited' * self.is_sealed}. "
                "Write to another place, or remove it.",
                cause="cannot-write",
                place=Place(str(path)),
            )

    def write(self, path: StrPath, content: bytes) -> None:
        self.require(path)
        write_atomically(path, content + _seal(content) if self.is_sealed else content)


def _seal(content: bytes) -> bytes:
    """An editor may change line ends and add a byte order mark."""
    words = content.removeprefix(codecs.BOM_UTF8).split()
    return _SEAL + f"{zlib.crc32(b' '.join(words)):08x}\n".encode()


def _is_unchanged(sealed: bytes) -> bool:
    content = sealed.rpartition(_SEAL)[0]
    return sealed[len(content) :].rstrip() == _seal(content).rstrip()


_START = r"\A(\xef\xbb\xbf)?\s*"

RESULT = Output("result", _START + r'\{\s*"schema":\s*\d+,\s*"environment":\s*\{[^{}]*\},\s*"runs"')
ANSWER = Output("answer", _START + r'\{\s*"schema":\s*\d+,\s*"command":\s*"\w+",\s*"status":')
CSV = Output("CSV file", _START + r"problem,[^\n]*,time_us_low,time_us_high,")
PAGE = Output(
    "page", _START + r'<!doctype html>.*?default-src \'none\'.*?<link rel="icon" href="data:,">'
)
MARKDOWN = Output("Markdown report", _START + rf"\*\*.*\n<!-- {MARK} -->\s*\Z")
PLOT = Output("plot", rf"\A(\x89PNG|<\?xml).*{MARK}")
DIFF = Output("diff", rf"\n{MARK} diff\.\s*\Z")
SCRIPT = Output("script", r'\A"""Times kernels with nvbench, and takes its options\.')
DATA_FILE = Output("data file", _START + r'\[.*"written_by": "kernellab"')
TENSOR = Output("tensor", rf"\APK.*{MARK}\Z")
PROFILE = Output("report of Nsight Compute", r"\ANVR.*kernellab\._")
RULE = Output("export", _START + rf"# {MARK} tune --export\.", is_sealed=True)
JOURNAL = Output("journal", _START + r'\{"type":\s*"(case|subject)",\s*"schema"')


FILES = {"json": RESULT, "csv": CSV, "html": PAGE, "md": MARKDOWN}
"""The forms of a result, by their flags and suffixes."""


def require_outputs(*outputs: tuple[Output, StrPath | None]) -> None:
    seen = set()
    for kind, path in outputs:
        if not path:
            continue
        kind.require(path)
        target = Path(path).expanduser()
        if (target.is_file() or not target.exists()) and target.resolve() in seen:
            why = f"{path} is named for two outputs. Give each a file of its own."
            raise UsageError(why, cause="arguments")
        seen.add(target.resolve())


def vacant(out: StrPath) -> str:
    """The whole path of an empty or new folder, since the program may change its own."""
    folder = Path(out).expanduser().absolute()
    if not os.fspath(out):
        raise UsageError("The folder to write has an empty name. Name one.")
    require_writable(folder / "bundle")
    if folder.is_dir() and any(not entry.name.startswith(".") for entry in folder.iterdir()):
        raise UsageError(f"{out} is not empty. Remove it, or choose another folder.")
    return str(folder)


def write_all(files: list[tuple[Output, Path, bytes]], read: Iterable[StrPath]) -> list[Path]:
    """All of them, or none."""
    for kind, path, _ in files:
        kind.require(path, read)
    for kind, path, content in files:
        kind.write(path, content)
    return [path for _, path, _ in files]
