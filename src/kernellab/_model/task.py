"""A problem at one case: every shape and type is known."""

import functools
import itertools
import math
from dataclasses import dataclass, replace

from kernellab._model.cases import Case
from kernellab._model.dtypes import DTYPES, TF32, DType
from kernellab._model.errors import UsageError
from kernellab._model.formula import Formula, Value
from kernellab._model.problem import Problem
from kernellab._model.signature import TYPE_VARIABLE, TensorParameter

INCOMING_GRADIENTS = "grad"
"""Stands for the gradients of all outputs, among the tensors that a call may overwrite."""

_MOST_BYTES = 2**50


@dataclass(frozen=True)
class TensorType:
    name: str
    dtype: DType
    shape: tuple[int, ...]
    transposed: bool = False
    domain: tuple[float, float] | None = None
    sentinel: float | None = None

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.numel * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype.name}[{','.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Task:
    """
    Attributes:
        tolerance: A relative error that is allowed in floating-point results of any type.
        scratch: The inputs that a call may overwrite, and that are not judged.
        exact: Floating-point inputs that hold masks or indices, which no rounding touches.
        is_random: Whether the results depend on torch's seed.
    """

    problem: Problem
    case: Case
    inputs: tuple[TensorType, ...]
    outputs: tuple[TensorType, ...]
    backward: bool = False
    tolerance: float = 0.0
    scratch: tuple[str, ...] = ()
    exact: tuple[str, ...] = ()
    is_random: bool = False

    @classmethod
    def of(cls, problem: Problem, case: Case, *, backward: bool = False) -> "Task":
        problem = problem._at(case)
        signature = problem._parsed
        inputs = [_resolve(p, case) for p in signature.inputs if isinstance(p, TensorParameter)]
        outputs = [_resolve(p, case) for p in signature.outputs]
        task = cls(problem, case, tuple(inputs), tuple(outputs), backward)
        if backward and (problem.mutates or not task.differentiated or not task.output_gradients):
            raise UsageError(
                "--backward needs a problem with floating-point inputs and outputs, "
                "and with no update in place."
            )
        return task

    @property
    def scalars(self) -> dict[str, Value]:
        return {name: self.case.values[name] for name in self.problem._parsed.scalars}

    @property
    def mutated(self) -> list[TensorType]:
        return [t for t in self.inputs if t.name in self.problem.mutates]

    @property
    def writable(self) -> tuple[str, ...]:
        return (*self.problem.mutates, *self.scratch)

    @property
    def differentiated(self) -> list[TensorType]:
        named = [t for t in self.inputs if t.name in self.problem.grads] or self.inputs
        return [t for t in named if self.backward and _has_gradient(t)]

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
    def precision(self) -> str | None:
        return self.problem.precision or (TF32 if self.case.dtype == TF32 else None)

    @property
    def nbytes(self) -> int:
        """The least traffic: each input read once, and each result written once."""
        return sum(t.nbytes for t in (*self.drawn, *self.judged))

    @property
    def flops(self) -> float | None:
        if self.problem.flops is None or self.backward:
            return None
        return float(Formula(str(self.problem.flops))(self.case.values))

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
        lengths = [math.prod(int(axis(self.case.values)) for axis in axes) for axes in least]
        return sum(length for length in lengths if length > 1) or 1

    def in_order(self, tensors: dict[str, object]) -> list[object]:
        """The tensors and the scalars, as the signature lists them."""
        values = {**self.scalars, **tensors}
        return [values[p.name] for p in self.problem._parsed.inputs]


def _has_gradient(tensor: TensorType) -> bool:
    return tensor.dtype.is_float and tensor.dtype.itemsize > 1


def _gradient(tensor: TensorType) -> TensorType:
    return TensorType(f"gradient of {tensor.name}", tensor.dtype, tensor.shape)


def _resolve(parameter: TensorParameter, case: Case) -> TensorType:
    where = f"In the case \"{case}\", '{parameter.name}'"
    name = str(case.dtype) if parameter.dtype == TYPE_VARIABLE else parameter.dtype
    dtype = DTYPES["f32" if name == TF32 else name]
    shape = []
    for axis in parameter.axes:
        length = axis(case.values)
        if not isinstance(length, int | float) or not 0 <= length < 2**63 or length % 1:
            raise UsageError(f"{where} has an axis {axis} = {length}. Choose other sizes.")
        shape.append(int(length))
    if parameter.transposed:
        shape[-2:] = shape[-1], shape[-2]
    domain = None
    if parameter.domain:
        domain = low, high = parameter.domain[0](case.values), parameter.domain[1](case.values)
        numbers = all(isinstance(end, int | float) and math.isfinite(end) for end in domain)
        if not numbers or not (low if dtype.is_float else math.ceil(low)) < high:
            raise UsageError(f"{where} has the empty domain {low}..{high}. Its end is left out.")
    if math.prod(filter(None, shape)) * dtype.itemsize >= _MOST_BYTES:
        raise UsageError(f"{where} is larger than any machine's memory. Choose smaller sizes.")
    sentinel = parameter.sentinel(case.values) if parameter.sentinel else None
    return TensorType(parameter.name, dtype, tuple(shape), parameter.transposed, domain, sentinel)
