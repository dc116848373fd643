"""A problem at one case: every shape and type is known."""

import functools
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from kernellab._model.cases import Case
from kernellab._model.dtypes import DTYPES, ENCODINGS, TF32, DType, Encoding
from kernellab._model.errors import UsageError
from kernellab._model.formula import Formula, Value
from kernellab._model.problem import Problem
from kernellab._model.signature import TYPE_VARIABLE, Order, TensorParameter

INCOMING_GRADIENTS = "grad"
"""Stands for the gradients of all outputs, among the tensors that a call may overwrite."""

_MOST_BYTES = 2**50


@dataclass(frozen=True)
class TensorType:
    """With an `encoding`, `dtype` and `shape` are those in which the lab holds it."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    transposed: bool = False
    domain: tuple[float, float] | None = None
    sentinel: float | None = None
    order: Order = field(default_factory=Order)
    encoding: Encoding | None = None

    @property
    def kind(self) -> str | None:
        return self.encoding.kind if self.encoding else None

    @property
    def type_name(self) -> str:
        return (self.encoding or self.dtype).name

    @property
    def stated_shape(self) -> tuple[int, ...]:
        return self.shape[:-1] if self.kind == "complex" else self.shape

    @property
    def whole_domain(self) -> range:
        assert self.domain
        return range(math.ceil(self.domain[0]), math.ceil(self.domain[1]))

    @property
    def part_count(self) -> int:
        """Of splits."""
        return self.shape[-1] - (not self.order.omits_start)

    @property
    def lacking_values(self) -> int:
        """How many more its domain needs, if it is to be unique."""
        if not self.order.unique:
            return 0
        needed = self.numel if self.order.unique == "overall" else self.shape[-1]
        return max(0, needed - (self.whole_domain.stop - self.whole_domain.start))

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.numel * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.type_name}[{','.join(map(str, self.stated_shape))}]"


@dataclass(frozen=True)
class Task:
    """
    Attributes:
        tolerance: A relative error that is allowed in floating-point results of any type.
        scratch: The inputs that a call may overwrite, and that are not judged.
        exact: Floating-point inputs that hold masks or indices, which no rounding touches.
    """

    problem: Problem
    case: Case
    inputs: tuple[TensorType, ...]
    outputs: tuple[TensorType, ...]
    backward: bool = False
    tolerance: float = 0.0
    scratch: tuple[str, ...] = ()
    exact: tuple[str, ...] = ()

    @classmethod
    def of(cls, problem: Problem, case: Case, *, backward: bool = False) -> "Task":
        problem = problem._at(case)
        problem._require_allowed(case)
        inputs, outputs = tensor_types(problem, case)
        for type_ in inputs:
            _require_possible(type_, case)
        task = cls(problem, case, tuple(inputs), tuple(outputs), backward)
        in_place = set(problem.mutates) - set(problem._buffers)
        if backward and (in_place or not task.differentiated or not task.output_gradients):
            raise UsageError(
                "--backward needs a problem with floating-point inputs and outputs, "
                "and with no update in place."
            )
        return task

    @functools.cached_property
    def values(self) -> dict[str, Value]:
        """What formulas see."""
        return self.problem._parsed.with_defaults(self.case.values)

    @functools.cached_property
    def scalars(self) -> dict[str, Any]:
        """As functions get them, but for those that the problem's `inputs` gives."""
        scalars = self.problem._parsed.scalars.items()
        return {name: p.passed(self.values[name]) for name, p in scalars if name in self.values}

    @functools.cached_property
    def arguments(self) -> dict[str, Any]:
        """All that a function may get beside the tensors: axes, scalars, and None for a tensor."""
        absent = [name for name in self.problem._parsed.optional if not self.values[name]]
        return {**self.values, **self.scalars, **dict.fromkeys(absent)}

    @property
    def mutated(self) -> list[TensorType]:
        return [t for t in self.inputs if t.name in self.problem.mutates]

    @property
    def writable(self) -> tuple[str, ...]:
        return (*self.problem.mutates, *self.scratch)

    @property
    def differentiated(self) -> list[TensorType]:
        named = [t for t in self.inputs if t.name in self.problem.grads] or self.inputs
        return [t for t in named if self.backward and _has_gradient(t) and t not in self.mutated]

    @property
    def output_gradients(self) -> list[TensorType]:
        return [_gradient(t) for t in self.outputs if self.backward and _has_gradient(t)]

    @property
    def drawn(self) -> list[TensorType]:
        """The tensors that a test vector fills with values."""
        return [*self.inputs, *self.output_gradients]

    @property
    def judged(self) -> list[TensorType]:
        """The tensors that a call's verdict rests on."""
        return [*self.outputs, *self.mutated, *map(_gradient, self.differentiated)]

    @property
    def is_empty(self) -> bool:
        """Whether there is no element to judge."""
        return not any(type_.numel for type_ in self.judged)

    @property
    def precision(self) -> str | None:
        return self.problem.precision or (TF32 if self.case.dtype == TF32 else None)

    @property
    def nbytes(self) -> int:
        """Of all inputs and results."""
        return sum(t.nbytes for t in (*self.drawn, *self.judged))

    @property
    def flops(self) -> float | None:
        return self._stated(self.problem.flops)

    @property
    def traffic_bytes(self) -> int:
        """Unless a formula states it: each input read once, and each result written once."""
        stated = self._stated(self.problem.bytes)
        return self.nbytes if stated is None else round(stated)

    def _stated(self, work: object) -> float | None:
        """It describes the forward pass. A function needs the inputs."""
        if work is None or callable(work) or self.backward:
            return None
        return float(Formula(str(work))(self.values))

    @property
    def largest_numel(self) -> int:
        return max(t.numel for t in (*self.inputs, *self.outputs))

    @property
    def longest_axis(self) -> int:
        return max((length for t in self.inputs for length in t.shape), default=1)

    @functools.cached_property
    def contracted_length(self) -> int:
        """The terms of the matrix products that may lie behind one result, or 1 with none.

        A product sums over the axes that two inputs share and the results lack. The errors of
        products in a chain add up, so their lengths do too. `[n,n] [n,n] -> [n,n]` may as well work
        by elements, so it counts only if the problem's flops are those of a product.
        """
        flops, results = replace(self, backward=False).flops or 0, [t.numel for t in self.outputs]
        is_product = flops >= self.possible_contracted_length * max(results, default=0)
        return self._summed_length(over_squares=is_product)

    @functools.cached_property
    def possible_contracted_length(self) -> int:
        """The same, if every square matrix takes part in a product."""
        return self._summed_length(over_squares=True)

    def _summed_length(self, *, over_squares: bool) -> int:
        signature = self.problem._parsed
        tensors = [p for p in signature.inputs if isinstance(p, TensorParameter)]
        tensors = [p for p in tensors if p.name not in self.problem._buffers]
        results = [*signature.outputs, *(p for p in tensors if p.name in self.problem.mutates)]
        # Numbers, and the axes of an update in place, cannot tell a square's two sides apart.
        squares = {axis for p in tensors for axis in p.axes if p.axes.count(axis) > 1}
        kept = {axis for p in results for axis in p.axes} - squares
        stated = set() if over_squares else {axis for p in signature.outputs for axis in p.axes}
        named = {name for axis in kept | stated for name in axis.names}
        sums = {
            frozenset(axis for axis in {*a.axes} & {*b.axes} - kept if named.isdisjoint(axis.names))
            for a, b in itertools.combinations(tensors, 2)
        }
        # Two weights of one shape, such as a gate and its partner, are not multiplied together.
        least = [axes for axes in sums if axes and not any(s and s < axes for s in sums)]
        lengths = [math.prod(int(axis(self.values)) for axis in axes) for axes in least]
        return sum(length for length in lengths if length > 1) or 1


