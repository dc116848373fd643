"""An export as a Python file that imports nothing.

Users' text enters it only as a literal, as a checked identifier, or escaped in a comment.
"""

import keyword
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence

from kernellab._files.outputs import MARK
from kernellab._model.dtypes import DTYPES, ENCODINGS
from kernellab._model.export import Branch, Condition, Export, Rule, branches
from kernellab._model.formula import tuple_in
from kernellab._model.literals import literal
from kernellab._model.run import Run
from kernellab._report import exports, terminal

_WIDTH = 100
_TAKEN = ("CONFIGS", "dict", "float", "str", "__debug__")
_VERSIONS = ("kernellab", "torch", "triton", "cuda")
_MOST_LISTED = 200


def as_source(export: Export, runs: Sequence[Run], environment: Mapping[str, str | None]) -> str:
    names = _identifiers([*(n for c in export.choices for n in c.case), "dtype", "layout"])
    read = {name for branch in branches(export.rule) for name in branch.condition.names}
    if "layout" not in read and not any("layout" in choice.case for choice in export.choices):
        del names["layout"]
    defaults = {name: "" if name in read else "=None" for name in names}
    defaults["layout"] = '="contiguous"'
    parameters = ", ".join(f"{word}{defaults[name]}" for name, word in names.items())
    lines = [
        # Python would take an encoding from the first two lines, so those hold no user's text.
        f"# {MARK} tune --export. Exporting again replaces this file, unless it is edited.",
        "#",
        *(f"# {_escaped(line)}".rstrip() for line in _header(export, runs, environment)),
        "",
        "CONFIGS = [",
        *(line for source in export.sources for line in _entry(source)),
        "]",
        "",
        "",
        f"def config(*, {parameters}):",
        '    """The configuration for a case. Any size gets one, also if it was not measured."""',
        *_statements(export.rule, names, "    "),
        "",
        "",
    ]
    return "\n".join(lines) + "\n"


def _header(
    export: Export, runs: Sequence[Run], environment: Mapping[str, str | None]
) -> Iterator[str]:
    winners = [run for run in runs if run.best]
    versions = ", ".join(f"{n} {environment[n]}" for n in _VERSIONS if environment.get(n))
    for text in (
        f"For {winners[0].impl}{', backward' * winners[0].backward}: {terminal._heading(winners)}.",
        f"Measured with {versions}.",
        *terminal.tried(runs),
        f"{exports.losses(export)} {exports.against_the_share(export)}",
        *(f"Warning: {warning}" for warning in export.warnings),
    ):
        yield from textwrap.wrap(_escaped(text), _WIDTH - 2, break_long_words=False)
    yield ""
    rows = [[*exports.HEADERS[:-1], ""], *exports.rows(export)[:_MOST_LISTED]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield from ("  ".join(map(str.ljust, row, widths)) for row in rows)
    if (more := len(export.choices) - _MOST_LISTED) > 0:
        yield f"And {more:,} more."


def _escaped(text: str) -> str:
    return "".join(sign if sign.isprintable() else ascii(sign)[1:-1] for sign in text)


def _identifiers(names: list[str]) -> dict[str, str]:
    """A variable named `in` becomes `in_`."""
    found: dict[str, str] = {}
    for name in dict.fromkeys(names):
        word = re.sub(r"\W|^(?=\d)|^$", "_", name, flags=re.ASCII)
        while keyword.iskeyword(word) or word in (*_TAKEN, *found.values()):
            word += "_"
        found[name] = word
    return found


def _entry(source: Mapping[str, str]) -> list[str]:
    items = [f"{literal(name)}: {text}" for name, text in source.items()]
    if len(line := f"    {{{', '.join(items)}}},") <= _WIDTH:
        return [line]
    return ["    {", *(f"        {item}," for item in items), "    },"]


def _statements(rule: Rule, names: Mapping[str, str], indent: str) -> Iterator[str]:
    while isinstance(rule, Branch):
        yield f"{indent}if {_test(rule.condition, names)}:"
        yield from _statements(rule.then, names, indent + "    ")
        rule = rule.otherwise
    yield f"{indent}return dict(CONFIGS[{rule}])"


def _test(condition: Condition, names: Mapping[str, str]) -> str:
    subject, value = " * ".join(names[name] for name in condition.names), condition.value
    if condition.test == "at-most":
        is_long = isinstance(value, int) and value >= 100_000
        return f"{subject} <= {f'{value:_}' if is_long else literal(value)}"
    if condition.test == "multiple-of":
        return f"{subject} % {literal(value)} == 0"
    known = DTYPES.get(str(value)) or ENCODINGS.get(str(value))
    if condition.names == ("dtype",) and known:
        return f"str({subject}) in {literal((value, f'torch.{known.torch_name}'))}"
    if isinstance(value, bool):
        return subject if value else f"not {subject}"
    # A case holds tuples and infinities as text, and the caller has the values themselves.
    meant = float(value) if value in ("inf", "-inf") else tuple_in(value)
    if meant is not None:
        return f"{subject} in {literal((meant, value))}"
    return f"{subject} == {literal(value)}"
