"""trace: where does a step's time go, and what could be gained?"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec
from rich.console import RenderableType

from kernellab._api.keywords import TraceKeywords, read_request
from kernellab._files.outputs import PAGE, require_outputs, vacant
from kernellab._files.writing import StrPath
from kernellab._model.errors import UsageError
from kernellab._model.trace import Operation, StepTrace
from kernellab._report import traces
from kernellab._report.terminal import as_text
from kernellab._session.items import WorkItem, require_outside_worker
from kernellab._session.steps import run_step

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True, repr=False)
class Trace:
    """Where one step's time goes. It prints as a table."""

    _found: StepTrace
    _environment: dict[str, str]
    _project: str | None

    @property
    def operations(self) -> list[Operation]:
        """The one that takes the most time comes first."""
        return self._found.operations

    @property
    def step_us(self) -> float:
        """By the host's clock, until the device is idle."""
        return self._found.step_us

    @property
    def busy_us(self) -> float:
        """The sum of the operations' times."""
        return self._found.busy_us

    @property
    def idle_us(self) -> float:
        """The rest of the step, in which the device waits for the host."""
        return self._found.idle_us

    def _fields(self) -> dict[str, object]:
        """What `--json` writes."""
        more = {"idle_us": self.idle_us, "environment": self._environment}
        return {**msgspec.structs.asdict(self._found), **more}

    def __rich__(self) -> RenderableType:
        return traces.render(self._found, self._project)

    def __repr__(self) -> str:
        return as_text(self.__rich__())


def trace(
    step: Callable[[], object] | str, out: StrPath | None = None, **options: Unpack[TraceKeywords]
) -> Trace:
    """Runs a step, and lists its operations by their share of the device's time.

    Args:
        step: A function of no arguments that runs one iteration, or "file.py:name".
        out: An empty or new folder, for a project with the operations that could save the most.
    """
    require_outside_worker("trace")
    request = read_request("bench", step, [], options, "trace")
    if out is None and (stray := request.given & {"top", "values"}):
        raise UsageError(f"--{min(stray)} is for --out. Name a folder.", cause="arguments")
    require_outputs((PAGE, request.html))
    settings = msgspec.structs.replace(
        request.options, project=None if out is None else vacant(out)
    )
    found = run_step(WorkItem(step, [], settings), [])
    assert found.trace
    if request.html:
        from kernellab._report.page.rendering import as_trace_page

        page = as_trace_page(found.trace, found.environment)
        PAGE.write(request.html, page.encode(errors="replace"))
    return Trace(found.trace, found.environment, None if out is None else str(out))