def _has_gradient(tensor: TensorType) -> bool:
    return tensor.dtype.is_float and tensor.dtype.itemsize > 1


def _gradient(tensor: TensorType) -> TensorType:
    return TensorType(f"gradient of {tensor.name}", tensor.dtype, tensor.shape)


def tensor_types(problem: Problem, case: Case) -> tuple[list[TensorType], list[TensorType]]:
    """The inputs and the outputs, whether or not the problem allows the case."""
    signature = problem._parsed
    values = signature.with_defaults(case.values)
    inputs = [p for p in signature.inputs if isinstance(p, TensorParameter)]
    return (
        [_resolve(p, case, values) for p in inputs if not p.optional or values[p.name]],
        [_resolve(p, case, values) for p in signature.outputs],
    )


def _require_possible(type_: TensorType, case: Case) -> None:
    where = f"In the case \"{case}\", '{type_.name}'"
    if (type_.order.unique or type_.order.splits) and type_.dtype.is_float:
        raise UsageError(f"{where} is {type_}. Only integers can be unique or splits.")
    if type_.lacking_values:
        domain = type_.whole_domain
        raise UsageError(
            f"{where} is {type_} and unique, and its domain {domain.start}..{domain.stop} lacks "
            f"{type_.lacking_values:,} values for that. Choose other sizes."
        )
    if type_.order.splits and type_.part_count < min(1, type_.whole_domain.stop - 1):
        raise UsageError(f"{where} is {type_}, too short to split anything. Give it a part.")


def _resolve(parameter: TensorParameter, case: Case, values: Mapping[str, Value]) -> TensorType:
    where = f"In the case \"{case}\", '{parameter.name}'"
    name = str(case.dtype) if parameter.dtype == TYPE_VARIABLE else parameter.dtype
    encoding = ENCODINGS.get(name)
    dtype = encoding.held_as if encoding else DTYPES["f32" if name == TF32 else name]
    shape = []
    for axis in parameter.axes:
        length = axis(values)
        if not isinstance(length, int | float) or not 0 <= length < 2**63 or length % 1:
            raise UsageError(f"{where} has an axis {axis} = {length}. Choose other sizes.")
        shape.append(int(length))
    if parameter.transposed:
        shape[-2:] = shape[-1], shape[-2]
    kind = encoding and encoding.kind
    shape += [2] * (kind == "complex")
    if kind not in (None, "unsigned") and (
        parameter.order or parameter.sentinel or (parameter.domain and kind == "packed")
    ):
        raise UsageError(f"{where} is {name}, which cannot keep its statement. Take another type.")
    domain = None
    if parameter.domain:
        domain = low, high = parameter.domain[0](values), parameter.domain[1](values)
        numbers = all(isinstance(end, int | float) and math.isfinite(end) for end in domain)
        is_real = dtype.is_float or kind == "exponent"
        if not numbers or not (low if is_real else math.ceil(low)) < high:
            raise UsageError(f"{where} has the empty domain {low}..{high}. Its end is left out.")
    if math.prod(filter(None, shape)) * dtype.itemsize >= _MOST_BYTES:
        raise UsageError(f"{where} is larger than any machine's memory. Choose smaller sizes.")
    return TensorType(
        parameter.name,
        dtype,
        tuple(shape),
        parameter.transposed,
        domain,
        parameter.sentinel(values) if parameter.sentinel else None,
        parameter.order,
        encoding,
    )
