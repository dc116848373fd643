"""Cases: one value for each axis and scalar, and the sweeps that users write them in."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct

from kernellab._model.dtypes import dtype_name
from kernellab._model.errors import UsageError, suggest
from kernellab._model.formula import Formula, Value, tuple_in
from kernellab._model.signature import TYPE_VARIABLE, ScalarParameter, Signature, scalar_value

MAX_CASES = 10_000

Cases = str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]]
Point = dict[str, Value]
"""A case as it was written, which may leave values out. Its type is under `dtype`."""

Layout = Literal["contiguous", "padded", "strided", "misaligned"]


class Case(Struct, frozen=True):
    values: dict[str, Value]
    dtype: str | None = None
    layout: Layout = "contiguous"
    chosen_by_lab: bool = False
    named: bool = False
    """The user asked for it, in a flag or a file, so no other case can stand in for it."""

    def __str__(self) -> str:
        return case_text(self.values)


def case_text(values: Mapping[str, Value]) -> str:
    """The case as `--case` takes it."""
    return " ".join(f"{name}={value}" for name, value in values.items())


def expand_cases(cases: Cases | None) -> list[Point]:
    """The points of a sweep: lists within a map multiply, and maps add up."""
    if cases is None:
        return []
    parts = cases if isinstance(cases, list | tuple) else [cases]
    points: list[Point] = []
    for part in parts:
        sweep = _parse(part) if isinstance(part, str) else part
        if not isinstance(sweep, Mapping):
            raise UsageError(f"Cases are maps such as {{'n': [256, 1024]}}, not {part!r}.")
        groups = [_names(key) for key in sweep]
        names = [name for group in groups for name in group]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise UsageError(f"A case sets '{repeated[0]}' twice. Set it once.")
        columns = [_column(key, values) for key, values in sweep.items()]
        _limit(len(points) + math.prod(map(len, columns)))
        points += [
            {name: value for group, value in zip(groups, row, strict=True) for name in group}
            for row in itertools.product(*columns)
        ]
    return points


def complete_cases(point: Point, signature: Signature, defaults: Point) -> list[Case]:
    """Where it leaves optional tensors open, one case has them and another does not."""
    left_open = [name for name in signature.optional if name not in {**defaults, **point}]
    switches = [dict.fromkeys(left_open, is_given) for is_given in (True, False)]
    return [complete_case(point, signature, defaults | s) for s in switches[: 1 + bool(left_open)]]


def complete_case(point: Point, signature: Signature, defaults: Point) -> Case:
    """Checks a point against the signature, and fills in what it leaves out."""
    known = [*signature.variables, *(["dtype"] if signature.is_generic else [])]
    where = f'In the case "{case_text(point)}"'
    for name in point:
        if name not in known:
            raise UsageError(f"{where}: the problem has no '{name}'. {suggest(name, known)}")
    values: dict[str, Value] = {}
    switches = {name: ScalarParameter(name, "bool", True) for name in signature.optional}
    for name in signature.variables:
        scalar = signature.scalars.get(name, switches.get(name))
        given = point.get(name, defaults.get(name, scalar.default if scalar else None))
        if given is None and scalar and (scalar.formula or scalar.may_be_drawn):
            continue
        if given is None:
            raise UsageError(f"{where}: '{name}' has no value. Add {name}=... to it.")
        value = scalar.read(given) if scalar else scalar_value(given, "int")
        if value is None or (not scalar and int(value) < 0):
            raise UsageError(f"{where}: '{name}' must be {_kind(scalar)}, not {given!r}.")
        values[name] = _in_range(value)
    dtype = point.get("dtype", defaults.get("dtype", "f32"))
    return Case(values, dtype_name(dtype) if signature.is_generic else None)


def _kind(scalar: ScalarParameter | None) -> str:
    if not scalar:
        return "a whole number, 0 or more"
    if scalar.type == "tuple":
        return "a tuple, written (2,2) or in a list as [(2, 2)]"
    return f"one of {', '.join(scalar.choices)}" if scalar.choices else f"of type {scalar.type}"


def _limit(count: int) -> None:
    if count > MAX_CASES:
        raise UsageError(f"The sweep has more than {MAX_CASES:,} cases. Take larger steps.")


def _names(key: object) -> list[str]:
    names = [name.strip() for name in str(key).split("=")]
    return ["dtype" if name == TYPE_VARIABLE else name for name in names]


def _column(key: str, values: Any) -> list[Value]:
    if isinstance(values, str):
        return _values(values, f"{key}={values}")
    values = values.tolist() if hasattr(values, "tolist") else values
    items = (
        list(itertools.islice(values, MAX_CASES + 1)) if isinstance(values, Iterable) else [values]
    )
    if not items:
        raise UsageError(f"The cases give '{key}' an empty list. Give it a value.")
    items = [item.item() if hasattr(item, "item") else item for item in items]
    return [_in_range(item) if isinstance(item, Value) else str(item) for item in items]


def _in_range(value: Value) -> Value:
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise UsageError(f"A case has {value:,}, which does not fit in 64 bits. Take less.")
    return value


def _parse(text: str) -> dict[str, list[Value]]:
    tidy = re.sub(r"\s*([=,:])\s*", r"\1", text)
    sweep = {}
    # A comma before `name=` parts two settings, as in "m=1,n=2".
    for setting in re.sub(r",(?=[A-Za-z_]\w*=)", " ", tidy).split():
        key, _, values = setting.rpartition("=")
        if not all(name.isidentifier() for name in key.split("=")) or key in sweep:
            raise UsageError(
                f"In the case \"{text}\": cannot read '{setting}'. Set each name once, "
                'as in "m=n=1024,4096 k=256:1024:256".'
            )
        sweep[key] = _values(values, text)
    return sweep


def _values(text: str, case: str) -> list[Value]:
    values: list[Value] = []
    for item in re.split(r",(?![^()]*\))", text):  # Not at a comma of a tuple.
        parts = [_value(part.strip(), case) for part in item.split(":")]
        if len(parts) == 1:
            values += parts
            continue
        numbers = [part for part in parts if type(part) is int]
        start, end, step = [*numbers, 1, 1, 1][:3]
        if len(numbers) != len(parts) or len(parts) > 3 or step < 1 or end < start:
            raise UsageError(
                f"In the case \"{case}\": '{item}' is no range. "
                "Write START:END:STEP with whole, rising numbers."
            )
        _limit(len(values) + (end - start) // step + 1)
        values += range(start, end + 1, step)
    return values


def _value(text: str, case: str) -> Value:
    is_word = re.sub(r"(?<=.)[.-]", "_", text).isidentifier()
    if is_word or (tuple_in(text) is not None and "," in text) or text == "()":
        return text
    try:
        value = Formula(text)({})
    except UsageError:
        value = None
    if not isinstance(value, int | float):
        raise UsageError(
            f"In the case \"{case}\": '{text}' is no value. Write a number, such as 4096 or 2**20."
        )
    return _in_range(value)


def read_sizes(text: str) -> list[int]:
    """Reads "65536,262144", and also 2**20 and ranges."""
    if re.search(r"(^|,)\s*0[0-9]", text):
        raise UsageError(f"'{text}' is no size. Write numbers without thousands separators.")
    sizes = [point["size"] for point in expand_cases({"size": text})]
    if not all(type(s) in (int, float) and 0 < float(s) < 2**63 and not s % 1 for s in sizes):
        raise UsageError(f"'{text}' is no size. Write whole numbers above 0.")
    return list(map(int, sizes))
