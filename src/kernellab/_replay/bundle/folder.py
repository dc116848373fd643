"""A bundle's files: written all or not at all, and checked as they are read."""

import hashlib
import itertools
import json
import os
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from kernellab._binaries.cubin import interface_of
from kernellab._binaries.elf import kernels_in
from kernellab._files.reading import read_at_most, read_text
from kernellab._model.errors import UsageError
from kernellab._replay.bundle.manifest import (
    CUBIN,
    MANIFEST,
    MEMORY,
    SCHEMA,
    Manifest,
    contradiction,
)

Bytes = NDArray[np.uint8]

MAX_MANIFEST_BYTES = 32 << 20
MAX_CUBIN_BYTES = 256 << 20
DRAFTS = ".kernellab-*.part"
_AGAIN = "Copy the whole bundle again, or capture it again."


@dataclass(frozen=True)
class Bundle:
    """`after` has only the buffers that changed, and of each the part that its manifest names."""

    manifest: Manifest
    cubin: bytes
    before: dict[str, Bytes]
    after: dict[str, Bytes]


def write_bundle(parent: Path, label: str, bundle: Bundle) -> Path:
    """Gives it the first free number. Several processes may write to one folder at once."""
    parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(".part", ".kernellab-", parent))
    try:
        (draft / CUBIN).write_bytes(bundle.cubin)
        arrays = {f"{name}.before": _trimmed(array) for name, array in bundle.before.items()}
        arrays |= {f"{name}.after": array for name, array in bundle.after.items()}
        save_file(arrays, draft / MEMORY)
        document = {"schema": SCHEMA, **msgspec.to_builtins(bundle.manifest)}
        document["files"] = {name: _fingerprint(draft / name) for name in (CUBIN, MEMORY)}
        document["checksum"] = checksum(document)
        (draft / MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(document)) + b"\n")
        for name in (CUBIN, MEMORY, MANIFEST):
            shutil.copymode(draft / CUBIN, draft / name)
            with (draft / name).open("rb") as file:
                os.fsync(file.fileno())
        shutil.copymode(parent, draft)
        label = re.sub(r"\W+", "_", label, flags=re.ASCII)[:48]
        for number in itertools.count(1):
            target = parent / f"{number:03}-{label}"
            if not any(parent.glob(f"{number:03}-*")):
                try:
                    draft.rename(target)
                    break
                except OSError:
                    if not target.exists():
                        raise
        return target
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def size_of(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.iterdir())


def _trimmed(array: Bytes) -> Bytes:
    """A library's workspace is mostly zeros."""
    return array if array[-1] else array[: (span(array != 0) or (0, 0))[1]]


def span(mask: NDArray[np.bool_]) -> tuple[int, int] | None:
    """From the first that is true to just after the last."""
    raw = mask.tobytes()
    return (raw.find(1), raw.rfind(1) + 1) if 1 in raw else None


def checksum(document: dict[str, Any]) -> str:
    """Of the content, so that other line ends or indentation do no harm."""
    content = {key: value for key, value in document.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _fingerprint(path: Path) -> dict[str, object]:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while piece := file.read(1 << 24):
            digest.update(piece)
    return {"nbytes": path.stat().st_size, "sha256": digest.hexdigest()}


def read_launch(folder: Path, *, with_memory: bool = False) -> tuple[Manifest, bytes]:
    """The manifest and the cubin. `with_memory` checks that file too, and does not load it."""
    document = _document(path := _inside(folder, MANIFEST))
    try:
        manifest = msgspec.convert(document, Manifest)
        files = msgspec.convert(document.get("files"), dict[str, dict[str, object]])
    except msgspec.ValidationError as error:
        raise UsageError(f"{path} is damaged: {error}. {_AGAIN}") from None
    if why := contradiction(manifest):
        raise UsageError(f"{path} is damaged: {why}. {_AGAIN}")
    for name in (CUBIN, MEMORY) if with_memory else (CUBIN,):
        _require_intact(_inside(folder, name), files.get(name, {}))
    cubin, label = read_at_most(folder / CUBIN, MAX_CUBIN_BYTES), str(folder / CUBIN)
    sizes = [len(argument.value) // 2 for argument in manifest.arguments]
    slots = interface_of(cubin, manifest.kernel, label).slots
    if manifest.kernel not in kernels_in(cubin, label) or [s.nbytes for s in slots] != sizes:
        raise UsageError(f"{label} has no kernel that takes the arguments in {MANIFEST}. {_AGAIN}")
    return manifest, cubin


def read_bundle(folder: Path) -> Bundle:
    manifest, cubin = read_launch(folder, with_memory=True)
    path, before, after = folder / MEMORY, {}, {}
    try:
        with safe_open(path, "numpy") as file:
            for buffer in manifest.buffers:
                stored = _array(file, f"{buffer.name}.before", range(buffer.nbytes + 1))
                missing = buffer.nbytes - len(stored)
                before[buffer.name] = np.pad(stored, (0, missing)) if missing else stored
                if buffer.changed:
                    nbytes = buffer.changed[1] - buffer.changed[0]
                    after[buffer.name] = _array(file, f"{buffer.name}.after", [nbytes])
    except SafetensorError as error:
        raise UsageError(f"{path} is damaged: {error}. {_AGAIN}") from None
    return Bundle(manifest, cubin, before, after)


def _array(file: Any, key: str, lengths: range | list[int]) -> Bytes:
    described = file.get_slice(key)
    shape = described.get_shape()
    if described.get_dtype() != "U8" or len(shape) != 1 or shape[0] not in lengths:
        raise SafetensorError(f"'{key}' is not what {MANIFEST} describes")
    array: Bytes = file.get_tensor(key)
    return array


def _inside(folder: Path, name: str) -> Path:
    path = folder / name
    if not path.is_file():
        raise UsageError(f"There is no file {path}. {_AGAIN}")
    if path.resolve().parent != folder.resolve():
        raise UsageError(f"{path} is a link that leads out of the bundle. Copy the file itself.")
    return path


def _document(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_MANIFEST_BYTES)
    try:
        document = json.loads(text)
        schema = document.get("schema") if isinstance(document, dict) else None
        is_intact = schema == SCHEMA and document.get("checksum") == checksum(document)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is cut off or damaged: {error}. {_AGAIN}") from None
    if isinstance(schema, int) and schema > SCHEMA:
        raise UsageError(
            f"{path} has schema {schema}, and this kernellab reads {SCHEMA}. Upgrade kernellab."
        )
    if not is_intact:
        raise UsageError(f"{path} is damaged or edited: its checksum does not match. {_AGAIN}")
    return dict(document)


def _require_intact(path: Path, stated: dict[str, object]) -> None:
    nbytes, wanted = path.stat().st_size, stated.get("nbytes")
    if isinstance(wanted, int) and nbytes < wanted:
        raise UsageError(f"{path} is cut off: it has {nbytes:,} of {wanted:,} bytes. {_AGAIN}")
    try:
        is_intact = nbytes == wanted and _fingerprint(path) == stated
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if not is_intact:
        hint = "To try another cubin, name it after the bundle." if path.name == CUBIN else _AGAIN
        raise UsageError(f"{path} is damaged or replaced: its checksum does not match. {hint}")
