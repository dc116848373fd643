"""What a kernel needs in production, beside being right. Each is tried on a right one."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import msgspec
import torch

from kernellab._check.bound_impl import BoundImpl
from kernellab._check.checker import Checker, compiled_graphs
from kernellab._check.failures import Refused, Wrong
from kernellab._check.guarded_buffers import GuardedBuffers
from kernellab._check.inputs import NORMAL, draw
from kernellab._check.oracle import Oracle
from kernellab._check.reference import Reference
from kernellab._check.sizes import is_allowed
from kernellab._check.tensors import bits, same_bits
from kernellab._check.vectors import TestVector
from kernellab._model.run import Property
from kernellab._model.signature import TensorParameter
from kernellab._model.steps import Step
from kernellab._model.task import Task
from kernellab._runtimes.graphs import captured

_MOST_WITH_NAN = 6
_MOST_DIFFERENTIATED = 1 << 24


class Untested(Exception):
    """The problem or the device gives the property no meaning."""


def _nan(checker: Checker, source: Oracle, bound: BoundImpl) -> None:
    task, [first] = source.task, source.first(1)
    names = [
        t.name
        for t in task.drawn
        if t.dtype.is_float and t.numel and not t.domain and t.name not in task.exact + task.scratch
    ]
    has_floats, tried = any(t.dtype.is_float for t in task.judged), False
    takes_nan = (
        has_floats and not first.is_random and source.traits and not source.traits.asserts_a_range
    )
    for name in names[:_MOST_WITH_NAN] if takes_nan else ():
        flat = bits(tensor := first.inputs[name].clone(memory_format=torch.contiguous_format))
        flat = flat.view(-1)
        flat[len(flat) * 5 // 13] = flat[-1] = bits(torch.tensor(torch.nan).to(tensor.dtype)).item()
        vector = replace(first, inputs={**first.inputs, name: tensor})
        if not (wanted := source.own_results(vector.inputs, vector.seed)):
            continue
        for type_, want, got in zip(task.judged, wanted, checker.call(bound, vector), strict=True):
            theirs, ours = (t.float().isnan() for t in (want, got))
            lost, more = (int(m.count_nonzero()) for m in (theirs & ~ours, ours & ~theirs))
            if lost or more:
                how = f"misses {lost:,}" if lost else f"also reaches {more:,} other"
                raise Wrong(f"NaN in '{name}' {how} elements of '{type_.name}'.")
        tried = True
    if not tried:
        raise Untested
    for name, is_unused in _unused(source, first, names, checker.buffers.runtime.device):
        tensor = first.inputs[name].masked_fill(is_unused, torch.nan)
        vector = replace(first, inputs={**first.inputs, name: tensor})
        wanted = source.own_results(vector.inputs, vector.seed)
        if wanted and not _has_nan(wanted) and _has_nan(checker.call(bound, vector)):
            raise Wrong(f"NaN in elements of '{name}' that the reference ignores reaches a result.")


def _has_nan(results: list[torch.Tensor]) -> bool:
    return any(result.float().isnan().any() for result in results)


def _unused(
    source: Oracle, vector: TestVector, names: list[str], device: torch.device
) -> Iterator[tuple[str, torch.Tensor]]:
    """What indices, lengths and masks pass over, such as a cache's free slots, has no gradient."""
    task = source.task
    selects = any(not t.dtype.is_float for t in task.inputs)
    if task.backward or not selects or task.largest_numel > _MOST_DIFFERENTIATED:
        return
    try:
        task = Task.of(task.problem, task.case, backward=True)
        inputs = draw(task, NORMAL, vector.seed, device) | vector.inputs
        results = Reference(task, device)(inputs, vector.seed)[-len(task.differentiated) :]
    except Exception:  # Not every reference can be differentiated.
        return
    for type_, gradient in zip(task.differentiated, results, strict=False):
        if type_.name in names and gradient.itemsize > 1 and (is_unused := gradient == 0).any():
            yield type_.name, is_unused


def _strides(checker: Checker, source: Oracle, bound: BoundImpl) -> None:
    own, [first], info = checker.buffers, source.first(1), checker.buffers.runtime.info
    task = replace(own.task, case=msgspec.structs.replace(own.task.case, layout="strided"))
    if not is_allowed(bound.impl.requires, task.case, info):
        raise Refused(f"It requires {bound.impl.requires}.", "requires")
    gaps, permuted = (GuardedBuffers(task, own.runtime, own.announce) for _ in range(2))
    for name, shape in own.shapes.items():
        reverse = torch.empty(shape.sizes[::-1], device="meta").stride()[::-1]
        may_turn = any(t.name == name and t.kind != "complex" for t in task.drawn)
        permuted.shapes[name] = replace(shape, strides=reverse) if may_turn else shape
    layouts = {"with gaps between their elements": gaps, "whose axes lie in reverse": permuted}
    refusal = None
    for what, buffers in layouts.items():
        try:
            if buffers.shapes != own.shapes:
                checker.compare(first, checker.beside(buffers).call(bound, first))
        except Wrong as wrong:
            raise wrong.after(f"It is wrong on inputs {what}. ") from None
        except Refused as refused:
            refusal = refused
        buffers.by_name.clear()
    _require_layout(own, source, bound, first)
    if refusal:
        raise refusal


