"""Which suite a file belongs to, by its content. Nothing here runs it, or imports torch."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kernellab._files.reading import decode
from kernellab._model.errors import UsageError

MAX_FILE_BYTES = 16 << 20
MAX_FILES = 100_000


@dataclass(frozen=True)
class Kind:
    """A file is of a role if it has one of its suffixes and all of its marks.

    Attributes:
        adapter: The module whose `ADAPTER` loads it.
        filename: What the problem is called in a folder of its own.
    """

    adapter: str
    problem_suffixes: tuple[str, ...]
    problem_marks: tuple[str, ...]
    solution_suffix: str
    solution_marks: tuple[str, ...]
    filename: str | None = None

    def has_problem(self, path: Path) -> bool:
        return path.suffix.lower() in self.problem_suffixes and _has(path, self.problem_marks)

    def has_solution(self, path: Path) -> bool:
        return path.suffix.lower() == self.solution_suffix and _has(path, self.solution_marks)


KERNELBENCH = Kind(
    "kernelbench",
    (".py",),
    (r"^class +Model\b", r"^def +get_inputs\b", r"\A(?![\s\S]*\bProblem\()"),
    ".py",
    (r"\bModelNew\b",),
)
EXECBENCH = Kind(
    "execbench",
    (".json",),
    (r'"axes"\s*:', r'"(reference|outputs)"\s*:'),
    ".json",
    (r'"entry_point"\s*:',),
    "definition.json",
)
GPU_MODE = Kind(
    "gpu_mode", (".yml", ".yaml"), ("@SUBMISSION@",), ".py", (r"\bcustom_kernel\b",), "task.yml"
)
KINDS = (KERNELBENCH, EXECBENCH, GPU_MODE)


def _has(path: Path, marks: tuple[str, ...]) -> bool:
    if not os.path.isfile(path):
        return False
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES)
    except OSError:
        return False
    # The marks are ASCII. So they show in a file in UTF-16 too, whose reader then says what to do.
    text = decode(content.replace(b"\0", b""), path, "ignore")
    return all(re.search(mark, text, re.MULTILINE) for mark in marks)


def kind_of(path: Path) -> Kind | None:
    return next((kind for kind in KINDS if kind.has_problem(path)), None)


def problem_named(reference: str) -> tuple[Kind, Path] | None:
    """The one problem that PROBLEM stands for: its file, or the folder that it has to itself."""
    path = Path(os.path.expanduser(reference))
    if path.suffix.lower() == ".json":  # It can be nothing else, so its reader says what is amiss.
        return EXECBENCH, path
    for file in (path, *(path / kind.filename for kind in KINDS if kind.filename)):
        if kind := kind_of(file):
            return kind, file
    return None


def files_under(folder: Path) -> Iterator[Path]:
    """In natural order, so that problem 2 comes before problem 10. Hidden ones are left out."""
    count = 0
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted((n for n in folders if not n.startswith((".", "__"))), key=_natural)
        count += len(names)
        if count > MAX_FILES:
            raise UsageError(f"{folder} has more than {MAX_FILES:,} files. Name a part of it.")
        yield from (Path(parent, n) for n in sorted(names, key=_natural) if not n.startswith("."))


def _natural(name: str) -> str:
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), name.lower())
