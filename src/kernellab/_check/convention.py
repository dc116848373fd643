"""Fitting a signature to a function's parameters, and taking its results back."""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from kernellab._check.encodings import as_held, as_stated, is_real, mismatch_of
from kernellab._check.failures import Wrong
from kernellab._check.nested_calls import NestedCall, flat_results
from kernellab._check.tensors import Tensors, torch_dtype
from kernellab._launch.kernel import Kernel
from kernellab._model.errors import Unsupported, UsageError
from kernellab._model.problem import Impl, Problem
from kernellab._model.task import Task, TensorType

_Parameter = inspect.Parameter
_POSITIONAL = (_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD)


@dataclass(frozen=True)
class Convention:
    """Which of the signature's names go by position, and which by keyword."""

    positional: tuple[str, ...]
    keywords: tuple[str, ...]
    fills: bool
    needs: tuple[str, ...] = ()
    """The tuned parameters that have no default."""

    nested: NestedCall | None = None

    def bind(self, fn: Callable[..., Any], values: dict[str, Any]) -> partial[Any]:
        if self.nested:
            return self.nested(fn, values)
        keywords = {name: values[name] for name in self.keywords}
        return partial(fn, *(values[name] for name in self.positional), **keywords)


def values_of(task: Task, tensors: Tensors) -> dict[str, Any]:
    """All that users' code may get by name, given the tensors as the lab holds them."""
    values = task.arguments | tensors
    for type_ in (*task.inputs, *task.outputs):
        if type_.encoding and type_.name in tensors:
            values[type_.name] = as_stated(tensors[type_.name], type_.encoding)
    for name in task.problem._parsed.scalars:
        if name not in values:
            raise UsageError(f"'{name}' has no value here. Add {name}=... to the case.")
        if name in tensors:
            values[name] = tensors[name].item()
    return values


def convention_of(impl: Impl, problem: Problem, is_watched: bool = False) -> Convention:
    signature = problem._parsed
    inputs = [p.name for p in signature.inputs]
    outputs = [p.name for p in signature.outputs]
    tuned = {name for config in impl._configs() for name in config}
    if isinstance(impl.fn, Kernel):
        return Convention((), (*inputs, *outputs, *signature.axes), True, tuple(tuned))
    if problem._form and not problem._form.is_flat:
        fills = impl.outputs == "filled"
        nested = NestedCall(problem._form, tuple(outputs) if fills else (), is_watched)
        return Convention((), (), fills, tuple(tuned), nested)
    try:
        target = impl.fn.forward if isinstance(impl.fn, torch.nn.Module) else impl.fn
        parameters = list(inspect.signature(target).parameters.values())
    except (TypeError, ValueError):
        fills = impl.outputs == "filled"
        return Convention((*inputs, *(outputs if fills else ())), (), fills, tuple(tuned))

    by_name = {p.name: p for p in parameters}
    takes_any = any(p.kind == _Parameter.VAR_KEYWORD for p in parameters)
    if not takes_any and (unknown := tuned - set(by_name)):
        raise UsageError(f"{impl.name} has no parameter '{min(unknown)}', which `tune` names.")
    needs = tuple(n for n in tuned if n not in by_name or by_name[n].default is _Parameter.empty)
    parameters = [p for p in parameters if p.name not in tuned]
    # Where both would fit, the outputs' parameters are optional, and so it can do without them.
    for fills in {None: (False, True), "returned": (False,), "filled": (True,)}[impl.outputs]:
        names = [*inputs, *(outputs if fills else ())]
        if bound := _bind(names, signature.scalars, parameters):
            return Convention(*bound, fills, needs)
    wanted = {"returned": [inputs], "filled": [inputs + outputs]}
    forms = wanted.get(str(impl.outputs), [inputs, inputs + outputs])
    raise UsageError(
        f"{impl.name} takes ({', '.join(by_name)}), but the problem passes "
        f"{' or '.join(dict.fromkeys('(' + ', '.join(form) + ')' for form in forms))}. "
        "Wrap it in a function that takes those."
    )


def _bind(
    names: list[str], scalars: Collection[str], parameters: list[_Parameter]
) -> tuple[tuple[str, ...], tuple[str, ...]] | None:
    """A scalar goes to the parameter of its name; everything else goes in order."""
    named = {p.name for p in parameters if p.name in scalars}
    queue = [name for name in names if name not in named]
    positional: list[str] = []
    keywords: list[str] = []
    skipped = False
    for parameter in parameters:
        if parameter.name in named:
            by_position = parameter.kind in _POSITIONAL and not skipped
            (positional if by_position else keywords).append(parameter.name)
        elif parameter.kind == _Parameter.VAR_POSITIONAL:
            positional, queue = positional + queue, []
        elif parameter.kind in _POSITIONAL and queue:
            positional.append(queue.pop(0))
        elif parameter.kind != _Parameter.VAR_KEYWORD:
            if parameter.default is _Parameter.empty:
                return None
            skipped = True
    return None if queue else (tuple(positional), tuple(keywords))


def as_outputs(returned: object, task: Task) -> list[Any]:
    """What a function returned, as a list. It is for the caller to see that they are tensors."""
    names = [t.name for t in task.outputs]
    if not names:
        return []
    if task.problem._form:
        returned = flat_results(returned)
    if isinstance(returned, dict) and set(returned) == set(names):
        returned = [returned[name] for name in names]
    values = list(returned) if isinstance(returned, list | tuple) else [returned]
    if len(values) != len(names):
        return values
    values = list(map(_held, values, task.outputs))
    return list(map(_in_type, values, task.outputs)) if task.problem._takes_any_float else values


def _held(value: Any, type_: TensorType) -> Any:
    if not type_.encoding or not isinstance(value, torch.Tensor):
        return value
    is_widened = type_.kind == "complex" and value.is_complex()
    if not is_widened and (mismatch := mismatch_of(value, type_, is_held=False)):
        raise Wrong(mismatch)
    return as_held(value)


def _in_type(value: Any, type_: TensorType) -> Any:
    is_float = type(value) is torch.Tensor and is_real(value.dtype)
    return value.to(torch_dtype(type_.dtype)) if is_float and type_.dtype.is_float else value


def stage_backward(
    forward: Callable[[Tensors], Sequence[torch.Tensor]], tensors: Tensors, task: Task, again: bool
) -> Callable[[], list[torch.Tensor]]:
    """Runs the forward pass now. The call that it returns gives the task's `judged` tensors.

    With `again`, that call may be made more than once.
    """
    leaves = {t.name: tensors[t.name].detach().requires_grad_() for t in task.differentiated}
    updated = {t.name: tensors[t.name].clone() for t in task.mutated}
    with torch.enable_grad():
        outputs = list(forward({**tensors, **leaves, **updated}))
    pairs = [
        (output, tensors[name])
        for output, type_ in zip(outputs, task.outputs, strict=True)
        if (name := f"gradient of {type_.name}") in tensors and output.requires_grad
    ]
    if not pairs:
        raise Unsupported("Its outputs have no gradient: it is no autograd function.")
    roots, gradients = zip(*pairs, strict=True)
    wanted = list(leaves.values())
    return lambda: [
        *outputs,
        *updated.values(),
        *torch.autograd.grad(roots, wanted, gradients, retain_graph=again, materialize_grads=True),
    ]
