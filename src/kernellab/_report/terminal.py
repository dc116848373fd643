"""The table of a result, and the messages under it."""

import io
import itertools
import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from rich.console import Console, Group, RenderableType
from rich.text import Text

from kernellab._model.run import FAILURES, Run, config_text, unmet
from kernellab._report import words
from kernellab._report.expectations import expectation_messages
from kernellab._report.properties import findings_of
from kernellab._report.tables import UNLIMITED_WIDTH, FittedTable
from kernellab._report.tables import table_of as table_of

_MESSAGES_EACH = 2
_FIGURE = re.compile(r"\d[\d,.]*(?: [KMG]iB| [µm]s)?")
_SHOWN_PARTS = 4
_NEARLY_ALL = 0.95
_CACHES = {"cold": "cold cache", "warm": "warm cache", "sustained": "sustained load"}
_CACHES |= {
    "rotating": "rotating buffers in a graph",
    "rotating eager": "rotating buffers, eager",
    "rotating sustained": "rotating buffers in a graph, sustained load",
    "rotating eager sustained": "rotating buffers, eager, sustained load",
}


def _speedup(run: Run) -> str:
    if run.speedup and run.baseline == run.impl and not run.reading:
        return "baseline"
    return f"{words.ratio(run.speedup)} {run.reading}" if run.speedup else ""


_COLUMNS: dict[str, Callable[[Run], str]] = {
    "impl": lambda run: run.impl + (" *" if run.best else ""),
    "verdict": words.verdict,
    "suite says": lambda run: (run.suite_verdict != run.verdict and run.suite_verdict) or "",
    "time": lambda run: words.duration(run.time_us.value) if run.time_us else "",
    "±": lambda run: f"{run.time_us.relative_width:.1%}" if run.time_us else "",
    "wall": lambda run: words.duration(run.wall_us) if run.timer != "wall" else "",
    "rate": words.rate,
    "of limit": lambda run: f"{run.limit.share:.0%}" if run.limit else "",
    "energy": lambda run: f"{words.figure(run.joules * 1e3)} mJ" if run.joules else "",
    "speed-up": _speedup,
}


def as_text(renderable: RenderableType) -> str:
    file = io.StringIO()
    Console(file=file, width=UNLIMITED_WIDTH, color_system=None, force_jupyter=False).print(
        renderable
    )
    return "\n".join(line.rstrip() for line in file.getvalue().rstrip().splitlines())


def render(runs: Sequence[Run]) -> RenderableType:
    groups: dict[object, list[Run]] = defaultdict(list)
    for run in runs:
        groups[run.problem, run.device].append(run)
    parts: list[RenderableType] = []
    for group in groups.values():
        parts += [Text(words.printable(_heading(group)), style="bold"), _table(group)]
        for message in itertools.chain(
            _legend(group), _remarks(group), _properties(group), _failures(group)
        ):
            parts += [Text(), Text(words.printable(message))]
        parts.append(Text())
    return Group(*parts[:-1]) if parts else Text("Nothing was run.")


def not_run(runs: Sequence[Run], compile_only: bool) -> list[str]:
    """What gives status 3: a sentence for each thing that was named and did not run."""
    sentences, nowhere = [], set()
    for name, run in unmet([run for run in runs if not run.empty] or runs, compile_only):
        who = run.named and run.impl
        verb = "compiled" if compile_only else "ran"
        where = {
            "case": f"at {words.case_label(run, with_dtype=True) or 'its case'}",
            "device": f"for {run.device}",
        }.get(name) or f"with the {name} {getattr(run, name)}"
        if run.verdict in ("right", "unchecked"):
            sentences.append(f"{run.impl} was not judged in full.")
        elif (run.problem, who) in nowhere:
            continue
        elif not who:
            sentences.append(
                f"Nothing of {run.problem} {verb} {'here' if name == 'problem' else where}."
            )
        elif name == "problem":
            sentences.append(f"{who} {verb} at no case here.")
        else:
            sentences.append(f"{who} never {verb} {where}.")
        if name == "problem":
            nowhere.add((run.problem, who))
    return list(dict.fromkeys(sentences))


