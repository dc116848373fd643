"""The user's files on their way to another machine, where they lie under a root of their own."""

import hashlib
import os
import re
import sys
from collections import Counter
from pathlib import Path

import msgspec
from msgspec import Struct

from kernellab._files.tracebacks import short_path
from kernellab._jobs.source_files import SourceFiles
from kernellab._model.errors import UsageError
from kernellab._toolchains.portable import SHIPPED_BUILDS, builds_of

MAX_BYTES = 1 << 30

_SHOWN = 20
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY")


class Contents(Struct, frozen=True):
    """All paths are absolute ones of the machine that sent them."""

    folder: bytes
    import_path: list[bytes]
    files: dict[bytes, bytes]


class Upload(Struct, frozen=True):
    digest: str
    packed: bytes

    @classmethod
    def of(cls, packed: bytes) -> "Upload":
        return cls(hashlib.sha256(packed).hexdigest(), packed)

    def unpack(self, root: Path) -> Contents:
        contents = msgspec.msgpack.decode(self.packed, type=Contents)
        under(root, contents.folder).mkdir(parents=True, exist_ok=True)
        for name, content in contents.files.items():
            path = under(root, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(0o600)
            path.write_bytes(content)
        return contents


def under(root: Path, path: bytes | str) -> Path:
    return root / os.path.normpath(f"/{os.fsdecode(path)}").lstrip("/")


def upload_of(sources: SourceFiles) -> Upload:
    """Says which files it takes, and which it keeps back."""
    allowed = {p: origin for p, origin in sources.files.items() if not _is_private(p, origin)}
    paths = {bytes(path): path for path in allowed}
    for source in allowed:
        paths |= {f"/{SHIPPED_BUILDS}/{kept.name}".encode(): kept for kept in builds_of(source)}
    try:
        sizes = {path: path.stat().st_size for path in paths.values()}
        if sum(sizes.values()) > MAX_BYTES:
            largest = short_path(str(max(sizes, key=sizes.__getitem__)))
            raise UsageError(
                f"The files to send are more than {MAX_BYTES >> 30} GiB; the largest is {largest}. "
                "Copy it there yourself, and open it by its absolute path."
            )
        files = {name: path.read_bytes() for name, path in paths.items()}
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename}: {error.strerror}.") from None
    for path, origin in allowed.items():
        if origin and _PRIVATE_KEY.search(files[bytes(path)]):
            del files[bytes(path)]
    if sent := [path for path in sources.files if bytes(path) in files]:
        print(
            f"Sending {len(sent):,} file{'s' * (len(sent) > 1)}: {_listed(sent)}.", file=sys.stderr
        )
    if kept_back := [path for path in sources.files if bytes(path) not in files]:
        why = "as it is hidden or holds a private key"
        print(f"Not sent, {why}: {_listed(kept_back)}. --send FILE sends one.", file=sys.stderr)
    contents = Contents(os.getcwdb(), list(map(bytes, sources.import_path)), files)
    return Upload.of(msgspec.msgpack.encode(contents))


def _listed(paths: list[Path]) -> str:
    """Of many files, the folders are named."""
    names = [short_path(str(path)) for path in paths]
    counts = Counter(os.path.dirname(name) or "." for name in names[_SHOWN:])
    more = [f"{count:,} more in {folder}" for folder, count in counts.items()]
    return ", ".join(n if n.isprintable() else repr(n) for n in [*names[:_SHOWN], *more])


def _is_private(path: Path, origin: Path | None) -> bool:
    """What the call itself names is sent in any case. A link is judged by both of its ends."""
    if origin is None:
        return False
    for end, start in ((path, Path(os.path.normpath(origin))), (path.resolve(), origin.resolve())):
        way = end.relative_to(os.path.commonpath([end, start])).parts
        if any(part[0] == "." for part in way):
            return True
    return False
