"""Fits the rule that picks among a few configurations: a small tree over a case's variables."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernellab._model.export import Branch, Condition, Rule, Variables, product_of

READABLE_LEAVES = 16
MOST_LEAVES = 64

_MULTIPLES = (16, 8, 32, 64, 128, 256, 4, 2)
_MOST_THRESHOLDS = 128
_MOST_AXES_IN_PAIRS = 6


@dataclass(eq=False)
class _Node:
    rows: np.ndarray
    split: "tuple[Condition, _Node, _Node] | None" = None


def fit(cases: Sequence[Variables], losses: np.ndarray, within: float) -> Rule | None:
    """`losses` is as in `selection`. None if a rule would have to pick an infinite one.

    A leaf is split only while it loses more than the share somewhere, so that smaller differences,
    which are often noise, add no branches.
    """
    least = losses.min(axis=1, keepdims=True)
    limits = np.where(least <= within, within, least + within / 3)
    serves = (losses <= limits) & np.isfinite(losses)
    excess = np.where(serves, 0, losses - np.minimum(limits, np.finfo(float).max))
    conditions = list(_conditions(cases))
    holds = np.array([[c.holds(case) for case in cases] for c in conditions], dtype=bool)

    def label(node: _Node) -> int:
        return int(np.lexsort((losses[node.rows].sum(axis=0), excess[node.rows].sum(axis=0)))[0])

    def cost(node: _Node) -> float:
        return float(excess[node.rows].sum(axis=0).min())

    def rule(node: _Node) -> Rule:
        if not node.split:
            return label(node)
        then, otherwise = map(rule, node.split[1:])
        return then if then == otherwise else Branch(node.split[0], then, otherwise)

    root = _Node(np.arange(len(cases)))
    leaves, count = [root], 1
    while leaves and (lost := cost(worst := max(leaves, key=cost))):
        if math.isfinite(lost) and count >= READABLE_LEAVES:
            break
        leaves.remove(worst)
        at = _best_split(holds[:, worst.rows], serves[worst.rows]) if conditions else None
        if at is not None and count < MOST_LEAVES:
            side = holds[at, worst.rows]
            worst.split = conditions[at], _Node(worst.rows[side]), _Node(worst.rows[~side])
            leaves += worst.split[1:]
            count += 1
        elif math.isinf(lost):
            return None
    return _centred(rule(root), cases)


def _best_split(holds: np.ndarray, serves: np.ndarray) -> int | None:
    """The condition that leaves the purest sides. Of equals the first, which is the simplest."""
    inside, total = holds.sum(axis=1), len(serves)
    served = holds.astype(float) @ serves
    purity = served.max(axis=1) ** 2 / np.maximum(inside, 1)
    purity += (serves.sum(axis=0) - served).max(axis=1) ** 2 / np.maximum(total - inside, 1)
    purity[(inside == 0) | (inside == total)] = -1
    return int(purity.round(9).argmax()) if purity.max() >= 0 else None


def _conditions(cases: Sequence[Variables]) -> Iterator[Condition]:
    """The simplest come first."""
    shared = [name for name in cases[0] if all(name in case for case in cases)]
    columns: dict[str, list[Any]] = {n: list(dict.fromkeys(c[n] for c in cases)) for n in shared}
    varied = {name: column for name, column in columns.items() if len(column) > 1}
    numbers = [name for name, column in varied.items() if all(map(_is_number, column))]
    sizes = [name for name in numbers if all(type(v) is int and v >= 0 for v in varied[name])]
    for name in (name for name in varied if name not in numbers):
        yield from (Condition((name,), "is", v) for v in varied[name] if v == v)
    products: list[tuple[str, ...]] = [(name,) for name in numbers]
    products += itertools.combinations(sizes, 2) if len(sizes) <= _MOST_AXES_IN_PAIRS else ()
    products += [tuple(sizes)] if len(sizes) > 2 else []
    for names in products:
        values = sorted({product_of(case, names) for case in cases})[:-1]
        step = -(-len(values) // _MOST_THRESHOLDS) or 1
        yield from (Condition(names, "at-most", value) for value in values[::step])
    for name, multiple in itertools.product(sizes, _MULTIPLES):
        yield Condition((name,), "multiple-of", multiple)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _centred(rule: Rule, cases: Sequence[Variables]) -> Rule:
    """Puts each threshold midway between two cases, so that a new size goes with the nearer."""
    if not isinstance(rule, Branch):
        return rule
    condition = rule.condition
    inside = [case for case in cases if condition.holds(case)]
    outside = [case for case in cases if not condition.holds(case)]
    if condition.test == "at-most":
        low = max(product_of(case, condition.names) for case in inside)
        high = min(product_of(case, condition.names) for case in outside)
        condition = Condition(condition.names, "at-most", _between(low, high))
    return Branch(condition, _centred(rule.then, inside), _centred(rule.otherwise, outside))


def _between(low: float, high: float) -> float:
    """The geometric mean in few digits. It is at least `low`, and less than `high`."""
    if isinstance(low, int) and isinstance(high, int):
        middle = math.isqrt(low * high) if low > 0 else (low + high) // 2
        rounded: list[float] = [round(middle, kept - len(str(middle))) for kept in (2, 3)]
        return next(value for value in (*rounded, middle) if low <= value < high)
    mean = math.sqrt(low) * math.sqrt(high) if low > 0 else low / 2 + high / 2
    return next(value for value in (float(f"{mean:.2g}"), mean, low) if low <= value < high)
