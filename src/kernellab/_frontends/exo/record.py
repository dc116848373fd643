"""The record of a build: what it was made from, and so whether it still holds.

It names files relative to the source and by content, so it holds on another machine too.
"""

import hashlib
import os
import platform
import re
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from kernellab._files.dependency_scan import CODE, dependencies_of
from kernellab._files.writing import write_atomically
from kernellab._toolchains import exo, programs
from kernellab._toolchains.cache import digest

SCHEMA = 1
FILENAME = "build.json"
_PACKAGES = ("site-packages", "dist-packages")
_NOT_THE_USERS = {*_PACKAGES, "lib-dynload"}
_CURRENT_FOLDER = "."
_HAS_INCLUDE = re.compile(r'__has_include\s*\(\s*["<]([^">]+)')
_MADE_ON_THE_WAY = ("__pycache__", ".py.json")


class Step(Struct, frozen=True):
    """
    Attributes:
        inputs: The user's files, relative to the source's folder, with their hashes.
        outputs: Files of the build's folder, with their hashes.
        key: All else that decides what comes out, on any machine.
        compilers: Their identities on `host`.
        variables: The hash of each environment variable that the user's code read.
        packages: The same for each folder of installed packages that was used on `host`.
        probed: What was at each path that was looked for. None in a record of an earlier release.
        surroundings: The hashes of the current folder and the search paths that count on `host`.
        is_partial: Whether it ran a program or native code, whose inputs are not known.
    """

    inputs: dict[str, str]
    outputs: dict[str, str]
    key: str
    host: str
    compilers: dict[str, str]
    variables: dict[str, str] = field(default_factory=dict)
    packages: dict[str, str] = field(default_factory=dict)
    probed: dict[str, str] | None = None
    surroundings: dict[str, str] = field(default_factory=dict)
    is_partial: bool = False

    @property
    def must_run_again(self) -> bool:
        """At each command. In between, and on another machine, what it gave holds."""
        return self.is_partial and self.host == _this_host()

    def holds(self, source: Path, folder: Path, key: str) -> bool:
        if key != self.key or any(sha(folder / n) != h for n, h in self.outputs.items()):
            return False
        is_home = self.host == _this_host()
        for name, identity in self.compilers.items():
            found = exo.find(name) if is_home or os.environ.get(exo.VARIABLES[name]) else None
            if found and programs.identity(found) != identity:
                return False
        if is_home and self.probed is None and all(map(exo.find, self.compilers)):
            return False  # What it read is not known.
        if is_home and self.surroundings != _surroundings(source, self.surroundings):
            return False
        # What lies beyond the folder is another machine's own affair.
        probed = (p for p in (self.probed or {}).items() if is_home or not p[0].startswith(".."))
        if any(_found_at(source.parent / name) != was for name, was in probed):
            return False
        if is_home and any(sha(Path(name)) != was for name, was in self.packages.items()):
            return False
        heeded = (name for name in self.variables if is_home or name in os.environ)
        if any(_variable(name) != self.variables[name] for name in heeded):
            return False
        # A module from beyond the folder need not have come along to another machine.
        hashes = {name: sha(source.parent / name) for name in self.inputs}
        return all(
            now == self.inputs[name] or (not now and not is_home and name.startswith(".."))
            for name, now in hashes.items()
        )


class Record(Struct, frozen=True):
    """`writes_manifest` says that running the source writes the .json beside it."""

    schema: int
    generated: Step
    writes_manifest: bool
    compiled: Step | None = None


def _this_host() -> str:
    """Virtual machines often share a name."""
    return f"{platform.node()} {sha(Path('/etc/machine-id'))[:8]}".strip()


def sha(path: Path) -> str:
    """Empty for a file that is not there. A folder's is that of the names in it."""
    try:
        if path.is_dir():
            return digest(sorted(n for n in os.listdir(path) if not n.endswith(_MADE_ON_THE_WAY)))
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except (OSError, ValueError):
        return ""


def _found_at(path: Path) -> str:
    """A file's content counts, for its size. What a folder holds does not."""
    return "folder" if os.path.isdir(path) else sha(path) if os.path.isfile(path) else ""


