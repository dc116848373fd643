"""Looks for a statement that the signature lacks: one with which a failure goes away."""

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from kernellab._model.signature import Order, TensorParameter
from kernellab._model.task import Task, TensorType

_MOST_TRIED = 12
_SECONDS = 5.0
_ONE_SIGN = {"positive": (2**-4, 4), "negative": (-4, -(2**-4))}
"""As scales and variances are; as the logarithms of gates and decays are."""
_DRAWN_REACH = 100
"""Integers with no domain were drawn up to here, so no smaller domain brings a new index."""


@dataclass(frozen=True)
class _Statement:
    types: tuple[TensorType, ...]
    advice: str


def missing_statement(
    task: Task, passes: Callable[[Task], bool], is_on_normal: bool, survives_faults: bool
) -> str:
    """Advice, or nothing.

    Args:
        is_on_normal: Whether it failed on plain normal inputs. A domain for floats would silence
            any fault on large values, so it is only tried then.
        survives_faults: Whether an index out of range is a mere exception, as on the CPU.
    """
    if task.problem.inputs:
        return ""
    statements = [*_of_integers(task, survives_faults), *(_of_floats(task) if is_on_normal else ())]
    deadline = time.monotonic() + _SECONDS
    for statement in statements[:_MOST_TRIED]:
        changed = {type_.name: type_ for type_ in statement.types}
        if passes(replace(task, inputs=tuple(changed.get(t.name, t) for t in task.inputs))):
            return statement.advice
        if time.monotonic() > deadline:
            break
    return ""


def _of_integers(task: Task, survives_faults: bool) -> Iterator[_Statement]:
    """The weakest come first."""
    whole = [
        t
        for t in task.inputs
        if not t.dtype.is_float and t.kind in (None, "unsigned") and t.dtype.itemsize > 1
    ]
    each = [
        _for_integers(task, t, survives_faults) for t in whole if t.numel and not t.order.splits
    ]
    for statement in itertools.chain(*itertools.zip_longest(*each)):
        if statement and not statement.types[0].lacking_values:
            yield statement


def _for_integers(task: Task, type_: TensorType, survives_faults: bool) -> Iterator[_Statement]:
    name, order, lengths = type_.name, type_.order, _lengths(task, type_)

    def stated(words: str, finding: str, condition: str, **changes: object) -> _Statement:
        advice = f"{finding}; if they {condition}, write `{words}` after it."
        return _Statement((replace(type_, **changes),), advice)  # type: ignore[arg-type]

    is_long = bool(type_.shape) and type_.shape[-1] > 1
    repeat, unsorted = f"Indices repeat in '{name}'", f"The values of '{name}' come in any order"
    negative = f"'{name}' has no domain, so its values may be negative or large"
    if type_.domain and is_long and not order.unique:
        yield stated("unique", repeat, "must not", order=replace(order, unique="rows"))
    has_rows = bool(type_.shape) and type_.numel > type_.shape[-1]
    if type_.domain and has_rows and order.unique != "overall":
        yield stated("unique overall", repeat, "must not", order=replace(order, unique="overall"))
    if is_long and not order.sorted:
        yield stated("sorted", unsorted, "must ascend", order=replace(order, sorted=True))
    for axis, length in lengths.items() if is_long and _is_offsets(task, type_) else ():
        is_inside = type_.domain and type_.domain[0] <= 0 and length <= type_.domain[1]
        if is_inside or not type_.domain:
            advice = (
                f"The values of '{name}' need not ascend from 0 to {axis}; if they are the offsets "
                f"of its parts, write `splits {axis}` as its only statement."
            )
            splits, domain = Order(sorted=True, splits=True), (0, length + 1)
            yield _Statement((replace(type_, domain=domain, order=splits, sentinel=None),), advice)
        if not survives_faults:
            break
    if type_.domain and is_long and not order:
        yield stated("unique sorted", unsorted, "must rise", order=Order("rows", True))
    for axis, length in lengths.items() if not type_.domain else ():
        if survives_faults or length <= _DRAWN_REACH:
            yield stated(f"in 0..{axis}", negative, "are indices", domain=(0, length))
            if is_long:
                words, unique = f"in 0..{axis} unique", replace(order, unique="rows")
                yield stated(
                    words,
                    negative,
                    "are indices that must not repeat",
                    domain=(0, length),
                    order=unique,
                )


def _parameters(task: Task) -> list[TensorParameter]:
    given = {type_.name for type_ in (*task.inputs, *task.outputs)}
    return [p for p in task.problem._parsed.tensors if p.name in given]


def _lengths(task: Task, type_: TensorType) -> dict[str, int]:
    """The axes of the other tensors, which it may index. Leading ones come first."""
    own = next(p.axes for p in _parameters(task) if p.name == type_.name)
    places = itertools.zip_longest(*(p.axes for p in _parameters(task) if p.name != type_.name))
    axes = sorted(filter(None, itertools.chain(*places)), key=lambda axis: axis in own)
    lengths = {axis.text: int(axis(task.values)) for axis in axes}
    return {text: length for text, length in lengths.items() if length}


def _is_offsets(task: Task, type_: TensorType) -> bool:
    """They have one entry more than there are parts."""
    own = next(p.axes for p in _parameters(task) if p.name == type_.name)
    return own[-1].text.replace(" ", "").endswith("+1")


def _of_floats(task: Task) -> Iterator[_Statement]:
    floats = [t for t in task.inputs if t.dtype.is_float and not t.kind and t.numel]
    if not any(type_.dtype.is_float for type_ in task.judged):  # Such as the bounds of buckets.
        for type_ in floats:
            if len(floats) > 1 and len(type_.shape) == 1 and not type_.order:
                yield _Statement(
                    (replace(type_, order=Order(sorted=True)),),
                    f"The values of '{type_.name}' come in any order; if they must ascend, write "
                    "`sorted` after it.",
                )
    free = sorted((t for t in floats if not t.domain), key=lambda type_: type_.numel)
    for type_, (sign, (low, high)) in itertools.product(free, _ONE_SIGN.items()):
        yield _Statement(
            (replace(type_, domain=(low, high)),),
            f"'{type_.name}' has values of both signs; if they are always {sign}, give it a "
            f"domain, such as `in {low}..{high}`.",
        )
