"""The folder that `compile` writes: a file for each stage, and a manifest that names them."""

import contextlib
import fcntl
import hashlib
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from kernellab._files.reading import decode, read_at_most
from kernellab._files.writing import StrPath, require_writable, write_atomically
from kernellab._model.binary import Binary, Launch, Resources
from kernellab._model.errors import UsageError
from kernellab._model.run import Build, Run
from kernellab._report.words import case_label, kernel_name

SCHEMA = 1
MANIFEST = "manifest.json"
MAX_FILE_BYTES = 256 << 20

Environment = dict[str, str | None]


class _Stage(Struct):
    file: str
    sha256: str


class _Binary(Struct):
    name: str
    language: str
    target: str
    config: dict[str, Any]
    stages: dict[str, _Stage]
    resources: Resources | None
    launch: Launch | None


class _Build(Struct):
    run: Run
    binaries: list[_Binary]


class _Manifest(Struct):
    schema: int
    environment: Environment
    builds: list[_Build]


class _Version(Struct):
    schema: int


def require_usable(folder: StrPath) -> None:
    """Fails now, before long work, where `write_folder` would fail after it."""
    require_writable(Path(folder) / MANIFEST)
    _earlier_builds(Path(folder).expanduser())


def write_folder(folder: StrPath, builds: list[Build], environment: Environment) -> None:
    """What the folder has of the same problems, implementations and targets is replaced."""
    root = Path(folder).expanduser()
    with _locked(root):
        _write(root, builds, environment)


@contextlib.contextmanager
def _locked(root: Path) -> Iterator[None]:
    """Two commands at once each add to the manifest in turn."""
    root.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(root, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _write(root: Path, builds: list[Build], environment: Environment) -> None:
    renewed = {_subject(build.run) for build in builds}
    earlier = _earlier_builds(root)
    stored = [build for build in earlier if _subject(build.run) not in renewed]
    taken = {file.rpartition(".")[0].lower() for file in _files(stored)}
    own = _intact(root, earlier)

    def is_free(stem: str, binary: Binary) -> bool:
        """A file that the manifest does not vouch for is the user's, unless it is the same."""
        files = ((f"{stem}.{stage}", content) for stage, content in binary.stages.items())
        return stem.lower() not in taken and all(
            file in own or not (root / file).exists() or _holds(root / file, _sha(content))
            for file, content in files
        )

    def store(stem: str, binary: Binary) -> _Binary:
        names = itertools.chain([stem], (f"{stem}.{count}" for count in itertools.count(2)))
        name = next(name for name in names if is_free(name, binary))
        taken.add(name.lower())  # Some file systems take no notice of letter case.
        return _store(root, name, binary)

    stems = _stems(builds)
    for build in builds:
        binaries = [store(next(stems), binary) for binary in build.binaries]
        stored.append(_Build(build.run, binaries))
    manifest = msgspec.json.encode(_Manifest(SCHEMA, environment, stored))
    write_atomically(root / MANIFEST, msgspec.json.format(manifest) + b"\n")
    for stale in own - _files(stored):
        with contextlib.suppress(OSError, UsageError):
            _inside(root, stale).unlink()


def read_folder(folder: StrPath) -> tuple[list[Build], Environment]:
    root = Path(folder).expanduser()
    manifest = _manifest(root)
    builds = [
        Build(build.run, [_fetch(root, binary) for binary in build.binaries])
        for build in manifest.builds
    ]
    return builds, manifest.environment


def _subject(run: Run) -> tuple[str, str, str]:
    return run.problem, run.impl, run.device


def _files(builds: list[_Build]) -> set[str]:
    return {s.file for build in builds for b in build.binaries for s in b.stages.values()}


def _intact(root: Path, builds: list[_Build]) -> set[str]:
    stages = (stage for build in builds for b in build.binaries for stage in b.stages.values())
    return {stage.file for stage in stages if _holds(root / stage.file, stage.sha256)}


def _holds(path: Path, sha256: str) -> bool:
    return os.path.isfile(path) and _sha(path.read_bytes()) == sha256


def _sha(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _word(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_=-]+", "_", text).strip("_")[:80] or "_"


def _stems(builds: list[Build]) -> Iterator[str]:
    """`triton/add_sm100`, and after that only what tells it from the others of its kind."""
    labels = [case_label(build.run, with_dtype=True) for build in builds]
    distinct = {(_subject(build.run), label) for build, label in zip(builds, labels, strict=True)}
    cases = Counter(subject for subject, _ in distinct)
    for build, label in zip(builds, labels, strict=True):
        problem, impl, target = _subject(build.run)
        for binary in build.binaries:
            parts = [f"{problem}_{target.replace('_', '')}"]
            parts += [label] if cases[_subject(build.run)] > 1 else []
            parts += [kernel_name(binary.name)] if len(build.binaries) > 1 else []
            yield f"{_word(impl)}/{'.'.join(map(_word, parts))}"


def _store(root: Path, stem: str, binary: Binary) -> _Binary:
    stages = {}
    for stage, content in binary.stages.items():
        write_atomically(root / f"{stem}.{stage}", content)
        stages[stage] = _Stage(f"{stem}.{stage}", _sha(content))
    return _Binary(**{**asdict(binary), "stages": stages})


def _fetch(root: Path, binary: _Binary) -> Binary:
    stages = {}
    for name, stage in binary.stages.items():
        content = _read(_inside(root, stage.file))
        if _sha(content) != stage.sha256:  # A checkout may have changed the ends of a text's lines.
            with contextlib.suppress(UsageError):
                content = decode(content, root / stage.file).encode()
        if _sha(content) != stage.sha256:
            raise UsageError(
                f"{root / stage.file} is cut off or was changed. Run `kernellab compile` again."
            )
        stages[name] = content
    return Binary(**{**asdict(binary), "stages": stages})


def _inside(root: Path, file: str) -> Path:
    if "\0" in file or not (root / file).resolve().is_relative_to(root.resolve()):
        raise UsageError(f"{root / MANIFEST} names {file!r}, outside its folder. Compile again.")
    return root / file


def read_code(path: Path) -> bytes:
    return read_at_most(path, MAX_FILE_BYTES, "Compile less.")


def _read(path: Path) -> bytes:
    if not path.is_file():
        raise UsageError(f"There is no file {path}. `kernellab compile --out DIR` writes it.")
    return read_code(path)


def _earlier_builds(root: Path) -> list[_Build]:
    return _manifest(root).builds if (root / MANIFEST).exists() else []


def _manifest(root: Path) -> _Manifest:
    text = decode(_read(path := root / MANIFEST), path)
    try:
        if (schema := msgspec.json.decode(text, type=_Version).schema) != SCHEMA:
            raise UsageError(
                f"{path} has schema {schema}, and this kernellab reads {SCHEMA}. Upgrade kernellab."
            )
        return msgspec.json.decode(text, type=_Manifest)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(
            f"{path} is not a whole manifest of `kernellab compile`: {error}. "
            "Remove it, or choose another folder."
        ) from None
