"""A trace as a table."""

import textwrap
from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from kernellab._model.trace import Calls, Operation, StepTrace
from kernellab._report import words
from kernellab._report.tables import WIDTH, shortened, table_of

HEADERS = ("operation", "calls", "time", "share", "of limit", "could save")
_MOST_ROWS = 15
_NAME_WIDTH = 48
_SHOWN_CALLS = 2


def subject(trace: StepTrace) -> str:
    return f"{trace.step} on {trace.device}; {words.timer(trace.timer)}"


def heading(trace: StepTrace) -> str:
    return (
        f"A step takes {words.duration(trace.step_us)}. Its operations take "
        f"{words.duration(trace.busy_us)}, or {trace.busy_us / trace.step_us:.0%} of that."
    )


def idle(trace: StepTrace) -> str:
    return "Python, between operations" if trace.timer == "wall" else "idle: the host is the limit"


def title(operation: Operation) -> str:
    return operation.name + " backward" * operation.backward


def label(operation: Operation) -> str:
    """With its caller, if it has just one and there is room."""
    is_single = operation.kind != "function" and len(operation.callers) == 1
    name = f"{title(operation)} in {operation.callers[0]}" if is_single else title(operation)
    return name if len(name) <= _NAME_WIDTH else title(operation)


def figures(operation: Operation) -> list[str]:
    return [
        f"{operation.count:,}",
        words.duration(operation.time_us),
        f"{operation.share:.1%}",
        "" if operation.of_limit is None else f"{operation.of_limit:.0%}",
        words.duration(operation.saving_us) if operation.saving_us else "",
    ]


def operands(calls: Calls) -> str:
    return " ".join(operand.type_text for operand in calls.operands)


def remarks(trace: StepTrace) -> list[str]:
    advice = (
        "The host is the limit for most of the step. A faster kernel gains little until the "
        "step runs in a CUDA graph, or launches less."
    )
    return [*[advice] * (trace.timer != "wall" and trace.idle_us > trace.busy_us), *trace.notes]


def _rows(trace: StepTrace) -> Iterator[list[str]]:
    for operation in trace.operations[:_MOST_ROWS]:
        yield [shortened(label(operation), _NAME_WIDTH), *figures(operation)]
        for calls in () if operation.backward else operation.calls[:_SHOWN_CALLS]:
            count, time = f"{calls.count:,}", words.duration(calls.time_us)
            own = [count, time] if len(operation.calls) > 1 else ["", ""]
            shapes = " ".join(f"{each.dtype}{list(each.shape)}" for each in calls.operands)
            if shapes:
                yield [shortened(f"  {shapes.replace(', ', ',')}", _NAME_WIDTH), *own, "", "", ""]
    if rest := trace.operations[_MOST_ROWS:]:
        time_us, total = sum(each.time_us for each in rest), sum(each.count for each in rest)
        share = f"{time_us / trace.busy_us:.1%}"
        yield [f"{len(rest)} more", f"{total:,}", words.duration(time_us), share, "", ""]
    if trace.idle_us:
        yield [idle(trace), "", words.duration(trace.idle_us), "", "", ""]


def render(trace: StepTrace, project: str | None) -> RenderableType:
    lines = remarks(trace)
    if project:
        names = ", ".join(dict.fromkeys(each.problem for each in trace.operations if each.problem))
        lines.append(f"Wrote problems for {names}. Next: kernellab bench {project}")
    return Group(
        Text(words.printable(subject(trace)), style="bold"),
        Text(heading(trace)),
        table_of(HEADERS, list(_rows(trace))),
        *(Text("\n" + textwrap.fill(words.printable(line), WIDTH)) for line in lines),
    )
