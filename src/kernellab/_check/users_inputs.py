"""Calls a problem's own `inputs`, and holds what it returns to the signature."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch

from kernellab._check.encodings import as_held, mismatch_of, stated_dtype
from kernellab._check.tensors import Tensors
from kernellab._files.tracebacks import describe_error
from kernellab._model.errors import UsageError, suggest
from kernellab._model.problem import taken_by_name
from kernellab._model.task import Task, TensorType

_SCALAR_DTYPES = {"bool": torch.bool, "int": torch.int64, "float": torch.float64}


class NoInputs(UsageError):
    """The problem's `inputs` cannot serve this case."""


def users_inputs(task: Task, seed: int, device: torch.device) -> Tensors:
    make = task.problem.inputs
    assert make is not None
    generic = "f32" if task.case.dtype in (None, "tf32") else task.case.dtype
    typed = next(
        (t for t in task.inputs if t.type_name == generic), [*task.inputs, *task.judged][0]
    )
    values = task.values | task.scalars
    further = {"case": dict(values), "device": device, "dtype": stated_dtype(typed), "seed": seed}
    named = inspect.signature(make).parameters
    offered = {n: v for n, v in further.items() if n in named or not _takes_any(named)} | values
    arguments = taken_by_name(make, "inputs", offered)
    try:
        made = make(**arguments)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        raise NoInputs(f"`inputs` failed at {task.case}. {describe_error(error)}") from None
    made = _by_name(task, made)
    tensors = {t.name: _given(task, t, made[t.name]) for t in task.inputs if t.name in made}
    return {name: tensor.to(device) for name, tensor in tensors.items()} | _scalars(task, made)


def _takes_any(parameters: Mapping[str, inspect.Parameter]) -> bool:
    return any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())


def _by_name(task: Task, made: Any) -> dict[str, Any]:
    signature = task.problem._parsed
    every, given = [p.name for p in signature.inputs], [t.name for t in task.inputs]
    if isinstance(made, Mapping):
        for name in made:
            if name not in every:
                hint = suggest(str(name), every)
                raise UsageError(f"`inputs` gave '{name}', which is no input. {hint}")
        return dict(made)
    buffers = task.problem._buffers
    every, given = ([name for name in names if name not in buffers] for names in (every, given))
    values = list(made) if isinstance(made, list | tuple) else [made]
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    names = [name for name in every if name not in signature.scalars]
    names = names if len(tensors) == len(names) else given
    if len(tensors) != len(names):
        raise UsageError(
            f"`inputs` gave {len(tensors)} tensors for {', '.join(given)}. "
            "Return them all in order, or some of them in a dict."
        )
    scalars = zip(every, values, strict=False) if len(values) == len(every) else ()
    named = {name: value for name, value in scalars if name in signature.scalars}
    return dict(zip(names, tensors, strict=True)) | {
        name: value for name, value in named.items() if not isinstance(value, torch.Tensor)
    }


def _given(task: Task, type_: TensorType, value: Any) -> torch.Tensor:
    if mismatch := mismatch_of(value, type_, is_held=False):
        raise NoInputs(f"`inputs` and the signature disagree at {task.case}: {mismatch}")
    return as_held(value.detach())


def _scalars(task: Task, made: Mapping[str, Any]) -> Tensors:
    """Those that the case leaves to `inputs`. The table must not show others than were passed."""
    drawn = {}
    for name, scalar in task.problem._parsed.scalars.items():
        if name not in made and name not in task.values:
            raise UsageError(
                f"In the case \"{task.case}\": '{name}' has no value. Add {name}=... to it, or "
                "return it from `inputs`."
            )
        if name not in made:
            continue
        given = made[name].item() if getattr(made[name], "ndim", None) == 0 else made[name]
        if (value := scalar.read(str(given) if given is None else given)) is None:
            raise UsageError(f"`inputs` gave {name}={given!r}, which is no {scalar.type}.")
        if name not in task.values:
            drawn[name] = torch.tensor(value, dtype=_SCALAR_DTYPES[scalar.type], device="cpu")
        elif value != task.values[name]:
            raise NoInputs(
                f"`inputs` gave {name}={value}, and the case has {name}={task.values[name]}. Let "
                f"`inputs` take '{name}' as a parameter, or give it no default and no value."
            )
    return drawn
