"""The cache of tuned configurations: one small file for each GPU, versions, source and case."""

import hashlib
from pathlib import Path

import msgspec

from kernellab._files.writing import cache_folder, write_atomically
from kernellab._model.problem import Config
from kernellab._model.run import Run

SCHEMA = 1
_VERSIONS = ("torch", "triton", "cuda")


class Winner(msgspec.Struct, frozen=True):
    """Only `config` is read back; the rest tells a person what the file is for."""

    schema: int
    config: Config
    problem: str
    impl: str
    case: dict[str, object]
    device: str


def winner_key(run: Run, signature: str, source: str, environment: dict[str, str]) -> str:
    versions = [environment.get(name) for name in _VERSIONS]
    case = [sorted(run.case.items()), run.dtype, run.layout, run.backward]
    parts = [run.device, versions, "".join(signature.split()), source, case]
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:32]


def _path(key: str) -> Path:
    return cache_folder() / "tuned" / f"{key}.json"


def load_winner(key: str) -> Config | None:
    """A file that is damaged, or from a later release, counts as absent."""
    try:
        winner = msgspec.json.decode(_path(key).read_bytes(), type=Winner)
    except (OSError, msgspec.DecodeError, RecursionError):
        return None
    return winner.config if winner.schema == SCHEMA else None


def save_winner(key: str, run: Run) -> None:
    winner = Winner(SCHEMA, run.config, run.problem, run.impl, dict(run.case), run.device)
    write_atomically(_path(key), msgspec.json.format(msgspec.json.encode(winner)))
