"""What a file's text says of other files: its imports, its headers and the names in its strings."""

import ast
import functools
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from kernellab._files.reading import decode

C_FAMILY = (".c", ".cc", ".cpp", ".cxx", ".cu", ".h", ".hh", ".hpp", ".cuh", ".inc", ".inl", ".cl")
CODE = (".py", ".mlir", ".spv", *C_FAMILY)
DESCRIPTIONS = (".json", ".jsonl", ".yaml", ".yml", ".toml")

_MOST_BYTES = 16 << 20
_LONGEST_WORD = 255
_INCLUDE = re.compile(r'#[ \t]*(?:include|define[ \t]+\w+)[ \t]*["<]([^">\n]+)')
_WORD = re.compile(r"""["']([^"'\n]{1,255})["']|([\w./+-]{1,255})""")
_COMMENT = re.compile(r"(^|\s)#.*", re.MULTILINE)
_IS_MAIN = "__name__ == '__main__'"
_IMPORTERS = ("import_module", "__import__")

Stamp = tuple[int, ...] | None


@dataclass(frozen=True)
class Dependencies:
    """
    Attributes:
        modules: Dotted names, with leading dots where they are relative.
        words: Texts that may name a file or a folder. `*` stands for a part that is computed.
    """

    modules: frozenset[str] = frozenset()
    words: frozenset[str] = frozenset()


def stamp(path: Path) -> Stamp:
    """Changes whenever the file does."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def dependencies_of(path: Path) -> Dependencies:
    """A file that cannot be read or parsed mentions nothing. Loading it will say what is wrong."""
    return _read(path, stamp(path))


def words_in(texts: Iterable[str]) -> frozenset[str]:
    """Of a text of several lines, which may be inline CUDA, only the headers count."""
    words: set[str] = set()
    for text in texts:
        is_short = len(text) <= _LONGEST_WORD and text.isprintable()
        words.update([text.partition(":")[0].removeprefix("-I")] if is_short else ())
        words.update(_INCLUDE.findall(text))
    return frozenset(words - {""})


@functools.lru_cache(maxsize=1 << 14)
def _read(path: Path, version: Stamp) -> Dependencies:
    suffix = path.suffix.lower()
    if suffix not in (".py", *C_FAMILY, *DESCRIPTIONS) or not version or version[0] > _MOST_BYTES:
        return Dependencies()
    try:
        content = path.read_bytes()
        if suffix == ".py":
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return _of_python(ast.parse(content))
        text = decode(content, path, "replace")
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return Dependencies()
    if suffix in C_FAMILY:
        return Dependencies(words=frozenset(_INCLUDE.findall(text)))
    text = _COMMENT.sub("", text)
    return Dependencies(words=words_in(w for pair in _WORD.findall(text) for w in pair if "." in w))


def _of_python(tree: ast.Module) -> Dependencies:
    modules: set[str] = set()
    texts: set[str] = set()
    patterns: set[str] = set()
    for node in _run_on_import(tree):
        if isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            home = "." * node.level + (f"{node.module}." if node.module else "")
            modules.update(home + alias.name for alias in node.names)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            texts.add(node.value)
        elif isinstance(node, ast.JoinedStr):
            texts.add(_pattern(node).removeprefix("*/"))
        elif isinstance(node, ast.Call) and node.args and _name_of(node.func) in _IMPORTERS:
            patterns.add(_pattern(node.args[0]))
    # The computed part of a module's name may be any word that the file has.
    words = [text for text in texts if re.fullmatch(r"[\w.]+", text)]
    for pattern in patterns:
        names = {pattern.replace("*", word) for word in words} if "*" in pattern else {pattern}
        modules |= names
        if pattern.startswith("*."):  # Such as f"{__name__}.{backend}".
            modules |= {pattern[1:].replace("*", word) for word in words}
    return Dependencies(frozenset(modules), words_in(texts))


def _pattern(text: ast.expr) -> str:
    if isinstance(text, ast.Constant):
        return str(text.value)
    parts = text.values if isinstance(text, ast.JoinedStr) else []
    parts = [text.left, text.right] if isinstance(text, ast.BinOp) else parts
    return re.sub(r"\*+", "*", "".join(map(_pattern, parts))) or "*"


def _name_of(function: ast.expr) -> str | None:
    return getattr(function, "attr", None) or getattr(function, "id", None)


def _run_on_import(tree: ast.Module) -> Iterator[ast.AST]:
    for statement in tree.body:
        parts = [statement]
        if isinstance(statement, ast.If) and ast.unparse(statement.test) == _IS_MAIN:
            parts = statement.orelse
        for part in parts:
            yield from ast.walk(part)
