"""Formulas over a case, such as `2*m*n*k` or `k % 64 == 0 and sm >= 90`. Never `eval`."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from kernellab._model.errors import UsageError, suggest

Value = bool | int | float | str

MAX_CHARACTERS = 1000
MAX_DEPTH = 50
_MAX_BITS = 256


def tuple_in(text: object) -> tuple[int | float, ...] | None:
    """A case holds a tuple of numbers as its text, such as "(2,2)". None for anything else."""
    if not isinstance(text, str) or not re.fullmatch(r"\(.*\)|\[.*\]", text):
        return None
    items = text[1:-1].strip().removesuffix(",").split(",") if text[1:-1].strip() else []
    try:
        return tuple(int(i) if re.fullmatch(r" *[-+]?\d+ *", i) else float(i) for i in items)
    except ValueError:
        return None


def _power(base: float, exponent: float) -> Any:
    if abs(base) > 1 and exponent * math.log2(abs(base)) > _MAX_BITS:
        raise OverflowError("the power is too large")
    if base < 0 and exponent != int(exponent):
        raise ValueError("a root of a negative number")
    return base**exponent


_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.BitAnd: operator.and_,
    ast.LShift: lambda a, b: a * _power(2, b),
}
_UNARY: dict[type, Callable[[Any], Any]] = {
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
}
_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda a, b: a in b,
    ast.NotIn: lambda a, b: a not in b,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "cdiv": lambda a, b: -(-a // b),
    "min": min,
    "max": max,
    "abs": abs,
    "log2": math.log2,
    "sqrt": math.sqrt,
    "next_power_of_2": lambda n: 1 << (int(n) - 1).bit_length(),
}
_STRUCTURE = (
    *(ast.Name, ast.Load, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.And, ast.Or),
    *(ast.Compare, ast.IfExp, ast.Tuple, ast.List, ast.Subscript),
    *_ARITHMETIC,
    *_UNARY,
    *_COMPARISONS,
)


@dataclass(frozen=True)
class Formula:
    text: str
    _tree: ast.expr = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if len(self.text) > MAX_CHARACTERS:
            raise UsageError(f"A formula is longer than {MAX_CHARACTERS} characters. Shorten it.")
        try:
            tree = ast.parse(" ".join(self.text.split()), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise self._error("it does not parse. Write it like 2*m*n or k % 64 == 0.") from None
        self._admit(tree, depth=0)
        object.__setattr__(self, "_tree", tree)

    def __str__(self) -> str:
        return self.text

    @property
    def names(self) -> tuple[str, ...]:
        """The variables, in the order in which they are written."""
        nodes = list(ast.walk(self._tree))
        called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
        found = [node for node in nodes if isinstance(node, ast.Name) and id(node) not in called]
        return tuple(dict.fromkeys(node.id for node in sorted(found, key=lambda n: n.col_offset)))

    @property
    def integers(self) -> set[int]:
        constants = (node.value for node in ast.walk(self._tree) if isinstance(node, ast.Constant))
        return {value for value in constants if type(value) is int}

    def require_number(self) -> "Formula":
        """`n or 4` parses, and gives only true or false."""
        if isinstance(self._tree, ast.BoolOp | ast.Compare | ast.Tuple | ast.List) or isinstance(
            getattr(self._tree, "op", None), ast.Not
        ):
            raise self._error("a number is needed here. For a choice, write x if c else y.")
        return self

    def require_names(self, known: list[str]) -> None:
        for name in self.names:
            if name not in known:
                raise self._error(f"'{name}' is not known here. {suggest(name, known)}")

    def __call__(self, values: Mapping[str, Value]) -> Any:
        return self._value(self._tree, values)

    def divides_exactly(self, values: Mapping[str, Value]) -> bool:
        """Whether every division of a plain variable, as in `d//2`, leaves no remainder."""
        return all(
            self._value(node.left, values) % self._value(node.right, values) == 0
            for node in ast.walk(self._tree)
            if isinstance(node, ast.BinOp)
            and isinstance(node.op, ast.FloorDiv | ast.Div)
            and isinstance(node.left, ast.Name)
        )

    def _error(self, why: str) -> UsageError:
        return UsageError(f"In the formula '{self.text}': {why}")

    def _admit(self, node: ast.AST, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self._error(f"it nests deeper than {MAX_DEPTH} levels. Simplify it.")
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            if node.func.id not in _FUNCTIONS:
                name = node.func.id
                raise self._error(f"there is no function '{name}'. {suggest(name, _FUNCTIONS)}")
        elif isinstance(node, ast.Constant) and isinstance(node.value, int | float | str):
            return
        elif not isinstance(node, _STRUCTURE) or (
            isinstance(node, ast.Subscript) and not isinstance(node.value, ast.Name)
        ):
            raise self._error(
                "only numbers, names, + - * / // % ** << &, comparisons, and, or, not, "
                f"if-else and {', '.join(_FUNCTIONS)} may be used."
            )
        for child in ast.iter_child_nodes(node):
            self._admit(child, depth + 1)

    def _value(self, node: ast.expr, values: Mapping[str, Value]) -> Any:
        try:
            return _evaluate(node, values)
        except KeyError as error:
            name = error.args[0]
            raise self._error(f"'{name}' has no value. {suggest(name, values)}") from None
        except (ArithmeticError, IndexError, TypeError, ValueError) as error:
            where = " ".join(f"{name}={values[name]}" for name in self.names if name in values)
            raise self._error(f"{error}{' at ' + where if where else ''}.") from None


def _evaluate(node: ast.expr, values: Mapping[str, Value]) -> Any:
    def of(child: ast.expr) -> Any:
        return _evaluate(child, values)

    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return values[name] if (items := tuple_in(values[name])) is None else items
        case ast.Subscript(whole, index):
            if not isinstance(of(whole), tuple):
                raise TypeError("only a tuple has items")
            return of(whole)[of(index)]
        case ast.Tuple(items) | ast.List(items):
            return tuple(map(of, items))
        case ast.UnaryOp(op, operand):
            return _UNARY[type(op)](of(operand))
        case ast.BinOp(left, op, right):
            a, b = of(left), of(right)
            if not (isinstance(a, int | float) and isinstance(b, int | float)):
                raise TypeError("arithmetic needs numbers")
            return _ARITHMETIC[type(op)](a, b)
        case ast.BoolOp(connective, operands):
            return (all if isinstance(connective, ast.And) else any)(map(of, operands))
        case ast.IfExp(test, body, orelse):
            return of(body if of(test) else orelse)
        case ast.Compare(left, ops, others):
            chain = [of(left), *map(of, others)]
            return all(_COMPARISONS[type(op)](*chain[i : i + 2]) for i, op in enumerate(ops))
        case ast.Call(ast.Name(name), arguments):
            return _FUNCTIONS[name](*map(of, arguments))
    raise TypeError(f"{type(node).__name__} has no value")
