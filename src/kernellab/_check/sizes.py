"""The sizes that the lab chooses: awkward ones, huge ones, and small ones for slow devices."""

import bisect
import itertools
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from kernellab._model.cases import Case
from kernellab._model.device import DeviceInfo
from kernellab._model.errors import UsageError
from kernellab._model.formula import Formula, Value
from kernellab._model.problem import Problem
from kernellab._model.task import Task, TensorType, tensor_types

# Each row gives the last axis, the one before it, and so on.
_AWKWARD = (
    (1, 1, 1),
    (31, 13, 7),
    (65, 257, 129),
    (255, 63, 127),
    (128, 256, 384),
    (200, 1000, 136),
    (4099, 67, 3),
)
_AWKWARD_ALONE = (1, 31, 129, 1023, 4096, 4097, 100_003)
_AWKWARD_ELEMENTS = 2**19
_MOST_DEGENERATE = 4
_FEW_AXES = 4
_HUGE_ELEMENTS = 2**31 + 4096
_SEARCH_STEPS = 20_000
_SPARE_VALUES = 3
"""A pool has a few more places than are taken, so that some must stay as they were."""


def is_allowed(requires: str | None, case: Case, info: DeviceInfo) -> bool:
    return not requires or bool(Formula(requires)(info.variables(case)))


