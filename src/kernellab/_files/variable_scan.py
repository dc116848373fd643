"""The environment variables that the user's files read, going by their text."""

import ast
import linecache
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from kernellab._files.tracebacks import short_path

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_READER = re.compile(r"(.*\.)?(environ(\.get|\.setdefault)?|\w*env\w*)", re.IGNORECASE)
_WRITER = re.compile(r".*(set|put|del)_?env\w*", re.IGNORECASE)


def read_once_in(files: Iterable[Path]) -> dict[str, str]:
    """The variables whose values these files keep, each with the place that reads it.

    That is at a file's top, which a script has run before it calls the lab, or in a function that
    remembers what it found.
    """
    found: dict[str, str] = {}
    for file in sorted(file for file in files if file.suffix == ".py"):
        found |= {name: f"{short_path(str(file))}:{at}" for name, at in _kept(_text_of(file))}
    return found


def read_in(files: Iterable[Path]) -> set[str]:
    """The variables that these files read anywhere."""
    trees = (_parsed(_text_of(file)) for file in files if file.suffix == ".py")
    return {name for tree in trees for node in ast.walk(tree) if (name := _variable_of(node))}


def read_once_in_cells() -> list[str]:
    """The same for the cells that a notebook has run."""
    cells = [
        "".join(entry[2])
        for file, entry in list(linecache.cache.items())
        if len(entry) == 4 and entry[1] is None and not os.path.isfile(file)
    ]
    return sorted({name for cell in cells for name, _ in _kept(cell.encode(errors="replace"))})


def _text_of(file: Path) -> bytes:
    with suppress(OSError):
        return file.read_bytes()
    return b""


def _parsed(text: bytes) -> ast.Module:
    """Empty if it cannot read a variable."""
    with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(text if b"env" in text.lower() else b"")
    return ast.parse(b"")


def _kept(text: bytes) -> Iterator[tuple[str, int]]:
    tree = _parsed(text)
    values = (node.value for node in _own_nodes(tree) if isinstance(node, ast.Assign))
    calls = (node for value in values for node in (value, *_own_nodes(value)))
    settings = {ast.unparse(c.func) for c in calls if isinstance(c, ast.Call) and not c.args}
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    for body in (tree, *(f for f in functions if f.name in settings or _remembers(f))):
        yield from _reads(list(_own_nodes(body)))


def _own_nodes(parent: ast.AST) -> Iterator[ast.AST]:
    """What runs when it does. Of a function within it, that is the defaults and the decorators."""
    for node in ast.iter_child_nodes(parent):
        decorators = getattr(node, "decorator_list", ())
        parts = [node.args, *decorators] if isinstance(node, _FUNCTIONS) else [node]
        for part in parts:
            yield part
            yield from _own_nodes(part)


def _remembers(function: ast.FunctionDef) -> bool:
    """In a cache, in a global variable, or in the function that it returns."""
    inner = {node.name for node in function.body if isinstance(node, ast.FunctionDef)}
    returned = [node.value for node in _own_nodes(function) if isinstance(node, ast.Return)]
    return (
        any("cache" in ast.unparse(decorator) for decorator in function.decorator_list)
        or any(isinstance(node, ast.Global | ast.Nonlocal) for node in _own_nodes(function))
        or any(isinstance(r, ast.Lambda) or getattr(r, "id", None) in inner for r in returned)
    )


def _reads(nodes: list[ast.AST]) -> Iterator[tuple[str, int]]:
    """Not those whose value is dropped, or goes back into the same variable."""
    dropped: set[ast.AST] = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if isinstance(node, ast.Assign) and (name := _variable_of(node.targets[0])):
            dropped.update(part for part in ast.walk(node) if _variable_of(part) == name)
    for node in nodes:
        is_store = not isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        is_read = node not in dropped and not is_store
        if isinstance(node, ast.expr) and is_read and (name := _variable_of(node)):
            yield name, node.lineno


def _variable_of(node: ast.AST) -> str | None:
    """As in `os.getenv("A")`, `os.environ["A"]`, `"A" in os.environ` and `env_flag("A")`."""
    match node:
        case (
            ast.Call(func=source, args=[ast.Constant(str(name)), *_])
            | ast.Subscript(value=source, slice=ast.Constant(str(name)))
            | ast.Compare(ast.Constant(str(name)), [ast.In() | ast.NotIn()], [source])
        ):
            text = ast.unparse(source)
            is_environ = isinstance(node, ast.Call) or text.endswith("environ")
            if is_environ and _READER.fullmatch(text) and not _WRITER.fullmatch(text):
                return name
    return None
