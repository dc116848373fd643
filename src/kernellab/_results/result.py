"""The Result, and its file."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from rich.console import Group, RenderableType
from rich.text import Text

from kernellab._files import outputs
from kernellab._files.outputs import FILES, RESULT
from kernellab._files.reading import decode, read_at_most
from kernellab._files.writing import StrPath, require_writable
from kernellab._model.binary import Binary, Launch, Resources
from kernellab._model.errors import Place, UsageError
from kernellab._model.export import Export
from kernellab._model.run import Build, Run, exit_status
from kernellab._report import builds as build_table
from kernellab._report import exports, terminal
from kernellab._report.curves import sweeps_of
from kernellab._report.markdown import as_markdown
from kernellab._report.spreadsheet import as_csv
from kernellab._report.summary import Alert, Summary, summarize
from kernellab._report.sweeps import Sweep
from kernellab._report.totals import weighted_totals
from kernellab._report.words import printable
from kernellab._results.code_diffs import Code, code_in, code_of

SCHEMA = 1
MAX_FILE_BYTES = 1 << 30
_SHOWN = 5


class _File(msgspec.Struct):
    schema: int
    environment: dict[str, str | None]
    runs: list[Run]
    interrupted: bool = False
    compile_only: bool = False
    export: Export | msgspec.UnsetType = msgspec.UNSET


class _Binary(msgspec.Struct):
    """`run` is a place in the file's runs."""

    run: int
    name: str
    language: str
    target: str
    config: dict[str, Any]
    resources: Resources | None
    launch: Launch | None


class _CompiledFile(_File):
    binaries: list[_Binary] = []


class _Version(msgspec.Struct):
    schema: int


class View(NamedTuple):
    """How a result is shown: as a table, and as plots. A format may have its own."""

    table: Callable[[list[Run]], RenderableType] = terminal.render
    sweeps: Callable[[list[Run], Mapping[str, str | None]], list[Sweep]] = sweeps_of


@dataclass(frozen=True, repr=False)
class Result:
    """What a call found. It prints as a table.

    Attributes:
        runs: One for each implementation at each case.
        environment: The versions that it ran with.
        interrupted: Whether it holds only what was finished before Ctrl-C.
        compile_only: Whether compiling was all that was asked for.
        export: What `tune` exported, if it was asked to.
    """

    runs: list[Run]
    environment: dict[str, str | None] = field(default_factory=dict)
    interrupted: bool = False
    compile_only: bool = False
    export: Export | None = field(default=None, kw_only=True)
    _view: View = field(default=View(), compare=False, kw_only=True)

    @property
    def status(self) -> int:
        """The command's exit status: 0, 1 or 3, or 130 if it was interrupted."""
        found = exit_status(self.runs, self.compile_only), self.export.status if self.export else 0
        return 130 if self.interrupted else 1 if 1 in found else max(found)

    @property
    def ok(self) -> bool:
        """Whether all that ran holds, and all that was asked for ran."""
        return self.status == 0

    def __bool__(self) -> bool:
        """So that `assert kl.check(...)` cannot pass for a wrong kernel."""
        return self.ok

    def save(self, path: StrPath) -> None:
        """Writes JSON that `kl.load` reads; or what the name ends in, if .csv, .md or .html."""
        writers = {"csv": self._as_csv, "md": self._as_markdown, "html": self._as_page}
        form = Path(path).suffix.lower()[1:]
        FILES.get(form, RESULT).write(path, writers.get(form, self._as_json)())

    def report(self, out: StrPath, *, code: StrPath | Sequence[StrPath] = ()) -> list[Path]:
        """Writes a page, a Markdown table and plots into a folder. Returns the files.

        Args:
            out: The folder.
            code: Folders that `compile` wrote, for the page's diffs.
        """
        return self._report(out, code, [])

    def _report(
        self, out: StrPath, code: StrPath | Sequence[StrPath], read: list[StrPath]
    ) -> list[Path]:
        from kernellab._report.plots import plot_files

        folder = Path(out).expanduser()
        require_writable(folder / "report.html")
        folders = [code] if isinstance(code, str | os.PathLike) else code
        page = self._as_page(code_in(folders, self.runs, self.environment) if folders else None)
        files = [
            (outputs.PAGE, folder / "report.html", page),
            (outputs.MARKDOWN, folder / "report.md", self._as_markdown()),
        ]
        return outputs.write_all([*files, *plot_files(self._sweeps(), folder)], read)

    def _sweeps(self) -> list[Sweep]:
        return self._view.sweeps(self.runs, self.environment)

    def _holding(self, runs: list[Run]) -> Result:
        """With these in the place of its runs, and perhaps more after them."""
        return replace(self, runs=runs)

    def _as_json(self) -> bytes:
        stored = _File(SCHEMA, self.environment, self.runs, self.interrupted, self.compile_only)
        stored.export = self.export or msgspec.UNSET
        return msgspec.json.encode(stored) + b"\n"

    def _as_csv(self) -> bytes:
        return as_csv(self.runs).encode()

    def _summary(self) -> Summary:
        summary = summarize(self.runs, self.interrupted, self.compile_only)
        if self.export and self.export.status:
            alert = Alert(exports.conclusion(self.export))
            return replace(summary, alerts=[alert, *summary.alerts])
        return summary

    def _as_markdown(self) -> bytes:
        return as_markdown(self.runs, self._summary()).encode(errors="replace")

    def _as_page(self, code: Code | None = None) -> bytes:
        from kernellab._report.page.rendering import as_page

        code = code or Code()
        text = as_page(
            self.runs, self.environment, self._summary(), code.diffs, code.notes, self.export
        )
        return text.encode(errors="replace")

    def _repr_html_(self) -> str:
        from kernellab._report.notebook import as_html

        return as_html(repr(self), self._sweeps())

    def __rich__(self) -> RenderableType:
        table = self._view.table(self.runs)
        if totals := weighted_totals(self.runs):
            table = Group(table, Text(), totals)
        if self.export:
            table = Group(table, Text(), exports.render(self.export))
        if self.interrupted:
            return Group(table, Text("\nInterrupted: these are the runs that were finished."))
        if missing := terminal.not_run(self.runs, self.compile_only):
            more = [f"And {len(missing) - _SHOWN:,} more."] if len(missing) > _SHOWN else []
            return Group(table, Text(printable("\n".join(["", *missing[:_SHOWN], *more]))))
        return table

    def __repr__(self) -> str:
        return terminal.as_text(self.__rich__())


