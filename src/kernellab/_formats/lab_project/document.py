"""A YAML file as plain data that knows the line of each of its parts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import yaml

from kernellab._files.reading import read_text
from kernellab._files.tracebacks import place_in, short_path
from kernellab._model.errors import UsageError

MAX_FILE_BYTES = 1 << 20
MAX_DEPTH = 20
MAX_VALUES = 20_000

_REMEDIES = {"\\t": "Indent with spaces.", "'`'": "Remove Markdown's backticks."}

T = TypeVar("T")


@dataclass(frozen=True)
class Node:
    """`value` is a dict or a list of Nodes, or a scalar. `path` reads like hardware.target_sm."""

    value: Any
    file: Path
    line: int
    path: str

    def fail(self, why: str) -> NoReturn:
        place = place_in(str(self.file), self.line)
        why = f"{place}: {self.path + ': ' if self.path else ''}{why}"
        raise UsageError(why, cause="bad-file", place=place)

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        return [n.plain() for n in self.value] if isinstance(self.value, list) else self.value

    def entries(self) -> dict[str, "Node"]:
        if not isinstance(self.value, dict | None):
            self.fail("expected lines of the form `key: value` here.")
        return self.value or {}

    def items(self) -> Sequence["Node"]:
        """A list, or one value, or a text whose items are parted by commas."""
        if isinstance(self.value, list):
            return [node for node in self.value if node.value is not None]
        if isinstance(self.value, dict):
            self.fail("expected a list here, such as [a, b].")
        words = [word.strip() for word in str(self.value).split(",")]
        return [Node(word, self.file, self.line, self.path) for word in words if word]

    def text(self) -> str:
        if isinstance(self.value, dict | list):
            self.fail("expected one word or number here.")
        return str(self.value).strip()

    def switch(self) -> bool:
        word = self.text().lower()
        if word not in ("true", "yes", "on", "1", "false", "no", "off", "0", "none"):
            self.fail(f"write true or false, not '{self.value}'.")
        return word in ("true", "yes", "on", "1")

    def read(self, reader: Callable[[str], T]) -> T:
        """Gives the reader's complaint this place."""
        text = self.text()
        try:
            return reader(text)
        except UsageError as error:
            self.fail(str(error))


def read_document(path: Path) -> Node:
    shown = short_path(str(path))
    # What is pasted from a web page may be indented with spaces that do not break.
    text = read_text(path, MAX_FILE_BYTES, "replace").replace("\N{NO-BREAK SPACE}", " ")
    try:
        loader = _Loader("\n".join(map(str.rstrip, text.rstrip("\x1a").splitlines())), shown)
        root = loader.get_single_node()
        return _Reader(loader, path).node(root, 1, "", 0) if root else Node(None, path, 1, "")
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        remedies = (remedy for sign, remedy in _REMEDIES.items() if sign in str(error.problem))
        remedy = next(remedies, "Correct the YAML there.")
        place = place_in(str(path), line)
        why = f"{place}: {error.problem}. {remedy}"
        raise UsageError(why, cause="syntax", place=place) from None
    except yaml.YAMLError:
        raise UsageError(f"{shown} is no text. Save it as UTF-8.") from None
    except RecursionError:
        raise UsageError(f"{shown} nests deeper than {MAX_DEPTH} levels. Flatten it.") from None


class _Loader(yaml.SafeLoader):
    """Stops at the limit of values: parsing a whole MiB of them takes many seconds."""

    def __init__(self, text: str, shown: str) -> None:
        super().__init__(text)
        self._shown, self._count = shown, 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        self._count += 1
        if self._count > MAX_VALUES:
            raise UsageError(f"{self._shown} has more than {MAX_VALUES:,} values. Shorten it.")
        return super().compose_node(parent, index)


class _Reader:
    def __init__(self, loader: Any, file: Path) -> None:
        self._loader, self._file, self._count = loader, file, 0

    def node(self, given: yaml.Node, line: int, path: str, depth: int) -> Node:
        here = Node(None, self._file, line, path)
        self._count += 1
        if depth > MAX_DEPTH:
            raise RecursionError
        if self._count > MAX_VALUES:  # Aliases can make a short file very large.
            here.fail(f"the file has more than {MAX_VALUES:,} values. Shorten it.")
        value: Any
        if not given.tag.startswith("tag:yaml.org,2002:") or "python" in given.tag:
            here.fail(f"the tag {given.tag} is not allowed. Write plain values.")
        if isinstance(given, yaml.MappingNode):
            value = self._mapping(given, path, depth)
        elif isinstance(given, yaml.SequenceNode):
            value = [self.node(v, v.start_mark.line + 1, path, depth + 1) for v in given.value]
        else:
            try:
                value = self._loader.construct_object(given)
            except (ValueError, KeyError, AttributeError):  # Such as the date 2025-13-45.
                value = given.value
        return Node(None if value == "" else value, self._file, line, path)

    def _mapping(self, given: yaml.MappingNode, path: str, depth: int) -> dict[str, Node]:
        merged: dict[str, Node] = {}
        own: dict[str, Node] = {}
        for key, item in given.value:
            line = key.start_mark.line + 1
            name = self.node(key, line, path, depth + 1).text() if key.value != "<<" else "<<"
            node = self.node(item, line, f"{path}.{name}".lstrip("."), depth + 1)
            if name == "<<":
                for source in node.value if isinstance(node.value, list) else [node]:
                    merged = source.entries() | merged
            elif own.setdefault(name, node) is not node:
                node.fail(f"it is also set on line {own[name].line}. Keep one.")
        return merged | own