def _heading(runs: list[Run]) -> str:
    dtypes = {run.dtype or "" for run in runs}
    methods = dict.fromkeys(
        f"{words.timer(run.timer)}, {_CACHES.get(run.cache or '', run.cache)}"
        for run in runs
        if run.timer
    )
    typed = f" {dtypes.pop()}".rstrip() if len(dtypes) == 1 else ""
    return f"{runs[0].problem}{typed} on {runs[0].device}" + "".join(f"; {m}" for m in methods)


def _lost_tuning(run: Run) -> bool:
    return bool(run.config) and run.verdict == "right" and not (run.time_us or run.interpreted)


def _table(runs: list[Run]) -> FittedTable:
    with_dtype = len({run.dtype for run in runs}) > 1
    tuned = {(words.case_label(run), run.dtype) for run in runs if run.best and run.config}
    rows, previous = [], None
    for run in runs:
        if _lost_tuning(run) and (words.case_label(run), run.dtype) in tuned:
            continue
        label = words.case_label(run, with_dtype=with_dtype)
        cells = [column(run) for column in _COLUMNS.values()]
        rows.append(["" if label == previous else label, *cells, config_text(run.config)])
        previous = label
    return table_of(["case", *_COLUMNS, "config"], rows)


def tried(runs: Sequence[Run]) -> list[str]:
    """How much of a tuning's space was tried, if this is a tuning."""
    cases: dict[str, list[int]] = defaultdict(list)
    for run in runs:
        if run.offered and run.config:
            cases[words.case_label(run, with_dtype=True)].append(run.offered)
    if not cases:
        return []
    counts, offered = ([read(own) for own in cases.values()] for read in (len, max))
    said = f"Tried {words.span(counts)} of {words.span(offered)} configurations"
    said += " at each case." if len(cases) > 1 else "."
    return [said if counts == offered else f"{said} A larger --trials may find a faster one."]


def _legend(runs: list[Run]) -> Iterator[str]:
    lines = []
    if any(run.best for run in runs):
        lines.append("* The fastest beside the baseline, measured again after it was picked.")
    lines += tried(runs)
    if any(run.interpreted for run in runs):
        lines.append("Interpreted: checked in Triton's interpreter, whose time is no kernel's.")
    limits = {(r.limit.bound, r.limit.matrix_dtype or r.dtype): r.limit for r in runs if r.limit}
    for (bound, dtype), limit in limits.items():
        lines.append(
            f"Limit: compute, where the vendor's {dtype} matmul reaches "
            f"{limit.matrix_tflops:,.0f} TFLOP/s."
            if bound == "compute"
            else f"Limit: memory, where a copy reaches {limit.bandwidth_gbs:,.0f} GB/s."
        )
    if conditions := [run.conditions for run in runs if run.conditions]:
        low, high = min(c.clock_mhz[0] for c in conditions), max(c.clock_mhz[1] for c in conditions)
        causes = sorted({cause for c in conditions for cause in c.throttled_by})
        lines.append(
            f"Clock: {low:,}{f' to {high:,}' if high > low else ''} of "
            f"{conditions[0].max_clock_mhz:,} MHz"
            + (f", throttled by {' and '.join(causes)}." if causes else ".")
        )
    if lines:
        yield "\n".join(dict.fromkeys(lines))


def _remarks(runs: list[Run]) -> Iterator[str]:
    """Warnings and notes, each said once however many runs it concerns."""
    said: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in runs:
        notes = [] if _lost_tuning(run) else [*run.notes, *_breakdown(run)]
        for remark in [*(("warning", w) for w in run.warnings), *(("note", n) for n in notes)]:
            said[remark].append(run)
        if run.verdict in ("unsupported", "unchecked"):
            said[run.verdict, run.reason or ""].append(run)
    for kind, text, concerned in sorted(_merged(said), key=lambda remark: remark[0] != "warning"):
        yield f"{kind}  {_whom(concerned)}\n{textwrap.indent(text, '  ')}"


