"""report: a result to a page, a Markdown table and plots."""

import itertools
import logging
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from kernellab._api.compiling import Compilation
from kernellab._api.keywords import LaunchKeywords
from kernellab._files import outputs
from kernellab._files.reading import read_json
from kernellab._files.writing import StrPath, require_writable
from kernellab._formats.sporkbench import data_file
from kernellab._model.binary import TARGETS
from kernellab._model.errors import UsageError
from kernellab._model.run import Build, Run
from kernellab._report.curves import sweeps_of
from kernellab._report.page.rendering import as_page
from kernellab._report.plots import draw
from kernellab._report.sweeps import Sweep
from kernellab._results.build_folder import read_folder
from kernellab._results.code_diffs import Code, code_of, compile_code
from kernellab._results.result import MAX_FILE_BYTES, Result, load

PAGE = "report.html"
MARKDOWN = "report.md"
MAX_PLOTS = 200
_File = tuple[outputs.Output, Path, bytes]
_SAME_CODE = (*LaunchKeywords.__annotations__, "device", "backward", "tuned", "timeout", "backends")


def report(
    source: Result | StrPath, out: StrPath, code: StrPath | Sequence[StrPath] = ()
) -> list[Path]:
    """Returns the files that it wrote. Sporkbench's file has no verdicts, and gives only plots."""
    folder = Path(out).expanduser()
    require_writable(folder / PAGE)
    read = [] if isinstance(source, Result) else [source]
    folders = [code] if isinstance(code, str | os.PathLike) else code
    if not isinstance(source, Result) and _is_a_list(Path(source).expanduser()):
        if folders:
            raise UsageError(f"{source} gives only plots, which show no code. Leave out --code.")
        if written := _write(_plots(sweeps_in(source), folder), read):
            return written
        raise UsageError("Nothing in it was timed. Report what `kernellab bench --json` wrote.")
    result = source if isinstance(source, Result) else load(source)
    files = [
        (outputs.PAGE, folder / PAGE, page(result, _code_in(folders, result) if folders else None)),
        (outputs.MARKDOWN, folder / MARKDOWN, result._as_markdown()),
    ]
    return _write([*files, *_plots(sweeps_in(result), folder)], read)


def _write(files: list[_File], read: list[StrPath]) -> list[Path]:
    """All of them, or none."""
    for kind, path, _ in files:
        kind.require(path, read)
    for kind, path, content in files:
        kind.write(path, content)
    return [path for _, path, _ in files]


def page(result: Result, code: Code | None = None) -> bytes:
    """A Compilation brings its own code."""
    if code is None and isinstance(result, Compilation):
        code = code_of(result, result.builds, {}, is_fresh=True)
    code = code or Code()
    text = as_page(result.runs, result.environment, result._summary(), code.diffs, code.notes)
    return text.encode(errors="replace")


def page_with_code(
    result: Result, compile: Callable[[dict[str, Any]], Result], keywords: dict[str, Any]
) -> bytes:
    """For `--html`: `compile` takes keywords, and builds what the call that had these ran."""
    if isinstance(result, Compilation):
        return page(result)
    kept = {name: keywords[name] for name in _SAME_CODE if keywords.get(name) is not None}
    if keywords.get("on") or str(kept.get("device")).strip().lower() == "all":
        kept.pop("device", None)  # Compiling happens here, on no such device.
    if (target := f"sm_{result.environment.get('sm')}") in TARGETS:
        kept["target"] = target

    def compiled_at(run: Run) -> Compilation:
        at = {**kept, "cases": run.case, "layout": run.layout}
        try:
            compiled = compile({**at, "dtype": run.dtype})
        except UsageError:  # A run has a type even where the signature has no T to set.
            compiled = compile(at)
        assert isinstance(compiled, Compilation)
        return compiled

    return page(result, compile_code(result, compiled_at))


def _code_in(folders: Sequence[StrPath], result: Result) -> Code:
    problems = {run.problem for run in result.runs}
    builds: list[Build] = []
    versions: dict[str, str | None] = {}
    for folder in folders:
        found, environment = read_folder(folder)
        if not (own := [build for build in found if build.run.problem in problems]):
            raise UsageError(
                f"{folder} has no code for this result's problems. "
                "Run `kernellab compile --out DIR` with the arguments that gave the result."
            )
        builds += own
        versions |= environment
    return code_of(result, builds, versions, is_fresh=False)


def _plots(sweeps: list[Sweep], folder: Path) -> list[_File]:
    sweeps = [sweep for sweep in sweeps if any(run.time_us for run in sweep.runs)]
    if len(sweeps) > MAX_PLOTS:
        said = f"Only the first {MAX_PLOTS} of {len(sweeps):,} plots are written."
        logging.getLogger("kernellab").warning(said)
    written, taken = [], set[str]()
    for sweep in sweeps[:MAX_PLOTS]:
        first = re.sub(r"[^A-Za-z0-9_-]+", "_", sweep.name).strip("_-")[:120] or "plot"
        stems = itertools.chain([first], (f"{first}_{n}" for n in itertools.count(2)))
        stem = next(stem for stem in stems if stem.lower() not in taken)
        taken.add(stem.lower())
        for suffix, picture in draw(sweep).items():
            written.append((outputs.PLOT, folder / f"{stem}.{suffix}", picture))
    return written


def export_sporkbench(result: Result, out: StrPath) -> None:
    sweeps = data_file.plots_of(result.runs, result.environment.get("sm"))
    if not sweeps:
        raise UsageError("It has no times of an Exo folder. Run: kernellab bench DIR --json FILE")
    outputs.DATA_FILE.write(out, data_file.encode(sweeps))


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
