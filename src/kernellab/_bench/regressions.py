"""What changed between two results."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Literal

from kernellab._model.run import FAILURES, Interval, Run, config_text
from kernellab._stats.ratios import quotient, read

Outcome = Literal[
    "regressed", "lost", "improved", "same", "unclear", "fixed", "new", "drift", "not compared"
]
_MOST_DRIFT = 1 / 1.25
_OUTCOMES: dict[str, Outcome] = {
    "slower": "regressed",
    "faster": "improved",
    "same": "same",
    "unclear": "unclear",
}


@dataclass(frozen=True)
class Change:
    """
    Attributes:
        speedup: How much faster the new run is than the old; under 1 if it is slower.
        drift_cancelled: Whether that is a ratio of speed-ups over a baseline timed in both.
    """

    old: Run | None
    new: Run | None
    outcome: Outcome
    speedup: Interval | None = None
    drift_cancelled: bool = False
    why: str = ""

    @property
    def run(self) -> Run:
        run = self.new or self.old
        assert run
        return run

    @property
    def fails(self) -> bool:
        return self.outcome in ("regressed", "lost")

    def is_open(self, threshold: float) -> bool:
        """Whether it may hide a regression: its times or its verdict allow no judgement."""
        if self.outcome == "unclear":
            return bool(self.speedup and self.speedup.value < 1 / (1 + threshold))
        return self.outcome == "not compared" and self.run.verdict in ("right", *FAILURES)


def find_changes(old: list[Run], new: list[Run], threshold: float) -> list[Change]:
    before, after = _by_key(old), _by_key(new)
    found = (_change(before.get(key), after.get(key), threshold) for key in {**before, **after})
    changes = [change for change in found if change]
    cases: dict[Hashable, list[Change]] = defaultdict(list)
    for change in changes:
        cases[_case_of(change.run)].append(change)
    return [
        _of_baseline(change, cases[_case_of(change.run)], threshold)
        if change.outcome == "drift"
        else change
        for change in changes
    ]


def _of_baseline(change: Change, beside: list[Change], threshold: float) -> Change:
    """For a baseline that is itself under test, only what the others share is drift."""
    run, speedup = change.run, change.speedup
    assert speedup
    peers = [other.speedup for other in beside if other.drift_cancelled and other.speedup]
    outcome = _OUTCOMES[read(speedup, threshold)]
    if peers:
        is_alone = all(read(peer, threshold) == "faster" for peer in peers)
        counts = run.named and outcome == "regressed" and (is_alone or speedup.high < _MOST_DRIFT)
    else:
        counts = bool(run.named or run.asked) or len(beside) == 1
    if not counts:
        return change
    return replace(change, outcome=outcome, why="its own baseline, so drift counts")


def _case_of(run: Run) -> tuple[object, ...]:
    return run.problem, *sorted(run.case.items()), run.dtype, run.layout, run.backward


def _by_key(runs: list[Run]) -> dict[Hashable, Run]:
    """A tuned winner stands for its implementation, whichever configuration it is."""
    found: dict[Hashable, Run] = {}
    for run in sorted(runs, key=lambda run: run.time_us is None):
        key = (run.impl, *_case_of(run))
        found[(*key, config_text(run.config)) if key in found else key] = run
    place = {id(run): index for index, run in enumerate(runs)}
    return dict(sorted(found.items(), key=lambda item: place[id(item[1])]))


def _change(old: Run | None, new: Run | None, threshold: float) -> Change | None:
    was_right = old is not None and old.verdict == "right"
    if new is None:
        is_loser = old is not None and old.config and not old.time_us
        return Change(old, new, "lost", why="missing") if was_right and not is_loser else None
    if old is None:
        return Change(old, new, "lost" if new.verdict in FAILURES else "new", why=new.verdict)
    if new.verdict != "right":
        lost = was_right or (new.verdict in FAILURES and old.verdict not in FAILURES)
        return Change(
            old, new, "lost" if lost else "not compared", why=f"{old.verdict} → {new.verdict}"
        )
    if not was_right:
        return Change(old, new, "fixed", why=f"{old.verdict} → right")
    held = [name for name, holding in old.properties.items() if holding == "holds"]
    if lost_now := [name for name in held if new.properties.get(name) in ("fails", "refuses")]:
        return Change(old, new, "lost", why=f"no longer holds: {', '.join(lost_now)}")
    if not old.time_us and not new.time_us:
        return Change(old, new, "same", why="right")
    if not old.time_us or not new.time_us:
        return Change(old, new, "not compared", why="timed in one file only")
    for what, label in (("device", "GPU"), ("timer", "timer"), ("cache", "cache state")):
        if getattr(old, what) != getattr(new, what):
            return Change(old, new, "not compared", why=f"another {label}")
    if old.baseline == new.baseline == new.impl:
        return Change(old, new, "drift", quotient(old.time_us, new.time_us), why="the baseline")
    if old.speedup and new.speedup and old.baseline == new.baseline:
        speedup, cancelled = quotient(new.speedup, old.speedup), True
    else:
        speedup, cancelled = quotient(old.time_us, new.time_us), False
    why = "" if cancelled else "no common baseline, so drift counts"
    return Change(old, new, _OUTCOMES[read(speedup, threshold)], speedup, cancelled, why)
