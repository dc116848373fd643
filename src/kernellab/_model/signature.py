"""Signatures, such as `a:f16[m,k] b:f16[k,n] -> f16[m,n]`."""

import keyword
import re
from dataclasses import dataclass
from typing import NoReturn

from kernellab._model.dtypes import TF32, dtype_name
from kernellab._model.errors import UsageError
from kernellab._model.formula import Formula, Value

TYPE_VARIABLE = "T"
SCALAR_TYPES = ("bool", "int", "float")
RESERVED_NAMES = (TYPE_VARIABLE, "dtype", "sm", "sms", "device")
MAX_CHARACTERS = 10_000
_END = r",|->| \w+ *:"


@dataclass(frozen=True)
class TensorParameter:
    name: str
    dtype: str
    axes: tuple[Formula, ...]
    transposed: bool = False
    domain: tuple[Formula, Formula] | None = None
    sentinel: Formula | None = None
    """A value outside the domain that some elements have, such as the index to ignore."""


@dataclass(frozen=True)
class ScalarParameter:
    name: str
    type: str
    default: Value | None = None


@dataclass(frozen=True)
class Signature:
    inputs: tuple[TensorParameter | ScalarParameter, ...]
    outputs: tuple[TensorParameter, ...]

    @property
    def tensors(self) -> list[TensorParameter]:
        return [p for p in (*self.inputs, *self.outputs) if isinstance(p, TensorParameter)]

    @property
    def scalars(self) -> dict[str, ScalarParameter]:
        return {p.name: p for p in self.inputs if isinstance(p, ScalarParameter)}

    @property
    def axes(self) -> list[str]:
        formulas = [f for p in self.tensors for f in (*p.axes, *(p.domain or ()), p.sentinel) if f]
        names = dict.fromkeys(name for formula in formulas for name in formula.names)
        return [name for name in names if name not in self.scalars]

    @property
    def variables(self) -> list[str]:
        """All that a case sets."""
        return [*self.axes, *self.scalars]

    @property
    def is_generic(self) -> bool:
        return any(p.dtype == TYPE_VARIABLE for p in self.tensors)


def scalar_value(value: object, type_: str) -> Value | None:
    """`value` as a scalar of the type, or None if it is not one."""
    if type_ == "str":  # No written signature has one, but a suite's cases may.
        return str(value)
    if type_ == "bool":
        return {"true": True, "1": True, "false": False, "0": False}.get(str(value).lower())
    if isinstance(value, bool):
        return None
    if type_ == "int" and re.fullmatch(r"[-+]?[0-9]{1,30}", str(value)):
        return int(str(value))
    try:
        number = float(str(value))
    except ValueError:
        return None
    if type_ == "float":
        return number
    return int(number) if number.is_integer() else None


