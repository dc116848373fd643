"""Which of a journal's cases still hold for a work item, and the adding of new ones."""

import functools
import hashlib
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

import kernellab
from kernellab._bench.winners import load_winner
from kernellab._files.dependency_scan import stamp
from kernellab._files.variable_scan import read_in
from kernellab._jobs.records import NO_REF, CaseJob, Finished, Planned, ProblemRef
from kernellab._jobs.source_files import SourceFiles
from kernellab._model.options import Command, Options
from kernellab._session.journal import SCHEMA, CaseRecord, ItemRecord, Journal
from kernellab._toolchains.cache import digest

_MOST_HASHED_BYTES = 64 << 20
_SETTINGS = (
    *("PYTORCH_", "TORCH_", "TORCHINDUCTOR_", "CUBLAS", "CUDNN_", "NVIDIA_TF32", "OMP_NUM_THREADS"),
    *("TRITON_", "PTXAS_", "DISABLE_MMA_", "DISABLE_LLVM_", "DISABLE_PTXAS_", "NVCC_", "CPATH"),
    *("CUDA_TILE_", "CUTE_DSL_", "HELION_", "TILELANG_"),
)


class ResumeState:
    """One work item's part of a journal."""

    def __init__(
        self,
        journal: Journal,
        command: Command,
        ref: ProblemRef,
        options: Options,
        sources: SourceFiles,
    ) -> None:
        self._journal = journal
        self._stamps: dict[Path, object] = {}
        hashes = self._hashes([*sources.files, *sources.fixed])
        # A case is used again whichever others are asked for with it.
        shared = replace(options, cases=[], sizes=[], dtype=[], layout=[], huge=False)
        self._shared = digest(command, ref, shared, hashes, _surroundings(read_in(sources.files)))
        self._key = digest(self._shared, repr(options))
        self._modules: dict[str, str] = {}
        self._winners: dict[str, str] = {}

    def whole(self) -> tuple[list[Finished], dict[str, str | None]] | None:
        """Every case and the environment, if they are known to hold without asking a worker."""
        record = self._journal.earlier.get(self._key)
        if (
            not isinstance(record, ItemRecord)
            or any(_hash(Path(file)) != was for file, was in record.modules.items())
            or any(_winner(key) != was for key, was in record.winners.items())
        ):
            return None
        outcomes = [outcome for key in record.cases if (outcome := self.earlier(key))]
        return (outcomes, record.environment) if len(outcomes) == len(record.cases) else None

    def note(self, planned: Planned, modules: Sequence[str]) -> None:
        """Takes in what only loading the problem showed."""
        self._modules = self._hashes(map(Path, modules))
        keys = (e.tuned_key for job in planned.jobs for e in job.states if e.tuned_key)
        self._winners = {key: _winner(key) for key in keys}
        self._shared = digest(self._shared, self._modules, sorted(planned.environment.items()))

    def key_of(self, job: CaseJob) -> str:
        return digest(self._shared, job.action, repr(job.case), repr(job.states))

    def earlier(self, key: str) -> Finished | None:
        record = self._journal.earlier.get(key)
        return record.outcome if isinstance(record, CaseRecord) else None

    def add(self, key: str, outcome: Finished) -> None:
        if self._is_unchanged():
            follow_ups = [replace(job, ref=NO_REF) for job in outcome.follow_ups]
            self._journal.add(CaseRecord(SCHEMA, key, replace(outcome, follow_ups=follow_ups)))

    def close(self, keys: list[str], environment: dict[str, str | None]) -> None:
        if self._is_unchanged():
            self._journal.add(
                ItemRecord(SCHEMA, self._key, keys, self._modules, self._winners, environment)
            )

    def _hashes(self, files: Iterable[Path]) -> dict[str, str]:
        listed = sorted(set(files) - {self._journal.path})
        self._stamps = {file: stamp(file) for file in listed} | self._stamps
        return {ascii(str(f))[1:-1] if _is_odd(f) else str(f): _hash(f) for f in listed}

    def _is_unchanged(self) -> bool:
        """After an edit in mid-run, nobody knows which source a worker loaded."""
        return all(stamp(file) == was for file, was in self._stamps.items())


def _is_odd(path: Path) -> bool:
    return not str(path).isprintable()


def _winner(key: str) -> str:
    return digest(load_winner(key))


def _hash(path: Path) -> str:
    return _hash_of(path, stamp(path))


@functools.lru_cache(maxsize=1 << 15)
def _hash_of(path: Path, version: tuple[int, ...] | None) -> str:
    """A large file is known by its size and date."""
    if version and version[0] <= _MOST_HASHED_BYTES:
        try:
            return hashlib.sha256(path.read_bytes()).hexdigest()[:32]
        except OSError:
            pass
    return repr(version and version[:2])


def _surroundings(read: set[str]) -> str:
    """All else that could change a run, as far as it is known without a worker.

    `read` are the variables that the user's code reads.
    """
    variables = sorted(
        (n, v) for n, v in os.environ.items() if n in read or n.startswith(_SETTINGS)
    )
    packages = sorted({name for folder in sys.path for name in _packages(Path(folder))})
    return ascii((kernellab.__version__, sys.version, packages, variables, _hardware()))


def _packages(folder: Path) -> list[str]:
    return _packages_at(folder, stamp(folder))


@functools.lru_cache(maxsize=64)
def _packages_at(folder: Path, version: object) -> list[str]:
    return [path.name for path in folder.glob("*.dist-info")]


@functools.cache
def _hardware() -> list[str]:
    files = [Path("/proc/cpuinfo"), *Path("/proc/driver/nvidia").glob("gpus/*/information")]
    lines = (line for file in files for line in file.read_text(errors="replace").splitlines())
    return sorted({line for line in lines if line.startswith(("model name", "Model:"))})