def _merged(said: dict[tuple[str, str], list[Run]]) -> Iterator[tuple[str, str, list[Run]]]:
    """Of many notes that differ only in their figures, the first stands for all.

    Those of a tuning stay apart, since each has a line to paste.
    """
    alike: dict[tuple[str, str], list[str]] = defaultdict(list)
    for (kind, text), runs in said.items():
        may_merge = kind == "note" and not any(run.config for run in runs)
        alike[kind, _FIGURE.sub("0", text) if may_merge else text].append(text)
    for (kind, _), texts in alike.items():
        if len(texts) <= _MESSAGES_EACH:
            yield from ((kind, text, said[kind, text]) for text in texts)
        else:
            runs = [run for text in texts for run in said[kind, text]]
            whose = f"These figures are of {runs[0].impl} at {words.case_label(runs[0])}"
            yield kind, f"{texts[0]}\n{whose}; --json has each run's.", runs


def _breakdown(run: Run) -> Iterator[str]:
    several = sum(part.launches for part in run.parts) > 1
    if (
        several
        and run.time_us
        and run.parts[0].time_us / run.parts[0].launches < _NEARLY_ALL * run.time_us.value
    ):
        listed = ", ".join(
            f"{words.kernel_name(part.name)}{f' ×{part.launches:g}' if part.launches != 1 else ''} "
            f"{words.duration(part.time_us)}"
            for part in run.parts[:_SHOWN_PARTS]
        )
        more = (
            f", and {len(run.parts) - _SHOWN_PARTS} more" if len(run.parts) > _SHOWN_PARTS else ""
        )
        peak = f" Peak memory: {words.size(run.peak_bytes)}." if run.peak_bytes else ""
        yield f"Its launches: {listed}{more}.{peak}"


def _whom(runs: Iterable[Run]) -> str:
    impls = dict.fromkeys(run.impl for run in runs)
    cases = dict.fromkeys(words.case_label(run) for run in runs)
    return f"{', '.join(impls)}  {next(iter(cases)) if len(cases) == 1 else f'{len(cases)} cases'}"


def _properties(runs: list[Run]) -> Iterator[str]:
    """Each property that fails, with its reason's first line. Then those that were required."""
    findings = [finding for own in findings_of(runs).values() for finding in own]
    caveats: dict[str, list[str]] = defaultdict(list)
    for finding in findings:
        if finding.is_caveat and finding.reason:
            reason = finding.reason.splitlines()[0]
            caveats[_whom([finding.run])].append(f"  {finding.name}: {reason}")
    for place, (whom, lines) in enumerate(caveats.items(), 1):
        advice = ["  With --require NAME, a property that fails gives status 1."] * (
            place == len(caveats)
        )
        yield "\n".join([f"right, but  {whom}", *lines, *advice])
    for finding in findings:
        if finding.is_lacking:
            heading = f"required  {_whom([finding.run])}  {finding.name}: {finding.holding}"
            yield f"{heading}\n{textwrap.indent(finding.reason, '  ')}"


def _failures(runs: list[Run]) -> Iterator[str]:
    yield from expectation_messages(runs)
    failed: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        if run.verdict in FAILURES:
            failed[run.impl].append(run)
    for impl, own in failed.items():
        for run in own[:_MESSAGES_EACH]:
            config = f"  {config_text(run.config)}" if run.config else ""
            body = "\n".join([run.reason or "", *([f"Again: {run.again}"] if run.again else [])])
            yield f"{run.verdict}  {_whom([run])}{config}\n{textwrap.indent(body, '  ')}"
        if len(own) > _MESSAGES_EACH:
            yield f"{impl} fails {len(own) - _MESSAGES_EACH} more; --json keeps every reason."