def parse_signature(text: str) -> Signature:
    if not isinstance(text, str) or len(text) > MAX_CHARACTERS:
        raise UsageError(
            f"A signature is a string of at most {MAX_CHARACTERS:,} characters, "
            "such as 'x:f32[n] -> f32[n]'."
        )
    return _Parser(text).signature()


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = re.sub(r"\s", " ", text)
        self.at = 0

    def signature(self) -> Signature:
        inputs: list[TensorParameter | ScalarParameter] = []
        while not self.take(r",? *->"):
            if self.take("$"):
                self.fail("'->' and the outputs are missing. Write '-> ()' for none.")
            self.take(",")
            named = self.take(r"(\w+) *:") or self.fail("expected an input such as x:f32[n].")
            inputs.append(self.parameter(named[1]))
        signature = Signature(tuple(inputs), self.outputs())
        self.check_names(signature)
        return signature

    def outputs(self) -> tuple[TensorParameter, ...]:
        if self.take(r"\( *\) *$"):
            return ()
        outputs: list[TensorParameter] = []
        while not (outputs and self.take("$")):
            self.take(",")
            named, start = self.take(r"(\w+) *:"), self.at
            output = self.parameter(named[1] if named else f"output{len(outputs) or ''}")
            if isinstance(output, ScalarParameter) or output.domain:
                self.fail("an output is a tensor with no domain, such as f32[n] or f32[].", start)
            outputs.append(output)
        return tuple(outputs)

    def parameter(self, name: str) -> TensorParameter | ScalarParameter:
        word = self.take(r"\w+") or self.fail("expected a type, such as f32[n].")
        if not self.take(r"\["):
            return self.scalar(name, word)
        try:
            dtype = word[0] if word[0] == TYPE_VARIABLE else dtype_name(word[0])
        except UsageError as error:
            self.fail(str(error), word.start())
        if dtype == TF32:
            self.fail("write f32 here, and state precision='tf32'.", word.start())
        axes: list[Formula] = []
        while not self.take(r"\]"):
            if axes and not self.take(","):
                self.fail("expected ',' or ']'.")
            axes.append(self.formula(r"[,\[\]:]|->"))
        transposed = self.take(r"\.T\b") is not None
        if transposed and len(axes) < 2:
            self.fail("'.T' needs two axes or more.", self.at - 2)
        domain = self.domain()
        sentinel = self.formula(_END) if domain and self.take(r"or\b") else None
        return TensorParameter(name, dtype, tuple(axes), transposed, domain, sentinel)

    def scalar(self, name: str, word: re.Match[str]) -> ScalarParameter:
        if word[0] not in SCALAR_TYPES:
            self.fail(
                f"a tensor needs its axes, as in {word[0]}[n] or {word[0]}[]; "
                "a scalar is bool, int or float.",
                word.start(),
            )
        if not (given := self.take(r"= *((?:(?!->)[^ ,])*)")):
            return ScalarParameter(name, word[0])
        default = scalar_value(given[1], word[0])
        if default is None:
            self.fail(f"'{given[1]}' is not of type {word[0]}.", given.start(1))
        return ScalarParameter(name, word[0], default)

    def domain(self) -> tuple[Formula, Formula] | None:
        if not self.take(r"in\b(?! *:)"):
            return None
        low = self.formula(r"\.\.|->| \w+ *:")
        if not self.take(r"\.\."):
            self.fail("a domain reads 'in LOW..HIGH'.")
        return low, self.formula(rf"{_END}| or\b")

    def formula(self, until: str) -> Formula:
        """Reads up to the first match of `until` outside parentheses."""
        start, depth, end = self.at, 0, re.compile(until)
        while self.at < len(self.text) and (depth or not end.match(self.text, self.at)):
            depth += {"(": 1, ")": -1}.get(self.text[self.at], 0)
            self.at += 1
        try:
            return Formula(self.text[start : self.at].strip()).require_number()
        except UsageError as error:
            self.fail(str(error), start)

    def check_names(self, signature: Signature) -> None:
        names = [p.name for p in (*signature.inputs, *signature.outputs)]
        for name in (*names, *signature.axes):
            places = [found.start() for found in re.finditer(rf"\b{name}\b", self.text)] or [0]
            if names.count(name) > 1:
                self.fail(f"'{name}' names two parameters. Rename one.", places[-1])
            reserved = name in RESERVED_NAMES and name in signature.variables
            if reserved or keyword.iskeyword(name) or not name.isidentifier():
                self.fail(f"'{name}' cannot be used as a name. Choose another.", places[0])

    def take(self, pattern: str) -> re.Match[str] | None:
        while self.text.startswith(" ", self.at):
            self.at += 1
        found = re.compile(pattern).match(self.text, self.at)
        if found:
            self.at = found.end()
        return found

    def fail(self, why: str, at: int | None = None) -> NoReturn:
        at = self.at if at is None else at
        raise UsageError(f"Bad signature at column {at + 1}: {why}\n  {self.text}\n  {' ' * at}^")
