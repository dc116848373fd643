"""Results that are random by design, as after dropout: another stream of numbers is right too.

Some draws of the reference say where each element may lie. A statistic is the mean, over the
elements, of a bounded score against those. Further draws show how much it varies, whatever ties
the elements together. docs/checking.md gives the chance of a false alarm.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import torch

from kernellab._check.encodings import as_integers
from kernellab._check.failures import Refused, Wrong
from kernellab._check.roundings import relative_error
from kernellab._check.tensors import bits, same_bits
from kernellab._check.vectors import Comparator, Results, TestVector
from kernellab._model.task import Task, TensorType

FEWEST_ELEMENTS = 256
_FEWEST_NUMBERS = 32
_FIRST_DRAWS = 32
_LOOKS = ((8, 3.0), (32, 4.5), (256, 7.0))
"""Further draws, and the standard deviations allowed. Only the last look can find a fault."""

_RARE_NUMBERS = 15
"""Bernstein's term for events that are too rare to have a deviation: 2/3 of ln(4e9)."""

_MOST_ELEMENTS, _MOST_EXTREME, _BLOCKS = 2**20, 2**14, 16
_EXTREME_SLACK = 0.1
"""On extreme inputs, rounding moves the probabilities themselves."""

_PAIR_SLACK = 0.05
_TILE = 1024


def note_on(task: Task) -> str:
    count = min(max(type_.numel for type_ in task.judged), _MOST_ELEMENTS)
    share = _LOOKS[-1][1] / 2 / math.sqrt(max(count, 1)) + _RARE_NUMBERS / max(count, 1)
    return (
        "The reference is random, so a result with other random numbers is judged by its "
        f"distribution. At this size, a fault in under {min(share, 1):.1%} of it can pass."
    )


@dataclass(frozen=True)
class _Statistic:
    """The fault is a `value` above the reference's. `says` has a place for a share."""

    says: str
    value: torch.Tensor
    slack: float
    count: int
    is_share: bool


