"""The operations and bytes of a case, by `get_NAME_metrics` in benchmarks/metrics.py."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

from kernellab._files.tracebacks import describe_error
from kernellab._model.errors import UsageError
from kernellab._model.task import Task

FILE = "benchmarks/metrics.py"


def work_of(formula: Callable[..., Any], task: Task) -> dict[str, Any]:
    """The `flops` and `bytes` of a Run."""
    where, offered = f"{FILE}: {formula.__name__}", _offered(task)
    arguments = {}
    for name, parameter in inspect.signature(formula).parameters.items():
        is_needed = parameter.default is parameter.empty
        if name.lower() in offered:
            arguments[name] = offered[name.lower()]
        elif is_needed and not arguments and "size" in offered:
            arguments[name] = offered["size"]
        elif is_needed and parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            raise UsageError(f"{where} takes '{name}'. Use only these: {', '.join(offered)}.")
    try:
        given = formula(**arguments)
    except Exception as error:
        raise UsageError(f"{where} fails at {task.case}. {describe_error(error)}") from None
    work = {k: given[k] for k in ("flops", "bytes") if isinstance(given, Mapping) and k in given}
    if not work or not all(isinstance(v, int | float) and 0 <= v < math.inf for v in work.values()):
        raise UsageError(f"{where} must return numbers, such as {{'flops': 2, 'bytes': 12}}.")
    return {key: (float if key == "flops" else int)(value) for key, value in work.items()}


def _offered(task: Task) -> dict[str, Any]:
    """The case's values, and what the shapes show of the names that such formulas use."""
    values, shapes = dict(task.case.values), [t.shape for t in task.inputs]
    known: dict[str, Any] = {"dtype_bytes": task.inputs[0].dtype.itemsize}
    if len(axes := task.problem._parsed.axes) == 1:
        known |= dict.fromkeys(("size", "m", "n", "k"), values[axes[0]])
    if len(shapes) > 1 and len(shapes[0]) == len(shapes[1]) == 2 and shapes[0][1] == shapes[1][0]:
        known |= {"m": shapes[0][0], "k": shapes[0][1], "n": shapes[1][1]}
    elif len(shapes[0]) == 2:
        known |= {"m": shapes[0][0], "n": shapes[0][1], "rows": shapes[0][0], "cols": shapes[0][1]}
    return known | {name.lower(): value for name, value in values.items()}
