"""Signatures, such as `a:f16[m,k] b:f16[k,n] -> f16[m,n]`."""

import keyword
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, NoReturn

from kernellab._model.dtypes import DTYPES, ENCODINGS, TF32, dtype_name
from kernellab._model.errors import UsageError, suggest
from kernellab._model.formula import Formula, Value, tuple_in

TYPE_VARIABLE = "T"
SCALAR_TYPES = ("bool", "int", "float", "str", "tuple")
NONE = "None"
"""How a case holds a scalar that is None."""

RESERVED_NAMES = (TYPE_VARIABLE, "dtype", "sm", "sms", "device")
MAX_CHARACTERS = 10_000
_PARTS = ("splits", "ends")
_STATEMENTS = ("in", "or", "unique", "sorted", *_PARTS)
_END = r",|->| \w+ *:"
_KEYWORDS = ("if", "else", "and", "not")
_NEXT_WORD = "".join(rf"(?<!\b{word})(?! +{word}\b)" for word in _KEYWORDS) + " +[a-z]"
_END_OF_STATEMENT = rf"{_END}|\?|(?<=[\w)\].]){_NEXT_WORD}"
"""A word that follows a value cannot belong to the formula."""

_ITEM = re.compile(r"\w\[-?\d+\]")
_WORD = r"[A-Za-z_](?:[\w.]|-(?!>))*"


@dataclass(frozen=True)
class Order:
    """What a tensor's elements promise about one another, along its last axis.

    Attributes:
        unique: No value repeats within a row, or in the whole tensor.
        splits: They are sorted, begin at the least of their domain and end at the greatest.
        omits_start: Such splits hold only where each part ends.
    """

    unique: Literal["rows", "overall"] | None = None
    sorted: bool = False
    splits: bool = False
    omits_start: bool = False

    def __bool__(self) -> bool:
        return bool(self.unique or self.sorted)


@dataclass(frozen=True)
class TensorParameter:
    name: str
    dtype: str
    axes: tuple[Formula, ...]
    transposed: bool = False
    domain: tuple[Formula, Formula] | None = None
    sentinel: Formula | None = None
    """A value outside the domain that some elements have, such as the index to ignore."""
    order: Order = Order()
    optional: bool = False
    """The case's value of its name says whether it is given, or None."""


@dataclass(frozen=True)
class ScalarParameter:
    """
    Attributes:
        formula: Its value in a case that leaves it out, where that depends on the case.
        choices: All the values of a string.
        may_be_drawn: Whether a case may leave it to the problem's `inputs`.
    """

    name: str
    type: str
    default: Value | None = None
    formula: Formula | None = None
    choices: tuple[str, ...] = ()
    may_be_drawn: bool = False

    def read(self, given: object) -> Value | None:
        """As a case holds it, or None if it is no value of this scalar."""
        if self.default == NONE == given:
            return NONE
        value = scalar_value(given, self.type)
        return None if self.choices and value not in self.choices else value

    def passed(self, value: Value) -> object:
        """As functions get it."""
        if self.default == NONE == value:
            return None
        return tuple_in(value) if self.type == "tuple" else value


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
    def optional(self) -> list[str]:
        return [p.name for p in self.tensors if p.optional]

    @property
    def variables(self) -> list[str]:
        """All that a case sets."""
        return [*self.axes, *self.optional, *self.scalars]

    def with_defaults(self, given: Mapping[str, Value]) -> dict[str, Value]:
        """A case holds no default that is a formula, so that one follows when a size changes."""
        values = dict(given)
        for name, scalar in self.scalars.items():
            if scalar.formula and name not in values:
                if (value := scalar.read(number := scalar.formula(values))) is None:
                    raise UsageError(
                        f"The default of '{name}', {scalar.formula} = {number}, is not of type "
                        f"{scalar.type}. To divide whole numbers, write //."
                    )
                values[name] = value
        return values

    @property
    def is_generic(self) -> bool:
        return any(p.dtype == TYPE_VARIABLE for p in self.tensors)


