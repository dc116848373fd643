"""compare: did anything regress?"""

from collections import Counter
from dataclasses import dataclass

from rich.console import RenderableType

from kernellab._bench.regressions import Change, find_changes
from kernellab._files.writing import StrPath
from kernellab._model.errors import UsageError
from kernellab._model.options import share
from kernellab._report.changes import changes_as_markdown, render_changes
from kernellab._report.terminal import as_text, not_run
from kernellab._results.result import Result, read_result

_SUBJECT = ("problem", "impl", "case", "dtype", "layout", "backward", "config")


@dataclass(frozen=True, repr=False)
class Comparison:
    """What changed between two results. It prints as a table.

    Attributes:
        changes: One for each implementation at each case.
        notes: How the GPUs, timers and versions differ.
    """

    changes: list[Change]
    notes: list[str]
    threshold: float
    _is_whole: bool = True

    @property
    def status(self) -> int:
        """1 for a regression or a lost verdict; 3 if something could not be judged."""
        if any(change.fails for change in self.changes):
            return 1
        outcomes = {change.outcome for change in self.changes}
        is_empty = outcomes <= {"not compared", "drift", "new"}
        is_open = any(change.is_open(self.threshold) for change in self.changes)
        return 3 if is_empty or is_open or not self._is_whole else 0

    @property
    def ok(self) -> bool:
        return self.status == 0

    def __bool__(self) -> bool:
        return self.ok

    def markdown(self) -> str:
        """The table for a pull request."""
        return changes_as_markdown(self.changes, self._summary(), self.notes)

    def _fields(self) -> dict[str, object]:
        """What `--json` writes. The two files have the rest of each run."""
        changes = [
            {
                **{name: getattr(change.run, name) for name in _SUBJECT},
                "outcome": change.outcome,
                "why": change.why or None,
                "speedup": change.speedup,
                "drift_cancelled": change.drift_cancelled,
                "old_time_us": change.old and change.old.time_us,
                "new_time_us": change.new and change.new.time_us,
            }
            for change in self.changes
        ]
        return {"threshold": self.threshold, "changes": changes, "notes": self.notes}

    def _summary(self) -> str:
        counts = Counter(change.outcome for change in self.changes if change.outcome != "drift")
        listed = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
        listed = listed or "only the baseline was timed"
        unjudged = " That does not show that nothing regressed." * (self.status == 3)
        return f"At a threshold of {100 * self.threshold:g}%: {listed}.{unjudged}"

    def __rich__(self) -> RenderableType:
        return render_changes(self.changes, self._summary(), self.notes)

    def __repr__(self) -> str:
        return as_text(self.__rich__())


def compare(
    old: Result | StrPath, new: Result | StrPath, *, threshold: float | str = 0.02
) -> Comparison:
    """Compares two results, or their files.

    A run has regressed when the whole interval of its slowdown lies beyond `threshold`. Where
    both results timed the same baseline, speed-ups over it are compared, so drift cancels.
    """
    before, after = (
        given if isinstance(given, Result) else read_result(given) for given in (old, new)
    )
    limit = share(threshold, "threshold")
    changes = find_changes(before.runs, after.runs, limit)
    if not any(change.old and change.new for change in changes):
        raise UsageError(
            "The two results share no run. Make both with the same problem, cases and "
            "implementation names."
        )
    missing = not_run(after.runs, after.compile_only)
    notes = [*_differences(before, after), *missing]
    return Comparison(changes, notes, limit, not (missing or after.interrupted))


def _differences(old: Result, new: Result) -> list[str]:
    def facts(result: Result) -> dict[str, str | None]:
        fields = {"GPU": "device", "timer": "timer", "cache state": "cache"}
        values = {
            label: {getattr(run, name) for run in result.runs} for label, name in fields.items()
        }
        joined = {label: ", ".join(sorted(filter(None, found))) for label, found in values.items()}
        return {**joined, **result.environment}

    before, after = facts(old), facts(new)
    return [
        f"The {name} differs: {before.get(name) or 'none'} → {after.get(name) or 'none'}."
        for name in {**before, **after}
        if before.get(name) != after.get(name)
    ]
