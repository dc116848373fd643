"""report: a result, or Sporkbench's data file, to a folder of plots."""

import itertools
import re
from pathlib import Path

from kernellab._api.result import MAX_FILE_BYTES, Result, load
from kernellab._formats.sporkbench import data_file
from kernellab._formats.sporkbench.reading import read_json
from kernellab._model.errors import UsageError
from kernellab._model.files import StrPath, require_writable, write_atomically
from kernellab._model.sweep import Sweep
from kernellab._report.curves import sweeps_of
from kernellab._report.plots import draw

MAX_PLOTS = 200


def report(source: Result | StrPath, out: StrPath) -> list[Path]:
    """Returns the files that it wrote."""
    folder = Path(out).expanduser()
    require_writable(folder / "plot.svg")
    sweeps = [sweep for sweep in sweeps_in(source) if any(run.time_us for run in sweep.runs)]
    if not sweeps:
        raise UsageError("Nothing in it was timed. Report what `kernellab bench --json` wrote.")
    if len(sweeps) > MAX_PLOTS:
        raise UsageError(f"It would make over {MAX_PLOTS} plots. Sweep one axis, or fewer others.")
    written, taken = [], set[str]()
    for sweep in sweeps:
        first = re.sub(r"[^A-Za-z0-9_-]+", "_", sweep.name).strip("_-")[:120] or "plot"
        stems = itertools.chain([first], (f"{first}_{n}" for n in itertools.count(2)))
        stem = next(stem for stem in stems if stem.lower() not in taken)
        taken.add(stem.lower())
        for suffix, picture in draw(sweep).items():
            written.append(folder / f"{stem}.{suffix}")
            write_atomically(written[-1], picture)
    return written


def export_sporkbench(result: Result, out: StrPath) -> None:
    sweeps = data_file.plots_of(result.runs, result.environment.get("sm"))
    if not sweeps:
        raise UsageError("It has no times of an Exo folder. Run: kernellab bench DIR --json FILE")
    write_atomically(out, data_file.encode(sweeps))


def sweeps_in(source: Result | StrPath) -> list[Sweep]:
    """Of a Result, its file, or Sporkbench's data file."""
    if not isinstance(source, Result):
        if _is_a_list(path := Path(source).expanduser()):
            return data_file.decode(read_json(path, MAX_FILE_BYTES), str(source))
        source = load(source)
    return sweeps_of(source.runs, source.environment)


def _is_a_list(path: Path) -> bool:
    """In any encoding, its first bracket tells: the lab's own results are objects."""
    try:
        with path.open("rb") as file:
            found = re.search(rb"[\[{]", file.read(4096))
    except OSError:
        return False
    return bool(found and found[0] == b"[")
