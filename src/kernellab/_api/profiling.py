"""profile: what limits it, by Nsight Compute's counters?"""

from __future__ import annotations

import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.text import Text

from kernellab._api import keywords
from kernellab._codegen.counters import Counters, read_counters
from kernellab._files.outputs import PROFILE
from kernellab._files.writing import StrPath, require_writable
from kernellab._formats import claimed
from kernellab._jobs.pickling import NotPortable
from kernellab._jobs.records import PlanJob
from kernellab._model.errors import UsageError
from kernellab._model.problem import Implementation, Problem
from kernellab._model.run import FAILURES, Run, config_text
from kernellab._report import words
from kernellab._report.counters import describe_launches
from kernellab._report.terminal import as_text
from kernellab._session.items import WorkItem, require_outside_worker
from kernellab._toolchains import ncu
from kernellab._workers.tools import profiled

if TYPE_CHECKING:
    from typing_extensions import Unpack


class ProfileKeywords(keywords.ProfileKeywords, total=False):
    out: StrPath | None


@dataclass(frozen=True, repr=False)
class Profile:
    """What the counters say of one call. It prints as a few lines for each launch.

    Attributes:
        launches: In the order of the call. Each has `kernel`, `bound`, `units`, `stalls`,
            `uncoalesced` and `bank_conflicts`.
        report: The file for Nsight Compute's own viewer.
        reason: Why there are no counters, if there are none.
    """

    launches: list[Counters] = field(default_factory=list)
    report: Path | None = None
    reason: str | None = None
    _run: Run | None = None

    @property
    def status(self) -> int:
        """0 with counters, 1 if the implementation crashed, and 3 if it could not be profiled."""
        return 0 if self.launches else 1 if self._run and self._run.verdict in FAILURES else 3

    @property
    def ok(self) -> bool:
        return self.status == 0

    def __bool__(self) -> bool:
        return self.ok

    def _fields(self) -> dict[str, object]:
        """What `--json` writes."""
        found = {"launches": self.launches, "report": self.report, "reason": self.reason}
        return {**found, "run": self._run}

    def __rich__(self) -> RenderableType:
        lines = list(describe_launches(self.launches))
        if self.reason:
            lines.append(f"{'It crashed' if self.status == 1 else 'No counters'}. {self.reason}")
        if len(self.launches) == ncu.MOST_LAUNCHES:
            lines.append(f"Only the call's first {ncu.MOST_LAUNCHES} launches were profiled.")
        if self.report:
            lines.append(f"Its answer was not checked. For more: ncu-ui {self.report}")
        heading = [Text(words.printable(_heading(self._run)), style="bold")] if self._run else []
        return Group(*heading, *(Text(words.printable(line)) for line in lines))

    def __repr__(self) -> str:
        return as_text(self.__rich__())


def profile(
    problem: Problem | str, impl: str | Implementation, **options: Unpack[ProfileKeywords]
) -> Profile:
    """Runs one case under Nsight Compute, with the clocks left as they are.

    With no `cases` it takes the problem's last. The report goes to `out`, or else to
    PROBLEM_IMPL.ncu-rep in the current folder.
    """
    require_outside_worker("profile")
    out = options.pop("out", None)
    settings = keywords.read_request("profile", problem, [], options).options
    if out:
        PROFILE.require(out)
    require_writable(out or "report.ncu-rep")
    ncu.find_ncu()
    with tempfile.TemporaryDirectory(prefix="kernellab-") as folder:
        draft = Path(folder) / "report.ncu-rep"
        try:
            ref = claimed(WorkItem(problem, [impl], settings)).ref()
            run, trouble = profiled(PlanJob("profile", ref, settings), draft)
        except NotPortable as why:
            raise UsageError(
                f"It cannot be sent to a process ({why}). Name it as 'file.py:name'."
            ) from None
        if trouble or not run:
            return Profile(reason=trouble or "The process ended before the call did.", _run=run)
        stem = re.sub(r"[^\w-]+", "_", f"{run.problem}_{run.impl}")[-200:]
        kept = Path(out or f"{stem}.ncu-rep")
        PROFILE.write(kept, draft.read_bytes())
        launches = list(filter(None, map(read_counters, ncu.read_launches(draft))))
    return Profile(launches, kept, None if launches else "The report holds no rates.", run)


def _heading(run: Run) -> str:
    config = f" ({config_text(run.config)})" if run.config else ""
    case = words.case_label(run, with_dtype=True)
    return f"{run.problem} {run.impl}{config} {case} on {run.device}"
