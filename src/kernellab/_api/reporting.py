"""load, and the command report."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kernellab._files.outputs import PAGE, write_all
from kernellab._files.reading import read_json
from kernellab._files.writing import StrPath, require_writable
from kernellab._formats import viewed
from kernellab._formats.sporkbench import data_file
from kernellab._model.errors import UsageError
from kernellab._report import swaps
from kernellab._results.result import MAX_FILE_BYTES, Result, View, read_result
from kernellab._results.trace_file import is_trace_file, read_trace


def load(path: StrPath) -> Result:
    """Reads a file that `Result.save` or `--json` wrote."""
    result = read_result(path)
    return (
        replace(result, _view=View(swaps.render)) if swaps.is_swap(result.runs) else viewed(result)
    )


def report(source: StrPath, out: StrPath, code: Sequence[StrPath] = ()) -> list[Path]:
    """Returns what it wrote. A trace gives only a page, and Sporkbench's file only plots."""
    from kernellab._report.page.rendering import as_trace_page
    from kernellab._report.plots import plot_files

    folder, path = Path(out).expanduser(), Path(source).expanduser()
    require_writable(folder / "report.html")
    is_trace = is_trace_file(path)
    if not is_trace and not data_file.is_data_file(path):
        return load(source)._report(out, code, [source])
    if code:
        gives = "is a trace, which shows" if is_trace else "gives only plots, which show"
        raise UsageError(f"{source} {gives} no code. Leave out --code.")
    if is_trace:
        trace = read_trace(path)
        page = as_trace_page(trace, trace.environment).encode(errors="replace")
        return write_all([(PAGE, folder / "report.html", page)], [source])
    sweeps = data_file.decode(read_json(path, MAX_FILE_BYTES), str(source))
    if written := write_all(plot_files(sweeps, folder), [source]):
        return written
    raise UsageError("Nothing in it was timed. Report what `kernellab bench --json` wrote.")
