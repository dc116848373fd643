"""MLIR's generic form, as mlir-opt prints it: one operation a line, and regions by indentation.

The user's text is parsed by mlir-opt alone. This reads only what that prints.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_HEAD = re.compile(r'\s*(?:(%[^=]*?) = )?"([\w.]+)"\(([^)]*)\)')
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|->|>=|.', re.DOTALL)


@dataclass(eq=False)
class Operation:
    """`head` is its first line; `tail` is its last, if it has regions."""

    name: str
    results: list[str]
    operands: list[str]
    head: str
    body: list["Operation | str"] = field(default_factory=list)
    tail: str = ""

    @property
    def children(self) -> list["Operation"]:
        return [item for item in self.body if isinstance(item, Operation)]

    @property
    def arguments(self) -> list[tuple[str, str]]:
        """Each of its first block's: the value, and the type followed by the location."""
        label = next(iter(self.body), None)
        if not isinstance(label, str) or "(" not in label:
            return []
        items = split(enclosed(label, label.index("(")))
        return [(item.partition(": ")[0], item.partition(": ")[2]) for item in items]

    def walk(self) -> Iterator["Operation"]:
        waiting = [self]
        while waiting:
            yield (operation := waiting.pop())
            waiting += reversed(operation.children)

    def attribute(self, name: str) -> str | None:
        """The text of a property's or an attribute's value; "" for one that has none."""
        return next((found[name] for found in self.dictionaries() if name in found), None)

    def dictionaries(self) -> tuple[dict[str, str], dict[str, str]]:
        """Its properties, and its other attributes."""
        found = _HEAD.match(self.head)
        rest = self.head[found.end() if found else 0 :].lstrip()
        properties = enclosed(rest, 1) if rest.startswith("<{") else ""
        rest = (
            self.tail.strip()[2:] if self.tail else rest[len(properties) + 4 * bool(properties) :]
        )
        others = enclosed(rest.lstrip(), 0) if rest.lstrip().startswith("{") else ""
        return entries(properties), entries(others)

    def lines(self) -> Iterator[str]:
        waiting: list[Operation | str] = [self]
        while waiting:
            if isinstance(item := waiting.pop(), str):
                yield item
            else:
                waiting += [*filter(None, [item.tail]), *reversed(item.body), item.head]


def parse(text: str) -> Operation:
    root = Operation("", [], [], "")
    open_ = [root]
    for line in text.split("\n"):
        stripped = line.strip()
        if found := _HEAD.match(line):
            results, operands = (re.findall(r"%[\w#:]+", found[i] or "") for i in (1, 3))
            operation = Operation(found[2], results, operands, line)
            open_[-1].body.append(operation)
            if stripped.endswith("({"):
                open_.append(operation)
        elif stripped.startswith("})") and len(open_) > 1:
            open_.pop().tail = line
        elif stripped:
            open_[-1].body.append(line)
    return root


def _depths(text: str) -> Iterator[tuple[int, str, int]]:
    """Each token, with its place and the depth of brackets after it."""
    depth = 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in ("(", "[", "{", "<")) - (token[0] in (")", "]", "}", ">"))
        yield token.start(), token[0], depth


def enclosed(text: str, start: int) -> str:
    """What lies between the bracket at `start` and its partner."""
    end = next((at for at, _, depth in _depths(text[start:]) if not depth), len(text))
    return text[start + 1 : start + end]


def split(text: str) -> list[str]:
    """At the commas that are in no brackets and no string."""
    cuts = [-1, *(at for at, token, depth in _depths(text) if token == "," and not depth)]
    items = (text[a + 1 : b].strip() for a, b in zip(cuts, [*cuts[1:], len(text)], strict=True))
    return [item for item in items if item]


def entries(text: str) -> dict[str, str]:
    return {item.partition(" = ")[0]: item.partition(" = ")[2] for item in split(text)}


def dictionary(items: dict[str, str]) -> str:
    return "{" + ", ".join(f"{k} = {v}" if v else k for k, v in items.items()) + "}"