class Sizes:
    """Chooses cases like `model` that the problem and an implementation's `requires` allow."""

    def __init__(
        self, problem: Problem, model: Case, requires: str | None, info: DeviceInfo
    ) -> None:
        self.problem, self.model, self.info = problem, model, info
        self.requires = Formula(requires or "True")
        self.axes = problem._parsed.axes

    def awkward(self) -> list[Case]:
        """1, primes, one either side of a tile, and whole tiles."""
        cases = []
        rows = [(n,) for n in _AWKWARD_ALONE] if len(self.axes) == 1 else _AWKWARD
        flags = [name for name, value in self.model.values.items() if isinstance(value, bool)]
        scalars = self.problem._parsed.scalars.items()
        words = {name: scalar.choices for name, scalar in scalars if scalar.choices}
        for index, row in enumerate(rows):
            values = dict(self.model.values)
            values.update(zip(reversed(self.axes), itertools.cycle(row)))
            values.update({flag: bool(index >> i % 3 & 1) for i, flag in enumerate(flags)})
            values.update({name: each[index % len(each)] for name, each in words.items()})
            values = self._cut(values, 2 + index % 2)
            # `requires` may rule out these flags and words at every size.
            sizes = {axis: values[axis] for axis in self.axes}
            case = self._nearest(values, _AWKWARD_ELEMENTS)
            if not case and self.problem.requires and (flags or words):
                case = self._nearest(self.model.values | sizes, _AWKWARD_ELEMENTS)
            if case and case not in cases:
                cases.append(case)
        degenerate = [few for case in cases[1:2] for few in self._degenerate(case)]
        return [*cases[:-1], *degenerate, *cases[-1:]]  # What cannot run is compiled at the last.

    def _cut(self, values: dict[str, Value], length: int) -> dict[str, Value]:
        """Shortens axes from the first on, until the tensors are small."""
        cut = dict(values)
        for axis in self.axes[:-1]:
            if self._elements(cut) > _AWKWARD_ELEMENTS:
                cut[axis] = length
        # An axis may have been cut for the sake of a tensor that lacks it, as most are among many.
        for axis in self.axes:
            is_spared = self._elements({**values, axis: length}) == self._elements(values)
            if len(self.axes) <= _FEW_AXES and not is_spared:
                continue
            if 0 < self._elements({**cut, axis: values[axis]}) <= _AWKWARD_ELEMENTS:
                cut[axis] = values[axis]
        return cut

    def _degenerate(self, case: Case) -> Iterator[Case]:
        """Each axis alone at 1. Then at 0, those that count the rows of an input."""
        for axis in self.axes[:_MOST_DEGENERATE] if len(self.axes) > 1 else ():
            if self._fits(one := {**case.values, axis: 1}):
                yield self._case(one)
        signature = self.problem._parsed
        inputs = [p.axes for p in signature.tensors if p not in signature.outputs]
        least = min(2, max(map(len, inputs), default=0))
        firsts = dict.fromkeys(axes[0].text for axes in inputs if axes and len(axes) >= least)
        for axis in [axis for axis in firsts if axis in self.axes][:2]:
            with suppress(UsageError):
                if self.requires(self.info.variables(none := self._case({**case.values, axis: 0}))):
                    yield Task.of(self.problem, none).case

    def changed(self, name: str, value: Value) -> Case | None:
        """The model with one value changed, if that is allowed."""
        values = {**self.model.values, name: value}
        return self._case(values) if self._fits(values) else None

    def huge(self) -> Case | None:
        """The first axis grows until a tensor has more elements than 32 bits can index."""
        for axis in self.axes:
            values = {**self.model.values, **dict.fromkeys(self.axes, 64)}
            low, high = 1, _HUGE_ELEMENTS
            while low < high:
                values[axis] = middle = (low + high) // 2
                enough = self._elements(values) >= _HUGE_ELEMENTS
                low, high = (low, middle) if enough else (middle + 1, high)
            case = self._nearest({**values, axis: low})
            if case and self._elements(case.values) > 2**31:
                return case
        return None

    def shrunk(self, elements: int) -> Case | None:
        """The model with its longest axes halved until no tensor has more than `elements`."""
        values = dict(self.model.values)
        if self._elements(values) <= elements:
            return self.model
        while self._elements(values) > elements:
            longest = max((int(values[axis]) for axis in self.axes), default=0)
            if longest <= 1:
                return None
            values |= {axis: (longest + 1) // 2 for axis in self.axes if values[axis] == longest}
        case = self._nearest(values)
        return case if case and self._elements(case.values) <= elements else None

    def capped(self, case: Case, length: int) -> Case | None:
        """The nearest that is allowed, with no axis much longer than that."""
        cut = {axis: min(int(case.values[axis]), length) for axis in self.axes}
        found = self._nearest(case.values | cut)
        is_cut = found and all(int(found.values[a]) <= int(case.values[a]) for a in self.axes)
        return found if is_cut else None

    def _case(self, values: dict[str, Value]) -> Case:
        return replace(self.model, values=values, chosen_by_lab=True, named=False)

    def _types(self, values: dict[str, Value]) -> list[TensorType]:
        """Empty if the signature has no meaning there."""
        case = self._case(values)
        try:
            inputs, outputs = tensor_types(self.problem._at(case), case)
        except UsageError:
            return []
        return [*inputs, *outputs]

    def _elements(self, values: dict[str, Value]) -> int:
        return max((type_.numel for type_ in self._types(values)), default=0)

    def _is_required(self, values: dict[str, Value]) -> bool:
        """Whether all holds, but for the room that `unique` needs."""
        signature, case = self.problem._parsed, self._case(values)
        formulas = [axis for p in signature.tensors for axis in p.axes]
        try:
            values = signature.with_defaults(values)
            return (
                bool(self.requires(self.info.variables(case)))
                and self.problem._allows(case)
                and all(axis.divides_exactly(values) and axis(values) >= 1 for axis in formulas)
            )
        except UsageError:
            return False

    def _fits(self, values: dict[str, Value]) -> bool:
        try:
            return self._is_required(values) and bool(Task.of(self.problem, self._case(values)))
        except UsageError:
            return False

    def _nearest(self, values: dict[str, Value], elements: int = 0) -> Case | None:
        """The allowed case that differs from `values` in the fewest axes."""
        is_unique = any(p.order.unique for p in self.problem._parsed.tensors)
        for other in itertools.islice(self._nearby(values), _SEARCH_STEPS):
            if self._fits(other):
                return self._case(other)
            if is_unique and self._is_required(other) and (roomy := self._roomy(other, elements)):
                return self._case(roomy)
        return None

    def _roomy(self, values: dict[str, Value], elements: int) -> dict[str, Value] | None:
        """Gives unique tensors enough values: a larger domain if no tensor then outgrows
        `elements` or the largest so far, and else fewer elements."""
        most = max(elements, self._elements(values))
        parameters = {p.name: p for p in self.problem._parsed.tensors}
        while lacking := self._lacking(values):
            name = next(iter(lacking))
            parameter = parameters[name]
            counted = parameter.axes if parameter.order.unique == "overall" else parameter.axes[-1:]
            counts = [axis for axis in self.axes if any(axis in f.names for f in counted)]
            pools = [a for a in self.axes if any(a in f.names for f in parameter.domain or ())]
            grown = (self._grown(values, name, a, most) for a in pools if a not in counts)
            halved = (
                {**values, axis: size}
                for axis in sorted(counts, key=lambda axis: -int(values[axis]))
                for size in range(int(values[axis]) // 2, 0, -1)[:256]
            )
            changes = itertools.chain(filter(None, grown), halved)
            if not (changed := next(filter(self._is_required, changes), None)):
                return None
            values = changed
        return values if self._fits(values) else None

    def _lacking(self, values: dict[str, Value]) -> dict[str, int]:
        return {t.name: t.lacking_values for t in self._types(values) if t.lacking_values}

    def _grown(
        self, values: dict[str, Value], name: str, axis: str, elements: int
    ) -> dict[str, Value] | None:
        def at(size: int) -> dict[str, Value]:
            return {**values, axis: size}

        sizes = range(int(values[axis]), 64 * elements)
        enough = bisect.bisect(sizes, False, key=lambda n: name not in self._lacking(at(n)))
        larger = map(at, sizes[enough + _SPARE_VALUES :][:256])
        found = next(filter(self._is_required, larger), None)
        is_small = found and 0 < self._elements(found) <= elements
        return found if found and is_small and name not in self._lacking(found) else None

    def _nearby(self, values: dict[str, Value]) -> Iterator[dict[str, Value]]:
        signature, related = self.problem._parsed, Formula(self.problem.requires or "True")
        derived = [a for p in signature.tensors for a in p.axes if not a.text.isalnum()]
        derived += [scalar.formula for scalar in signature.scalars.values() if scalar.formula]
        formulas = [self.requires, related, *derived]
        bound = [axis for axis in self.axes if any(axis in f.names for f in formulas)]
        constants = {n for formula in formulas for n in formula.integers if n > 0}
        named = {name for formula in formulas for name in formula.names} - {*self.axes}
        constants |= {n for name in named if type(n := values.get(name)) is int and n > 0}

        def options(axis: str) -> list[int]:
            size = int(values[axis])
            steps = constants | {int(values[other]) for other in bound if values[other]}
            sizes = {-(-size // step) * step for step in steps} | steps
            sizes |= {n + d for n in constants for d in (-1, 1)} | {1 << (size - 1).bit_length()}
            if model := int(self.model.values[axis]):
                sizes.add(model)
            # With "h % hk == 0", a kernel that mixes up the groups is right where h equals hk.
            others = [other for other in bound if other in related.names and other != axis]
            alike = {int(values[other]) for other in others if axis in related.names}
            sizes |= {2 * n for n in alike}
            return sorted(sizes - {0, size}, key=lambda n: (n < size, n in alike, abs(n - size)))

        for count in range(len(bound) + 1):
            for changed in itertools.combinations(bound, count):
                for sizes in itertools.product(*map(options, changed)):
                    yield {**values, **dict(zip(changed, sizes, strict=True))}
