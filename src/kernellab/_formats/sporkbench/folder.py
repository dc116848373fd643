"""A source folder: its files, where each is built, and its procs grouped into problems."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from kernellab._formats.lab_project.config import FILENAME, ProjectConfig, read_config
from kernellab._formats.sporkbench.agreement import proc_of
from kernellab._formats.sporkbench.manifest import Entry, read_manifest
from kernellab._frontends.exo.architectures import is_source
from kernellab._frontends.exo.building import Library, manifest_of
from kernellab._frontends.exo.procs import Proc
from kernellab._model.errors import UsageError

BUILDS = Path("bin", "kernellab")
MAX_FOLDERS = 20_000
K_SPLITS = (1, 2, 4, 8, 16)
_SPLIT = "/K_split="


@dataclass(frozen=True, eq=False)
class Member:
    """A proc, with its entry in the manifest."""

    library: Library
    proc: Proc
    entry: Entry

    @property
    def is_on_gpu(self) -> bool:
        return self.library.is_on_gpu(self.proc)

    @property
    def baseline(self) -> str:
        return "cublas" if self.is_on_gpu else "torch"

    @property
    def problem(self) -> str:
        """Such as gemm_f32_f32_rcc: the types of C and of A and B, then the three majors."""
        entry = self.entry
        words = [entry.algorithm, entry.types[2], entry.types[0]]
        words += ["".join(major[0] for major in entry.majors)] if entry.algorithm == "gemm" else []
        return "_".join(words if self.is_on_gpu else [*words, "cpu"])

    @property
    def variants(self) -> dict[str, int]:
        """Its implementations' names, each with its K_split."""
        most, divisor = self.entry.maxima.get("K_split", 1), self.entry.divisors.get("K_split", 1)
        if most == 1:
            return {self.proc.name: 1}
        splits = [n for n in K_SPLITS if n <= most and n % divisor == 0] or [divisor]
        return {f"{self.proc.name}{_SPLIT}{split}": split for split in splits}


def variant_name(proc: str, split: int | None) -> str:
    return proc if split is None else f"{proc}{_SPLIT}{split}"


def split_variant(name: str) -> tuple[str, int | None]:
    proc, found, split = name.rpartition(_SPLIT)
    return (proc, int(split)) if found and split.isdecimal() else (name, None)


def sources_in(root: Path) -> list[Path]:
    sources, seen = list[Path](), set[str]()
    for place, folders, files in os.walk(root, followlinks=True):
        if (real := os.path.realpath(place)) in seen or "pyvenv.cfg" in files:
            folders.clear()
            continue
        seen.add(real)
        if len(seen) > MAX_FOLDERS and not sources:  # Such as a project with a data set in it.
            break
        if len(seen) > MAX_FOLDERS:
            raise UsageError(f"{root} has over {MAX_FOLDERS:,} folders. Name one further down.")
        built = ("kernellab", "sporkbench") if Path(place).name == "bin" else ()
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in built)
        sources += [Path(place, name) for name in sorted(files) if is_source(name)]
    return sources


def split_reference(reference: str) -> tuple[Path, str | None] | None:
    """The source folder that PROBLEM names and, after a colon, one of its problems."""
    place, _, problem = reference.rpartition(":")
    for text, name in ((reference, None), (place, problem)):
        root = Path(os.path.expanduser(text))
        if text and os.path.isdir(root) and sources_in(root) and not _is_project(root):
            return root.resolve(), name
    return None


def config_of(root: Path) -> ProjectConfig | None:
    return (
        read_config(root / FILENAME, needs_kernels=False) if (root / FILENAME).is_file() else None
    )


def _is_project(root: Path) -> bool:
    """A config.yaml with kernels of its own decides what runs, whatever lies around it."""
    config = config_of(root)
    return bool(config and config.kernels)


def build_folder(root: Path, source: Path) -> Path:
    return root / BUILDS / source.relative_to(root).with_suffix("")


def problems_of(libraries: Iterable[Library]) -> dict[str, list[Member]]:
    problems: dict[str, dict[str, Member]] = {}
    for library in libraries:
        for entry in read_manifest(manifest_of(library.source)):
            member = Member(library, proc_of(entry, library.procs), entry)
            first = problems.setdefault(member.problem, {}).setdefault(entry.proc, member)
            if entry.proc in (member.baseline, "reference"):
                entry.fail("proc", "that is the name of a baseline. Rename the proc.")
            if first is not member:
                entry.fail("proc", f"{first.entry.place} has the same name. Rename one.")
    return {name: list(members.values()) for name, members in problems.items()}
