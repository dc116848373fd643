"""Gathers the figures of a result, and fills the template with them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from textwrap import dedent

import jinja2
from markupsafe import Markup

from kernellab._model.export import Export
from kernellab._model.run import Run
from kernellab._model.trace import StepTrace
from kernellab._report import exports, swaps, terminal, totals, traces, words
from kernellab._report.expectations import expectation_messages
from kernellab._report.page import speeds
from kernellab._report.page.code import CodeDiff
from kernellab._report.page.faults import faults
from kernellab._report.page.marks import Styles, left_out
from kernellab._report.page.roofline import roofline
from kernellab._report.page.samples import samples
from kernellab._report.properties import Finding, findings_of
from kernellab._report.standings import Ranking
from kernellab._report.summary import Summary, Table, table_of

MOST_RANKINGS = 6
MOST_ROWS = 500
MOST_REMARKS = 30
MOST_PROPERTIES = 24
_LONGEST_TEXT = 2000


def as_page(
    runs: Sequence[Run],
    environment: Mapping[str, str | None],
    summary: Summary,
    diffs: Sequence[CodeDiff] = (),
    code_notes: Sequence[str] = (),
    export: Export | None = None,
) -> str:
    rankings = summary.rankings[:MOST_RANKINGS]
    titled, styles = list(zip(rankings, _titles(rankings), strict=True)), Styles(rankings)
    figures = [speeds.speeds(ranking, title, styles) for ranking, title in titled]
    is_many = len(summary.rankings) > MOST_RANKINGS
    remarks = _remarks(runs)
    shown_faults, failed = faults(runs)
    properties = _properties(runs)
    ranked = [] if is_many or swaps.is_swap(runs) else titled
    return _template("page.html").render(
        summary=summary,
        standings=[(t, r, speeds.standings(r, styles)) for r, t in ranked],
        leaders=speeds.leaders(summary.rankings) if is_many else None,
        figures_note=left_out(len(rankings), len(summary.rankings), "comparisons"),
        throughput=[figure for rates, _ in figures for figure in rates],
        speedups=[figure for _, ratios in figures for figure in ratios],
        rooflines=[chart for r, t in titled if (chart := roofline(r, t, styles))],
        samples=[found for r, t in titled if (found := samples(r, t, styles))],
        faults=shown_faults,
        faults_note=left_out(len(shown_faults), failed, "failures"),
        properties=properties[:MOST_PROPERTIES],
        properties_note=left_out(MOST_PROPERTIES, len(properties), "implementations"),
        case_label=words.case_label,
        totals=_table(totals.HEADERS, totals.rows(runs)),
        totals_heading=totals.HEADING,
        export=export,
        exported=_table(exports.HEADERS, exports.rows(export) if export else []),
        exports=exports,
        diffs=diffs,
        code_notes=code_notes,
        warned=sum(bool(run.warnings) for run in runs),
        remarks=remarks[:MOST_REMARKS],
        remarks_note=left_out(min(len(remarks), MOST_REMARKS), len(remarks), "remarks"),
        table=table_of(runs, MOST_ROWS),
        legend=_legend(runs)[:MOST_REMARKS],
        environment=environment,
    )


def as_trace_page(trace: StepTrace, environment: Mapping[str, str]) -> str:
    shown = trace.operations[:MOST_ROWS]
    return _template("trace.html").render(
        trace=trace,
        operations=shown,
        rows_note=left_out(len(shown), len(trace.operations), "operations"),
        best=max(trace.operations, key=lambda operation: operation.saving_us or 0),
        longest_us=max(shown[0].time_us, trace.idle_us),
        traces=traces,
        duration=words.duration,
        environment=environment,
    )


def _table(headers: Sequence[str], rows: list[list[str]]) -> Table:
    return Table(list(headers), rows[:MOST_ROWS], len(rows[MOST_ROWS:]))


def _properties(runs: Sequence[Run]) -> list[tuple[str, list[Finding]]]:
    """Those that lack what is required come first, and then those with a property that fails."""
    found = findings_of(runs)
    several = len({problem for problem, _ in found}) > 1
    named = [(f"{impl} ({p})" if several else impl, own) for (p, impl), own in found.items()]
    return sorted(named, key=lambda row: min((not f.is_lacking, not f.is_caveat) for f in row[1]))


def _titles(rankings: Sequence[Ranking]) -> list[str]:
    """Those of one problem are told apart by how they were timed."""
    counts = Counter(ranking.title for ranking in rankings)
    return [
        f"{r.title} ({', '.join(filter(None, [run.device, run.timer, run.cache, run.baseline]))})"
        if counts[r.title] > 1
        else r.title
        for r in rankings
        for run in r.runs[:1]
    ]


def _grouped(runs: Sequence[Run], key: Callable[[Run], str]) -> dict[str, list[Run]]:
    """Under no name if there is just one group."""
    groups: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return groups if len(groups) > 1 else {"": list(runs)}


def _remarks(runs: Sequence[Run]) -> list[tuple[str, str, str]]:
    """The terminal's messages, each as its kind, whom it concerns, and its body."""
    remarks = []
    for problem, own in _grouped(runs, lambda run: run.problem).items():
        for text in (*terminal._remarks(own), *expectation_messages(own)):
            heading, _, body = text.partition("\n")
            kind, *whom = heading.split("  ") if body else ("", heading)
            remarks.append((kind, " · ".join(filter(None, [problem, *whom])), dedent(body)))
    return sorted(remarks, key=lambda remark: remark[0] not in ("missed", "warning"))


def _legend(runs: Sequence[Run]) -> list[str]:
    return [
        f"{device}: {line}" if device else line
        for device, own in _grouped(runs, lambda run: run.device).items()
        for text in terminal._legend(own)
        for line in text.split("\n")
    ]


def _bounded(value: object) -> object:
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    return words.printable(value[:_LONGEST_TEXT]) + "..." * (len(value) > _LONGEST_TEXT)


@cache
def _template(name: str) -> jinja2.Template:
    return jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_bounded,
        trim_blocks=True,
        lstrip_blocks=True,
    ).get_template(name)
