"""load, and the command report."""

from collections.abc import Sequence
from pathlib import Path

from kernellab._files.outputs import write_all
from kernellab._files.reading import read_json
from kernellab._files.writing import StrPath, require_writable
from kernellab._formats import viewed
from kernellab._formats.sporkbench import data_file
from kernellab._model.errors import UsageError
from kernellab._results.result import MAX_FILE_BYTES, Result, read_result


def load(path: StrPath) -> Result:
    """Reads a file that `Result.save` or `--json` wrote."""
    return viewed(read_result(path))


def report(source: StrPath, out: StrPath, code: Sequence[StrPath] = ()) -> list[Path]:
    """Returns the files that it wrote. Sporkbench's file has no verdicts, and gives only plots."""
    from kernellab._report.plots import plot_files

    folder, path = Path(out).expanduser(), Path(source).expanduser()
    require_writable(folder / "report.html")
    if not data_file.is_data_file(path):
        return load(source)._report(out, code, [source])
    if code:
        raise UsageError(f"{source} gives only plots, which show no code. Leave out --code.")
    sweeps = data_file.decode(read_json(path, MAX_FILE_BYTES), str(source))
    if written := write_all(plot_files(sweeps, folder), [source]):
        return written
    raise UsageError("Nothing in it was timed. Report what `kernellab bench --json` wrote.")