def _require_layout(
    buffers: GuardedBuffers, source: Oracle, bound: BoundImpl, vector: TestVector
) -> None:
    def order(tensor: torch.Tensor) -> list[int]:
        axes = [axis for axis in range(tensor.ndim) if tensor.size(axis) > 1]
        return sorted(axes, key=tensor.stride, reverse=True)

    if bound.fills or source.task.backward:
        return
    wanted = source.own_results(buffers.load(bound, vector).tensors, vector.seed) or []
    results = buffers.run(buffers.load(bound, vector))
    for type_, want, got in zip(source.task.outputs, wanted, results, strict=False):
        if order(got) != order(want) and all(want.stride()):
            raise Wrong(
                f"'{type_.name}' has strides {got.stride()}, and the reference's {want.stride()}."
            )


def _batch_invariant(checker: Checker, source: Oracle, bound: BoundImpl) -> None:
    """The last rows alone must give the bits that they gave among all."""
    task, [first], runtime = source.task, source.first(1), checker.buffers.runtime
    axis, places = _batch_axis(task)
    rows, whole, tried = int(task.case.values[axis]), checker.call(bound, first), False
    for count in sorted({n for n in (1, rows // 16, rows // 2) if 0 < n < rows}):
        case = msgspec.structs.replace(
            task.case, values={**task.case.values, axis: count}, chosen_by_lab=True
        )
        if not is_allowed(bound.impl.requires, case, runtime.info) or not task.problem._allows(
            case
        ):
            continue
        smaller, start = Task.of(task.problem, case), rows - count
        inputs = {
            name: tensor.narrow(places[name], start, count) if name in places else tensor
            for name, tensor in first.inputs.items()
        }
        checker.buffers.announce(Step("running the reference"))
        try:
            alone = Reference(smaller, runtime.device)(inputs, first.seed)
        except Exception:
            raise Untested from None
        pairs = zip(alone, first.expected, strict=True)
        if not all(_is_alike(own, expected.truth[start:]) for own, expected in pairs):
            raise Untested  # The rows depend on one another by the problem's own meaning.
        vector = TestVector(smaller, first.distribution, first.seed, inputs)
        other = checker.beside(checker.buffers.within(smaller))
        with suppress(Refused):
            results = other.call(bound.remade(task=smaller), vector, guard=not compiled_graphs())
            if not all(
                same_bits(got, want[start:]) for got, want in zip(results, whole, strict=True)
            ):
                raise Wrong(
                    f"The same rows give other bits at {axis}={count} than at {axis}={rows}."
                )
            tried = True
    if not tried:
        raise Untested


def _batch_axis(task: Task) -> tuple[str, dict[str, int]]:
    """The axis that all results begin with, and its place in each input that has it."""
    signature = task.problem._parsed
    inputs = [p for p in signature.inputs if isinstance(p, TensorParameter)]
    results = [*signature.outputs, *(p for p in inputs if p.name in task.problem.mutates)]
    firsts = {p.axes[0].text if p.axes and not _is_swapped(p, 0) else "" for p in results}
    axis, places = firsts.pop(), {}
    if firsts or axis not in signature.axes or task.backward:
        raise Untested
    for parameter in (*inputs, *signature.outputs):
        uses = [at for at, formula in enumerate(parameter.axes) if axis in formula.names]
        in_domain = any(axis in end.names for end in parameter.domain or ())
        if in_domain or [parameter.axes[at].text for at in uses] not in ([], [axis]):
            raise Untested
        for at in uses:
            is_swapped = _is_swapped(parameter, at)
            places[parameter.name] = 2 * len(parameter.axes) - 3 - at if is_swapped else at
    return axis, places


def _is_swapped(parameter: TensorParameter, at: int) -> bool:
    return parameter.transposed and at >= len(parameter.axes) - 2


def _is_alike(got: torch.Tensor, want: torch.Tensor) -> bool:
    """Up to rounding, and a few values that it flips."""
    share = 0.02 if got.itemsize > 1 else 0.2
    got, want = (tensor.double().nan_to_num(0, 0, 0) for tensor in (got, want))
    return got.shape == want.shape and bool((got - want).abs().sum() <= share * want.abs().sum())


def _graph(checker: Checker, source: Oracle, bound: BoundImpl) -> None:
    buffers = checker.buffers
    if buffers.runtime.device.type != "cuda" or bound.queue or bound.interpreted:
        raise Untested
    vectors = source.first(2)
    call = buffers.load(bound, vectors[0])
    with buffers.blaming(bound, "being captured in a graph"):
        graph, returned = captured(call.stage)
    buffers.poison(call, bound.results(returned, call.tensors))
    call = buffers.load(bound, vectors[-1])
    with buffers.blaming(bound, "being replayed in a graph"):
        graph.replay()
    try:
        checker.compare(vectors[-1], bound.results(returned, call.tensors))
    except Wrong as wrong:
        raise wrong.after(
            "Its graph replays wrong on new values: it launches on another stream than the "
            "current one, or its host code reads the inputs. "
        ) from None


PROPERTIES: dict[Property, Callable[[Checker, Oracle, BoundImpl], None]] = {
    "nan": _nan,
    "strides": _strides,
    "batch_invariant": _batch_invariant,
    "graph": _graph,
}
"""Each raises a Failure unless it holds. The check itself shows the other two."""