class _Range:
    """Where the elements of one result lie in the first draws."""

    def __init__(self, vector: TestVector, type_: TensorType) -> None:
        self.type, self._is_ordinary = type_, vector.distribution.is_ordinary
        self._is_typical = _is_typical(vector)
        self._relative = relative_error(vector.task, type_, vector.task.precision)
        self._draws: list[torch.Tensor] = []
        self._count, self._sums = 0, torch.zeros(())

    def sample(self, result: torch.Tensor) -> torch.Tensor:
        """Of a large result, blocks from its first element to its last."""
        flat = bits(result).reshape(-1)
        size = (_MOST_ELEMENTS if self._is_ordinary else _MOST_EXTREME) // _BLOCKS
        if len(flat) > size * _BLOCKS:
            starts = ((len(flat) - size) * block // (_BLOCKS - 1) for block in range(_BLOCKS))
            flat = torch.cat([flat[start : start + size] for start in starts])
        if not self.type.dtype.is_float:
            return as_integers(flat.view(result.dtype), self.type).double()
        values = flat.view(result.dtype)
        return values.to(torch.float64 if result.itemsize == 8 else torch.float32).clamp(
            -1e30, 1e30
        )

    def add(self, result: torch.Tensor) -> None:
        values = self.sample(result)
        if not self._count:
            self.low = self.high = self._first = values
            self._step = torch.finfo(result.dtype) if self.type.dtype.is_float else None
        self.low, self.high = self.low.minimum(values), self.high.maximum(values)
        off = (values - self._first).double()
        self._sums, self._count = self._sums + torch.stack([off, off.square()]), self._count + 1
        self._draws += [] if self.type.dtype.is_float else [values]

    def finish(self) -> None:
        shift, squares = self._sums / self._count
        self.mean = self._first + shift.to(self.low.dtype)
        self._deviation = (squares - shift.square()).clamp_min(0).sqrt().to(self.low.dtype)
        self._sign, self._size = self.mean.sign(), self.low.abs().maximum(self.high.abs())
        self._middle, self.varies = (self.low + self.high) / 2, bool((self.high > self.low).any())
        self.margin: torch.Tensor | float = 0.0
        self._slack = self._relative / 2 if self._is_ordinary else _EXTREME_SLACK
        if self._step:
            least = self._step.tiny * (1 if self._step.tiny < 1e-30 else self._step.eps)
            # Stochastic rounding picks one of two neighbours. A margin would hide which.
            is_wider = self.high - self.low > self._step.eps * self._size + least
            if is_wider.any() or not (self._is_typical and self.varies):
                typical = self._size.nan_to_num(0).mean()
                self.margin = self._relative * (1.5 * self._size + typical) + least
                if self._step.bits == 8:
                    self.margin += self._step.eps * self._size
        del self._sums

    def is_less(self, values: torch.Tensor) -> torch.Tensor:
        """The side that an element fell to: for dropout, whether it was dropped."""
        return torch.lt((values - self._middle) * self._sign + self.margin, 0)

    def statistics(self, values: torch.Tensor, is_judged: bool) -> Iterator[_Statistic]:
        """An element that `is_judged` counts only if it does so whatever its rounding errors."""
        margin, off = self.margin if is_judged else 0.0, values - self.mean
        outward, distance = off * self._sign, off.abs()
        events = {
            "are zero": values == 0,
            "are not zero": values != 0,
        } if self._is_ordinary else {}  # fmt: skip
        events |= {
            "lie outside the range of 32 draws": (values > self.high + margin)
            | (values < self.low - margin)
            | (values.isnan() & ~self.mean.isnan()),
            "lie between the extremes of 32 draws": (values < self.high - margin)
            & (values > self.low + margin),
            "are larger in size than their mean": outward > margin,
            "are smaller in size than their mean": outward < -margin,
            "are above their mean": off > margin,
            "are below their mean": off < -margin,
            "are over a standard deviation from their mean": distance > self._deviation + margin,
            "are within a standard deviation of their mean": distance < self._deviation - margin,
        }
        for words, event in events.items():
            yield self._mean(f"{{}} of its elements {words}", event)
        scores = {"size, as a share of the largest draw,": values * self._sign / self._size}
        if self._draws:  # The numbers of sampled tokens have no order, but each has a frequency.
            seen = (torch.stack(self._draws) == values).double().mean(0)
            yield self._mean("{} of its elements have a value that none of 32 draws has", seen == 0)
            scores["frequency of its values among the draws"] = seen
        for words, score in scores.items():
            score = score.nan_to_num(0, 0, 0).clamp(-1, 2)
            yield self._mean(f"On average the {words} is {{}}", score)
            yield self._mean(f"On average the {words} is {{}}", -score)

    def repeats(self, is_less: torch.Tensor) -> Iterator[_Statistic]:
        """A kernel that leaves the row or the block out of its counter repeats its numbers."""
        shape = self.type.shape
        for lag in sorted({_TILE, *(math.prod(shape[axis:]) for axis in range(1, len(shape) + 1))}):
            if self._is_ordinary and 0 < lag <= len(is_less) - FEWEST_ELEMENTS:
                words = f"{{}} of its elements fall to the same side as the one {lag:,} before"
                yield self._mean(words, is_less[lag:] == is_less[:-lag], _PAIR_SLACK)

    def ties(self, mine: torch.Tensor, name: str, theirs: torch.Tensor) -> Iterator[_Statistic]:
        """A mask, or a gradient, must come from the same numbers as the result beside it."""
        for word, event in (("same", mine == theirs), ("other", mine != theirs)):
            if self._is_ordinary:
                words = f"{{}} of its elements fall to the {word} side as in '{name}'"
                yield self._mean(
                    words.replace("other side as", "other side than"), event, _PAIR_SLACK
                )

    def _mean(self, words: str, scores: torch.Tensor, slack: float = 0.0) -> _Statistic:
        count, is_share = max(len(scores), 1), scores.dtype == torch.bool
        total = scores.count_nonzero() if is_share else scores.sum()
        return _Statistic(words, total.double() / count, self._slack + slack, count, is_share)


@dataclass
class _Draws:
    """The reference on one test vector, under other seeds. It must not keep the vector alive."""

    ranges: list[_Range]
    rows: list[torch.Tensor] = field(default_factory=list)

    @classmethod
    def of(cls, vector: TestVector) -> "_Draws":
        assert vector.rerun
        ranges = [_Range(vector, type_) for type_ in vector.task.judged]
        for turn in range(_FIRST_DRAWS):
            for range_, result in zip(ranges, vector.rerun(turn), strict=True):
                range_.add(result)
        for range_ in ranges:
            range_.finish()
        return cls(ranges)

    def statistics(self, results: Results, is_judged: bool) -> list[tuple[int, _Statistic]]:
        found: list[tuple[int, _Statistic]] = []
        earlier: dict[tuple[int, ...], tuple[str, torch.Tensor]] = {}
        for index, (range_, result) in enumerate(zip(self.ranges, results, strict=True)):
            values, type_ = range_.sample(result), range_.type
            range_.varies |= not is_judged and bool(((values - range_.low).abs() > 0).any())
            each = [*range_.statistics(values, is_judged)]
            each += range_.repeats(is_less := range_.is_less(values))
            if type_.shape in earlier:
                each += range_.ties(is_less, *earlier[type_.shape])
            earlier.setdefault(type_.shape, (type_.name, is_less))
            found += [(index, statistic) for statistic in each]
        return found

    def usual(self, vector: TestVector, count: int) -> torch.Tensor:
        """The statistics of at least so many draws, none of which had a part in the ranges."""
        assert vector.rerun
        while len(self.rows) < count:
            results = vector.rerun(_FIRST_DRAWS + len(self.rows))
            self.rows.append(_values(self.statistics(results, is_judged=False)))
        return torch.stack(self.rows)


def _values(statistics: list[tuple[int, _Statistic]]) -> torch.Tensor:
    return torch.stack([statistic.value for _, statistic in statistics]).cpu()


def unless_right_by(same_numbers: Comparator) -> Comparator:
    """`same_numbers` judges what is not random, and a kernel that draws the reference's numbers."""
    known: WeakKeyDictionary[TestVector, _Draws] = WeakKeyDictionary()

    def compare(vector: TestVector, results: Results) -> None:
        if not vector.is_random or not any(result.numel() for result in results):
            return same_numbers(vector, results)
        assert vector.rerun
        own = [getattr(expected, "own", expected.truth) for expected in vector.expected]
        if all(a.dtype == b.dtype and same_bits(a, b) for a, b in zip(results, own, strict=True)):
            return None
        # Where other numbers are within the tolerance too, that proves nothing.
        if _is_close(vector, results) and not _is_close(vector, vector.rerun(0)):
            return same_numbers(vector, results)
        draws = known[vector] = known.get(vector) or _Draws.of(vector)
        _require_finite(vector, results, own)
        fault, numbers = _fault(vector, draws, results)
        if fixed := _fixed(vector, draws, results):
            same_numbers(vector, [(results if at in fixed else own)[at] for at in range(len(own))])
        if fault:
            raise vector.wrong(fault)
        sizes = [range_.type.numel for range_ in draws.ranges]
        varying = [size for size, r in zip(sizes, draws.ranges, strict=True) if r.varies]
        if max(varying or sizes) < FEWEST_ELEMENTS or (
            _is_typical(vector) and numbers < _FEWEST_NUMBERS
        ):
            _require_same_numbers(vector, results, same_numbers)
        return None

    return compare


def _is_typical(vector: TestVector) -> bool:
    return vector.distribution.is_ordinary and vector.distribution.kind in ("normal", "own")


def _is_close(vector: TestVector, results: Results) -> bool:
    return all(e.off(got) is None for e, got in zip(vector.expected, results, strict=True))


def _require_finite(vector: TestVector, results: Results, own: Results) -> None:
    """One element that was never written moves no statistic."""
    for type_, got, want in zip(vector.task.judged, results, own, strict=True):
        is_judged = type_.dtype.is_float and vector.distribution.is_ordinary
        count = int(got.float().isnan().count_nonzero()) if is_judged else 0
        if count and want.float().isfinite().all():
            raise vector.wrong(
                f"{count:,} of the {got.numel():,} elements of '{type_.name}' are NaN, and none "
                "of the reference's. Look for elements that it does not write."
            )


def _fault(vector: TestVector, draws: _Draws, results: Results) -> tuple[str, float]:
    """Beside it, how many independent numbers the best-supplied random result has."""
    statistics = draws.statistics(results, is_judged=True)
    found = _values(statistics)
    for count, deviations in _LOOKS:
        usual = draws.usual(vector, count)
        moved = _moved_by_one_number(statistics, usual)
        numbers = max(
            (1 / moved[at] for at, r in enumerate(draws.ranges) if r.varies), default=math.inf
        )
        floor = found.new_tensor([s.slack + _RARE_NUMBERS * moved[at] for at, s in statistics])
        allowed = deviations * usual.std(0) + floor
        is_off = (found > usual.mean(0) + allowed) & (found > usual.amax(0) + floor)
        is_in_doubt = _is_typical(vector) and numbers < _FEWEST_NUMBERS and count < _LOOKS[1][0]
        if not is_off.any() and not is_in_doubt:
            return "", numbers
    worst = int(((found - usual.mean(0)) / allowed).where(is_off, 0).argmax())
    index, statistic = statistics[worst]
    sign = -1 if found[worst] + usual[:, worst].mean() < 0 else 1
    mine, theirs = (f"{sign * value + 0:.1%}" for value in (found[worst], usual[:, worst].mean()))
    return (
        f"the reference is random, and '{vector.task.judged[index].name}' is neither its result "
        f"for the same seed nor like those for {_FIRST_DRAWS + len(usual)} others.\n"
        f"{statistic.says.format(mine)}, where the reference has {theirs} ± {allowed[worst]:.1%}."
    ), numbers


def _moved_by_one_number(
    statistics: list[tuple[int, _Statistic]], usual: torch.Tensor
) -> dict[int, float]:
    """For each result, the share of its elements that one random number decides, as one does for
    a whole channel in spatial dropout. A share of m among n such groups has variance m(1-m)/n."""
    moved: dict[int, float] = {}
    columns = zip(statistics, usual.mean(0).tolist(), usual.var(0).tolist(), strict=True)
    for (at, statistic), mean, variance in columns:
        share = variance / (mean * (1 - mean)) if statistic.is_share and 0 < mean < 1 else 0.0
        moved[at] = max(moved.get(at, 0.0), share, 1 / statistic.count)
    return moved


def _fixed(vector: TestVector, draws: _Draws, results: Results) -> list[int]:
    """The results that are off, and that no seed changes. A few elements may be so by chance."""

    def candidates() -> list[int]:
        is_sure = any(r.varies or r.type.numel >= FEWEST_ELEMENTS for r in draws.ranges)
        return [
            at
            for at, range_ in enumerate(draws.ranges if is_sure else ())
            if not range_.varies and vector.expected[at].off(results[at]) is not None
        ]

    if not vector.distribution.is_ordinary or not candidates():
        return []
    draws.usual(vector, _LOOKS[-1][0])
    return candidates()


def _require_same_numbers(vector: TestVector, results: Results, same_numbers: Comparator) -> None:
    try:
        same_numbers(vector, results)
    except Wrong:
        raise Refused(
            "The reference is random, and it draws other numbers. To judge their distribution, "
            f"take a case whose result has {FEWEST_ELEMENTS} elements or more, with numbers of "
            "their own.",
            "no-inputs",
        ) from None