def scalar_value(value: object, type_: str) -> Value | None:
    """`value` as a scalar of the type, or None if it is not one."""
    if type_ == "str":
        return str(value)
    if type_ == "tuple":
        items = tuple_in(str(value))
        return None if items is None else str(items).replace(" ", "")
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
            if output.order or output.optional:
                self.fail("only an input can be sorted or optional. Leave that out.", start)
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
        optional = self.take(r"\?") is not None
        tensor = TensorParameter(name, dtype, tuple(axes), transposed, optional=optional)
        said: dict[str, int] = {}
        while found := self.take(rf"({'|'.join(_STATEMENTS)})\b(?! *:)"):
            if found[1] in said:
                self.fail(f"'{found[1]}' is stated twice. State it once.", found.start())
            said[found[1]] = found.start()
            tensor = self.statement(tensor, found[1])
        self.check_statements(tensor, said)
        if self.take(r"\?"):
            self.fail("'?' comes right after the axes, as in bias:f32[n]?.", self.at - 1)
        if stray := self.take(r"[a-z]+\b(?! *[:\[])"):
            hint = suggest(stray[0], _STATEMENTS)
            self.fail(f"'{stray[0]}' says nothing about a tensor. {hint}", stray.start())
        return tensor

    def statement(self, tensor: TensorParameter, word: str) -> TensorParameter:
        if word == "in":
            return replace(tensor, domain=self.domain())
        if word == "or":
            return replace(tensor, sentinel=self.formula(_END_OF_STATEMENT))
        if word in _PARTS:
            domain = Formula("0"), Formula(f"({self.formula(_END_OF_STATEMENT)})+1")
            order = Order(sorted=True, splits=True, omits_start=word == "ends")
            return replace(tensor, domain=domain, order=order)
        if word == "sorted":
            return replace(tensor, order=replace(tensor.order, sorted=True))
        is_overall = self.take(r"overall\b(?! *:)")
        order = replace(tensor.order, unique="overall" if is_overall else "rows")
        return replace(tensor, order=order)

    def check_statements(self, tensor: TensorParameter, said: dict[str, int]) -> None:
        encoding, plain = ENCODINGS.get(tensor.dtype), DTYPES.get(tensor.dtype)
        kind = encoding.kind if encoding else None
        is_whole = kind in (None, "unsigned") and not (plain and plain.is_float)
        parts = next((word for word in said if word in _PARTS), None)
        for word, at in said.items():
            if kind == "packed" or (kind in ("complex", "exponent") and word != "in"):
                self.fail(f"'{word}' has no meaning for {tensor.dtype}. Leave it out.", at)
            if parts and word != parts:
                self.fail(f"'{parts}' says it all: ascending from 0. Leave '{word}' out.", at)
            if word in ("unique", *_PARTS) and (not is_whole or tensor.dtype == "bool"):
                self.fail(f"'{word}' is for integers, such as i32.", at)
            if word in ("unique", "or") and not tensor.domain:
                self.fail(f"'{word}' needs a domain before it, such as 'in 0..n'.", at)
            if word in ("unique", "sorted", *_PARTS) and not tensor.axes:
                self.fail(f"'{word}' needs a tensor with an axis.", at)

    def scalar(self, name: str, word: re.Match[str]) -> ScalarParameter:
        if word[0] not in SCALAR_TYPES:
            self.fail(
                f"a tensor needs its axes, as in {word[0]}[n] or {word[0]}[]; "
                "a scalar is bool, int, float, str or tuple.",
                word.start(),
            )
        scalar = ScalarParameter(name, word[0])
        if self.take(r"\?"):
            self.fail(f"for a scalar that may be None, write {name}:{word[0]}=None.", self.at - 1)
        if self.take("="):
            scalar = self.default(scalar)
        if found := self.take(r"in\b(?! *:)"):
            quoted = rf" *[\"']?{_WORD}[\"']? *"
            listed = self.take(rf"\(({quoted}(?:,{quoted})*),? *\)")
            if scalar.type != "str" or not listed:
                self.fail("only a string has choices, as in mode:str in (sum,mean).", found.start())
            choices = tuple(item.strip(" \"'") for item in listed[1].split(","))
            if scalar.default not in (None, NONE, *choices):
                self.fail(f"the default '{scalar.default}' is not among these.", listed.start())
            scalar = replace(scalar, default=scalar.default or choices[0], choices=choices)
        return scalar

    def default(self, scalar: ScalarParameter) -> ScalarParameter:
        if self.take(rf"{NONE}\b"):
            return replace(scalar, default=NONE)
        start = self.at
        if scalar.type == "str":
            word = self.take(rf"([\"']?)({_WORD})\1") or self.fail("a string is one word: mean.")
            return replace(scalar, default=word[2])
        text = self.text_until(rf"{_END}| in\b")
        if (default := scalar.read(text)) is not None:
            return replace(scalar, default=default)
        if scalar.type != "tuple":
            self.at = start
            formula = self.formula(rf"{_END}| in\b", is_number=scalar.type != "bool")
            if formula.names:
                return replace(scalar, formula=formula)
            try:
                default = scalar.read(formula({}))
            except UsageError as error:
                self.fail(str(error), start)
        if default is None:
            self.fail(f"'{text}' is not of type {scalar.type}.", start)
        return replace(scalar, default=default)

    def domain(self) -> tuple[Formula, Formula]:
        low = self.formula(r"\.\.|->| \w+ *:")
        if not self.take(r"\.\."):
            self.fail("a domain reads 'in LOW..HIGH'.")
        return low, self.formula(_END_OF_STATEMENT)

    def text_until(self, until: str) -> str:
        """Reads up to the first match of `until` outside parentheses and a tuple's index."""
        self.take("")
        start, depth, end = self.at, 0, re.compile(until)
        while self.at < len(self.text) and (depth or not end.match(self.text, self.at)):
            depth += {"(": 1, ")": -1}.get(self.text[self.at], 0)
            item = _ITEM.match(self.text, self.at)
            self.at = item.end() if item else self.at + 1
        return self.text[start : self.at].strip()

    def formula(self, until: str, is_number: bool = True) -> Formula:
        start = self.at
        try:
            formula = Formula(self.text_until(until))
            return formula.require_number() if is_number else formula
        except UsageError as error:
            self.fail(str(error), start)

    def check_names(self, signature: Signature) -> None:
        names = [p.name for p in (*signature.inputs, *signature.outputs)]
        for name in (*names, *signature.axes):
            places = [found.start() for found in re.finditer(rf"\b{name}\b", self.text)] or [0]
            if name in signature.optional and name in signature.axes:
                self.fail(f"'{name}' names an optional tensor and an axis. Rename one.", places[0])
            if names.count(name) > 1:
                self.fail(f"'{name}' names two parameters. Rename one.", places[-1])
            reserved = name in RESERVED_NAMES and name in signature.variables
            if reserved or keyword.iskeyword(name) or not name.isidentifier():
                self.fail(f"'{name}' cannot be used as a name. Choose another.", places[0])
        later = [name for name, scalar in signature.scalars.items() if scalar.formula]
        for name, scalar in signature.scalars.items():
            if scalar.formula:
                try:
                    scalar.formula.require_names([v for v in signature.variables if v not in later])
                except UsageError as error:
                    self.fail(str(error), self.text.rfind(scalar.formula.text))
                later.remove(name)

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
