"""swap: is my kernel right on the model's own values, and is the model faster?"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from kernellab._api.keywords import SwapKeywords, read_request
from kernellab._api.running import run
from kernellab._model.errors import UsageError
from kernellab._model.options import Request
from kernellab._model.problem import Implementation
from kernellab._report import swaps as swap_table
from kernellab._results.result import Result, View
from kernellab._session.items import WorkItem
from kernellab._session.session import Session
from kernellab._session.steps import run_step

if TYPE_CHECKING:
    from typing_extensions import Unpack

_BUDGET_S = 5.0


def swap(
    step: Callable[[], object] | str,
    kernels: Mapping[str, Implementation | str],
    **options: Unpack[SwapKeywords],
) -> Result:
    """Checks each kernel on the model's own arguments, then times whole steps with and without.

    Args:
        step: A function of no arguments that runs one iteration, or "file.py:name".
        kernels: For each target, such as "model.RMSNorm.forward", what is to take its place.
    """
    if not isinstance(kernels, Mapping) or not kernels or not all(type(k) is str for k in kernels):
        raise UsageError(
            "swap takes a map from dotted names to kernels, such as "
            "{'model.RMSNorm.forward': mine}.",
            cause="arguments",
        )

    def work(request: Request, session: Session) -> Result:
        found = run_step(WorkItem(step, list(kernels.values()), request.options), list(kernels))
        return Result(found.runs, dict(found.environment), _view=View(swap_table.render))

    keywords = {
        **options,
        "budget": _BUDGET_S if options.get("budget") is None else options["budget"],
    }
    return run(read_request("bench", step, [], keywords, "swap"), work)
