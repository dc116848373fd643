"""What the page and the Markdown both say: the answer, what is wrong, and the table."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kernellab._model.run import FAILURES, Reading, Run, config_text, lacking
from kernellab._report import swaps, tables, terminal, words
from kernellab._report.standings import Ranking, counted, rankings_of

_MOST_ALERTS = 6
_LAST_COLUMNS = ("wall", "rate", "of limit", "energy")  # A narrow screen cuts these off first.
_FAILS = {"wrong": "is wrong", "crashed": "crashes", "timed-out": "times out"}
_AGAINST: dict[Reading, str] = {
    "faster": "faster",
    "same": "as fast",
    "slower": "slower",
    "unclear": "too close to call",
}


@dataclass(frozen=True)
class Table:
    headers: list[str]
    rows: list[list[str]]
    left_out: int

    @staticmethod
    def is_figure(header: str) -> bool:
        return header in tables.RIGHT_ALIGNED


class Alert(NamedTuple):
    """One that `is_mild` leaves the status alone. `section` is the page's part that says why."""

    text: str
    section: str = ""
    is_mild: bool = False


@dataclass(frozen=True)
class Summary:
    """`alerts` are what a reader must not miss, the failures first."""

    subject: str
    answer: str
    grounds: str
    alerts: list[Alert]
    rankings: list[Ranking]


def summarize(runs: Sequence[Run], interrupted: bool, compile_only: bool) -> Summary:
    rankings, alerts = rankings_of(runs), _alerts(runs, compile_only)
    if len(alerts) > _MOST_ALERTS:
        rest = alerts[_MOST_ALERTS - 1 :]
        is_mild = all(alert.is_mild for alert in rest)
        alerts[_MOST_ALERTS - 1 :] = [Alert(f"And {len(rest):,} more.", is_mild=is_mild)]
    if interrupted:
        alerts.append(Alert("Interrupted: these are the runs that were finished."))
    if swaps.is_swap(runs) and (said := swaps.answer(runs)):
        return Summary(*said, alerts, rankings)
    verdicts = Counter(run.verdict for run in runs)
    tally = f"{counted(len(runs), 'run')}: " + ", ".join(f"{n:,} {v}" for v, n in verdicts.items())
    if len(rankings) == 1:
        answer, grounds = rankings[0].answer, rankings[0].grounds or f"{tally}."
    elif rankings:
        answer, grounds = _of_several(rankings), f"{tally}."
    else:
        answer, grounds = _of_verdicts(runs), f"{tally}. Nothing was timed." if runs else ""
    return Summary(_subject(runs), answer, grounds, alerts, rankings)


def _subject(runs: Sequence[Run]) -> str:
    problems = list(dict.fromkeys(run.problem for run in runs))
    if len(problems) == 1 and len({run.device for run in runs}) == 1:
        return terminal._heading(list(runs))
    devices = _some(list(dict.fromkeys(run.device for run in runs)), "device")
    return f"{_some(problems, 'problem')} on {devices}" if runs else "kernellab"


def _some(names: list[str], noun: str) -> str:
    return ", ".join(names) if len(names) <= 3 else counted(len(names), noun)


def _of_several(rankings: list[Ranking]) -> str:
    counts = Counter(ranking.leader.reading for ranking in rankings if ranking.leader)
    if not counts:
        return "Nothing that is right throughout was timed against a baseline"
    said = ", ".join(f"{word} in {counts[r]:,}" for r, word in _AGAINST.items() if counts[r])
    return f"Of {len(rankings):,} comparisons with a baseline, the best kernel is {said}"


def _of_verdicts(runs: Sequence[Run]) -> str:
    tried = {(run.problem, run.impl) for run in runs if run.verdict != "unsupported"}
    failed = {(run.problem, run.impl) for run in runs if run.verdict in FAILURES}
    right = {(run.problem, run.impl) for run in runs if run.verdict == "right"}
    if failed and len(tried) > 1:
        return f"{len(failed):,} of {len(tried):,} implementations fail{'s' * (len(failed) == 1)}"
    if not tried:
        return "Nothing ran, so nothing is proved"
    proved = failed or right or tried
    who = next(iter(proved))[1] if len(proved) == 1 else f"{len(proved):,} implementations"
    if failed:
        return f"{who} fails"
    if right:
        verb = "is" if len(right) == 1 else "are"
        if names := ", ".join(dict.fromkeys(name for name, _ in lacking(runs))):
            return f"{who} {verb} right, but what is required does not hold: {names}"
        return f"{who} {verb} right at every case that ran"
    if any(run.verdict == "unchecked" for run in runs):
        return f"{who} ran, with nothing to compare with"
    return f"{who} compiled, and never ran"


def _alerts(runs: Sequence[Run], compile_only: bool) -> list[Alert]:
    states: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in runs:
        states[run.problem, run.impl].append(run)
    several = len({problem for problem, _ in states}) > 1
    failures, others = [], []
    for (problem, impl), own in states.items():
        who, of_all = f"{impl} ({problem})" if several else impl, f"of {counted(len(own), 'run')}"
        if failed := Counter(run.verdict for run in own if run.verdict in FAILURES):
            how = " and ".join(f"{_FAILS[verdict]} in {n:,}" for verdict, n in failed.items())
            failures.append(Alert(f"{who} {how} {of_all}.", "wrong"))
        if lacks := dict.fromkeys(name for name, _ in lacking(own)):
            said = f"{who} lacks what is required: {', '.join(lacks)}."
            failures.append(Alert(said, "properties"))
        if missed := sum(map(_misses, own)):
            failures.append(
                Alert(f"{who} misses an expectation in {missed:,} {of_all}.", "remarks")
            )
        if any(run.in_range_only for run in own):
            others.append(Alert(f"{who} fails outside its suite's own inputs.", is_mild=True))
        if names := dict.fromkeys(n for run in own for n in words.failing(run) if n not in lacks):
            said = f"{who} is right, but: {', '.join(names)}."
            others.append(Alert(said, "properties", is_mild=True))
    return [*failures, *map(Alert, terminal.not_run(runs, compile_only)), *others]


def _misses(run: Run) -> bool:
    return any(outcome.state == "missed" for outcome in run.expectations)


def table_of(runs: Sequence[Run], most: int) -> Table:
    """The terminal's columns. Of too many runs, those that failed are kept before the others."""
    order = sorted(
        range(len(runs)),
        key=lambda at: (
            not (runs[at].verdict in FAILURES or _misses(runs[at])),
            terminal._lost_tuning(runs[at]),
        ),
    )
    problems, devices, dtypes = (
        len({getattr(run, name) for run in runs}) > 1 for name in ("problem", "device", "dtype")
    )
    columns = dict(sorted(terminal._COLUMNS.items(), key=lambda item: item[0] in _LAST_COLUMNS))
    headers = ["problem", "device", "case", "calls", *columns, "config"]
    rows = [
        [
            *(run.problem * problems, run.device * devices),
            words.case_label(run, with_dtype=dtypes),
            f"{run.count:,}" if run.count else "",
            *(column(run) for column in columns.values()),
            config_text(run.config),
        ]
        for run in (runs[at] for at in sorted(order[:most]))
    ]
    used = [at for at in range(len(headers)) if any(row[at] for row in rows)]
    cells = [[row[at] for at in used] for row in rows]
    return Table([headers[at] for at in used], cells, len(runs) - len(rows))