@dataclass(frozen=True, repr=False)
class Compilation(Result):
    """A Result that also holds the code. It prints as a table of resources.

    Attributes:
        builds: One for each of `runs`, with the `run`, its `target` and its `binaries`.
    """

    builds: list[Build] = field(default_factory=list)

    @classmethod
    def _of(
        cls, builds: Sequence[Build], environment: dict[str, str | None], interrupted: bool = False
    ) -> Compilation:
        runs = [build.run for build in builds]
        return cls(runs, environment, interrupted, compile_only=True, builds=list(builds))

    @property
    def binaries(self) -> list[Binary]:
        return [binary for build in self.builds for binary in build.binaries]

    def _as_json(self) -> bytes:
        binaries = [
            _Binary(run, b.name, b.language, b.target, b.config, b.resources, b.launch)
            for run, build in enumerate(self.builds)
            for b in build.binaries
        ]
        head = SCHEMA, self.environment, self.runs, self.interrupted, self.compile_only
        return msgspec.json.encode(_CompiledFile(*head, binaries=binaries)) + b"\n"

    def _as_page(self, code: Code | None = None) -> bytes:
        return super()._as_page(code or code_of(self.runs, self.environment, self.builds))

    def _holding(self, runs: list[Run]) -> Compilation:
        binaries = iter(build.binaries for build in self.builds)
        return replace(self, runs=runs, builds=[Build(run, next(binaries, [])) for run in runs])

    def __rich__(self) -> RenderableType:
        table = build_table.render(self.builds)
        if self.interrupted:
            return Group(table, Text("\nInterrupted: these are the builds that were finished."))
        return table


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the `result` of what was finished."""

    def __init__(self, result: Result) -> None:
        super().__init__()
        self.result = result


def _migrated(run: Run) -> Run:
    """Files of 0.1 have `in_range_only` only as a warning."""
    said = any(warning.startswith("It FAILS outside") for warning in run.warnings)
    return msgspec.structs.replace(run, in_range_only=True) if said and not run.asked else run


def read_result(path: StrPath) -> Result:
    file = Path(path).expanduser()
    text = decode(read_at_most(file, MAX_FILE_BYTES, "Split the sweep."), file)
    try:
        if (schema := msgspec.json.decode(text, type=_Version).schema) != SCHEMA:
            raise UsageError(
                f"{path} has schema {schema}, and this kernellab reads {SCHEMA}. Upgrade kernellab."
            )
        stored = msgspec.json.decode(text, type=_File)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(
            f"{path} is not a whole kernellab result: {error}. Write it again with --json.",
            cause="bad-file",
            place=Place(str(path)),
        ) from None
    return Result(
        list(map(_migrated, stored.runs)),
        stored.environment,
        stored.interrupted,
        stored.compile_only,
        export=stored.export or None,
    )
