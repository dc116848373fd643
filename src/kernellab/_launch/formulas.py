"""The formulas of a launch. Beside the case, they may name a tensor's sizes and strides."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from kernellab._model.binary import Extent
from kernellab._model.errors import UsageError, suggest
from kernellab._model.formula import Formula

Formulas = str | int | Sequence[str | int | float]
Constants = str | Mapping[str, object] | Mapping[int, object]

_MEASURE = re.compile(
    r"\b([A-Za-z_]\w*)\.(?:(stride|size|shape)[(\[]\s*(-?[0-9]{1,3})\s*[)\]]|numel\b(?:\(\))?)"
)


class Term:
    """A tensor's name, or a formula such as `cdiv(n, 256)` or `a.stride(0)`."""

    def __init__(self, text: object) -> None:
        self.text = str(text).strip()
        self._measures: dict[str, tuple[str, str | None, str | None]] = {}
        self._formula = Formula(_MEASURE.sub(self._as_variable, self.text))
        self._variables = [name for name in self._formula.names if name not in self._measures]
        self._last: tuple[object, Any] | None = None

    def __repr__(self) -> str:
        return self.text

    def __call__(self, values: Mapping[str, Any]) -> Any:
        if self.text in values:
            return values[self.text]
        numbers = {name: self._measure(values, *parts) for name, parts in self._measures.items()}
        for name in self._variables:
            if name not in values:
                self._formula.require_names([*values, *numbers])
            if is_tensor(values[name]):
                raise UsageError(
                    f"In the formula '{self}': '{name}' is a tensor. "
                    f"Write {name}.size(0), {name}.stride(0) or {name}.numel()."
                )
            numbers[name] = values[name]
        # A launch repeats many times, and evaluating takes longer than launching.
        key = [(type(number), number) for number in numbers.values()]
        if self._last is None or self._last[0] != key:
            self._last = key, self._formula(numbers)
        return self._last[1]

    def count(self, values: Mapping[str, Any], role: str) -> int:
        value = self(values)
        if not isinstance(value, int | float) or not 0 <= value < 2**31 or value % 1:
            shown = "a tensor" if is_tensor(value) else repr(value)
            raise UsageError(
                f"{role}: '{self}' is {shown}, not a whole number from 0 to 2**31 - 1. "
                "To divide and round up, write cdiv(n, 256)."
            )
        return int(value)

    def _as_variable(self, found: re.Match[str]) -> str:
        name = "_".join([found[1], found[2] or "numel", (found[3] or "").replace("-", "_")])
        self._measures[name] = found[1], found[2], found[3]
        return name

    def _measure(
        self, values: Mapping[str, Any], name: str, kind: str | None, axis: str | None
    ) -> int:
        if not is_tensor(tensor := values.get(name)):
            hint = suggest(name, [name for name, value in values.items() if is_tensor(value)])
            raise UsageError(f"In the formula '{self}': '{name}' is no tensor. {hint}")
        assert tensor is not None
        if axis is None:
            return int(tensor.numel())
        if not -tensor.dim() <= int(axis) < tensor.dim():
            raise UsageError(f"In the formula '{self}': '{name}' has only {tensor.dim()} axes.")
        return int((tensor.stride() if kind == "stride" else tensor.shape)[int(axis)])


def is_tensor(value: object) -> bool:
    return hasattr(value, "data_ptr")


def terms_of(given: Formulas) -> tuple[Term, ...]:
    """Reads a list, or a text whose items are parted by commas, or by spaces alone."""
    if not isinstance(given, str):
        return tuple(map(Term, given if isinstance(given, Sequence) else [given]))
    items = _split(given)
    if len(items) == 1 and re.fullmatch(r"\(.*\)|\[.*\]", items[0], re.DOTALL):
        inner = _split(items[0][1:-1])
        items = inner if len(inner) > 1 else items
    words = given.split()
    if len(items) == 1 and all(_is_word(word) for word in words):
        items = words
    return tuple(Term(item) for item in items if item)


def _is_word(text: str) -> bool:
    return text != "if" and bool(re.fullmatch(r"[\w.]+", text) or _MEASURE.fullmatch(text))


def _split(text: str) -> list[str]:
    items, depth = [""], 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == "," and not depth:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items]


def extent_of(terms: Sequence[Term], values: Mapping[str, Any], role: str) -> Extent:
    x, y, z = [*(term.count(values, role) for term in terms), 1, 1, 1][:3]
    return x, y, z


def read_constants(given: Constants | None) -> dict[str, Term]:
    """Specialisation constants, by name or number. A text is such as "BIAS=0.5, 3=n // 2"."""
    if not isinstance(given, str):
        return {str(key): Term(value) for key, value in (given or {}).items()}
    items = [item.partition("=") for item in _split(given) if item]
    for key, _, formula in items:
        if not formula.strip():
            raise UsageError(f"constants: '{key}' has no value. Write it like BIAS=0.5, 3=n.")
    return {key.strip(): Term(formula) for key, _, formula in items}