def _surroundings(source: Path, names: Iterable[str]) -> dict[str, str]:
    here = digest(os.fsencode(os.path.relpath(Path.cwd(), source.parent)))
    return {name: here if name == _CURRENT_FOLDER else _variable(name) for name in names}


def _variable(name: str) -> str:
    return digest(os.environ.get(name))


def generated_step(source: Path, reads: exo.Reads, outputs: Iterable[Path]) -> Step:
    own = users_modules(reads.modules)
    opened = users_modules([*reads.modules, *reads.files])
    step = _step(source, [*opened, *named_data([source, *own])], outputs, source.name, ["exocc"])
    homes = {home for module in reads.modules for home in module.parents if home.name in _PACKAGES}
    variables = set(reads.variables)
    if "environment" in reads.kinds:  # Any of its strings may be looked up in a copy.
        words = (word for module in (source, *own) for word in dependencies_of(module).words)
        variables.update(word for word in words if word.isidentifier() and word.isupper())
    searches = "missing" in reads.kinds or not all(m.is_relative_to(source.parent) for m in own)
    around = [*[_CURRENT_FOLDER] * ("relative" in reads.kinds), *["PYTHONPATH"] * searches]
    probed = set(reads.probed) & set(users_modules([*reads.modules, *reads.probed]))
    return replace(
        step,
        probed=_probed(source, sorted(probed - {*opened, *source.parents})),
        surroundings=_surroundings(source, around),
        is_partial="unseen" in reads.kinds,
        variables={name: _variable(name) for name in sorted(variables)},
        packages={str(home): sha(home) for home in sorted(homes)},
    )


def compiled_step(
    source: Path, read: list[Path], work: Path, outputs: list[Path], key: str, compilers: list[str]
) -> Step:
    """`read` has the generated code in `work`, and the headers. One may yet appear earlier."""
    own = [path for path in read if not path.is_relative_to(work)]
    tested = (
        folder / name
        for path in read
        for name in _HAS_INCLUDE.findall(path.read_text(errors="replace"))
        for folder in (source.parent, *([path.parent] if path in own else ()))
    )
    return replace(
        _step(source, own, outputs, key, compilers),
        probed=_probed(source, [*tested, *(source.parent / path.name for path in own)]),
        surroundings=_surroundings(source, exo.INCLUDE_VARIABLES),
    )


def _probed(source: Path, paths: Iterable[Path]) -> dict[str, str]:
    return {os.path.relpath(path, source.parent): _found_at(path) for path in paths}


def _step(
    source: Path, inputs: Iterable[Path], outputs: Iterable[Path], key: str, compilers: list[str]
) -> Step:
    return Step(
        {os.path.relpath(p, source.parent): sha(p) for p in inputs},
        {path.name: sha(path) for path in outputs},
        key,
        _this_host(),
        {name: programs.identity(exo.require(name)) for name in compilers},
    )


def users_modules(modules: list[Path]) -> list[Path]:
    """exocc may run on another Python, whose own library is where its `os` is."""
    homes = [m.parent for m in modules if m.name in ("os.py", "argparse.py")]
    exocc = exo.find("exocc")
    return [
        module
        for module in modules
        if not _NOT_THE_USERS.intersection(module.parts)
        and not any(map(module.is_relative_to, homes))
        and module != exocc
    ]


def named_data(modules: Iterable[Path]) -> list[Path]:
    """The data files that their strings name. Native code may read those."""
    return [
        path
        for module in modules
        for word in sorted(dependencies_of(module).words)
        if not word.startswith(exo.NO_FILES) and not word.endswith((".py.json", *CODE))
        for path in (module.parent / word, Path(word).absolute())
        if os.path.isfile(path)
    ]


def read_record(folder: Path) -> Record | None:
    """One that is damaged, or of another version, only costs a new build."""
    try:
        record = msgspec.json.decode((folder / FILENAME).read_bytes(), type=Record)
    except (OSError, msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    steps = filter(None, (record.generated, record.compiled))
    is_known = all(name in exo.VARIABLES for step in steps for name in step.compilers)
    return record if record.schema == SCHEMA and is_known else None


def write_record(folder: Path, record: Record) -> None:
    write_atomically(folder / FILENAME, msgspec.json.format(msgspec.json.encode(record)) + b"\n")
