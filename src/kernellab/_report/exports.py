"""What `tune --export` prints: the rule's pick and its loss at each case, then the outcome."""

from rich.console import Group, RenderableType
from rich.text import Text

from kernellab._model.cases import case_text
from kernellab._model.export import Choice, Export, outcome_of
from kernellab._report import words
from kernellab._report.standings import counted
from kernellab._report.tables import table_of

HEADERS = ("case", "config", "loss", "time / fastest other", "outcome")


def render(export: Export) -> RenderableType:
    said = [*(f"warning  {warning}" for warning in export.warnings), conclusion(export)]
    lines = [Text(words.printable(line)) for line in said]
    if not export.choices:
        return Group(*lines)
    return Group(
        Text(words.printable(f"Exported to {export.path}"), style="bold"),
        table_of(HEADERS, rows(export)),
        Text(),
        *(Text(words.printable(line)) for line in configurations(export)),
        Text(),
        *lines,
    )


def configurations(export: Export) -> list[str]:
    return [
        f"{place}: {', '.join(f'{name}={text}' for name, text in source.items())}"
        for place, source in enumerate(export.sources)
    ]


def rows(export: Export) -> list[list[str]]:
    with_dtype = len({choice.dtype for choice in export.choices}) > 1

    def row(choice: Choice) -> list[str]:
        label = [case_text(choice.case), choice.dtype if with_dtype else None]
        label += [choice.layout] if choice.layout != "contiguous" else []
        cells = [" ".join(filter(None, label)), str(choice.config)]
        ratio = words.ratio(choice.ratio) if choice.ratio else "no other runs"
        outcome = outcome_of([choice], export.within)
        return [*cells, f"{choice.loss:.1%}", ratio, "" if outcome == "holds" else outcome]

    return [row(choice) for choice in export.choices]


def losses(export: Export) -> str:
    return (
        f"With {counted(len(export.configs), 'configuration')}, the rule loses "
        f"{export.mean_loss or 0:.1%} on average and {export.worst_loss or 0:.1%} at worst to the "
        f"best at {counted(len(export.choices), 'case')}."
    )


def against_the_share(export: Export) -> str:
    share = f"{export.within * 100:g}%"
    beyond = sum(outcome_of([c], export.within) == export.outcome for c in export.choices)
    where = f"{share} at {counted(beyond, 'case')}"
    if export.outcome == "missed":
        return f"MISSED: it loses more than {where}."
    if export.outcome == "unclear":
        return f"UNCLEAR: the intervals allow a loss of more than {where}."
    return f"That is within {share} at every case."


def conclusion(export: Export) -> str:
    if export.outcome == "not-written":
        return f"{export.path} was NOT written. {export.reason}"
    has_room = len(export.configs) < export.max_configs
    remedy = {
        "missed": f" Raise --within{', or --budget' if has_room else ' or --max-configs'}.",
        "unclear": " Narrow them with --budget and --precision.",
    }
    return f"{losses(export)}\n{against_the_share(export)}{remedy.get(export.outcome, '')}"
