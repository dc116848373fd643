"""What a capture saved or listed, as lines."""

import re
import shlex

from kernellab._binaries.symbols import kernel_name
from kernellab._model.capture import Request, Tally
from kernellab._report.words import duration, printable, size

_NAMES_SHOWN = 8


def listing(tally: Tally) -> list[str]:
    """The longest in all first. A symbol is never cut, since its end may be all that differs."""
    total_ns = sum(tally.time_ns.values()) or 1
    rows = [("launches", "in all", "share", "each", "kernel")]
    for symbol, time_ns in sorted(tally.time_ns.items(), key=lambda item: -item[1]):
        count = tally.launches[symbol]
        times = (
            duration(time_ns / 1e3),
            f"{time_ns / total_ns:.0%}",
            duration(time_ns / count / 1e3),
        )
        rows.append((f"{count:,}", *times, printable(symbol)))
    widths = [max(len(row[column]) for row in rows) for column in range(4)]
    lines = ["  ".join([*map(str.rjust, row, widths), row[-1]]) for row in rows]
    return [*(lines if tally.time_ns else []), *map(printable, tally.refused)] or [
        "No kernel was launched, or none that matches."
    ]


def outcome(tally: Tally, request: Request) -> list[str]:
    lines = []
    for saved in tally.saved:
        proof = ", replays bit for bit" if saved.is_scrubbed else ""
        lines += [
            f"saved  {saved.folder}  {size(saved.nbytes)}{proof}",
            *(f"  {d}" for d in saved.doubts),
        ]
    lines += tally.refused
    if tally.in_graphs:
        lines.append(
            f"Launches into a CUDA graph, or beside its recording, cannot be captured: there were "
            f"{tally.in_graphs:,}. Run the program without graphs."
        )
    if tally.saved:
        lines.append(f"Next: kernellab replay {shlex.quote(tally.saved[0].folder)} --profile")
    elif not tally.refused:
        lines.append(_why_nothing(tally, request))
    return [printable(line) for line in lines]


def _why_nothing(tally: Tally, request: Request) -> str:
    pattern = re.compile(request.kernel, re.IGNORECASE)
    matching = sum(count for symbol, count in tally.launches.items() if pattern.search(symbol))
    if matching > tally.in_graphs:
        ran = matching - tally.in_graphs
        return f"Nothing was saved: {request.skip:,} launches were to be skipped, and {ran:,} ran."
    if matching:
        return "Nothing was saved."
    if not tally.launches:
        return "Nothing was saved: no kernel was launched, unless by a CUDA graph."
    names = list(dict.fromkeys(map(kernel_name, tally.launches)))
    more = ", ... (--list shows all)" if len(names) > _NAMES_SHOWN else ""
    return (
        f"Nothing was saved: no kernel's symbol holds '{request.kernel}'. "
        f"These ran: {', '.join(names[:_NAMES_SHOWN])}{more}."
    )
