"""From a tuning at several cases to an Export: choose, fit the rule, and measure what it picks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from kernellab._bench.decision_tree import fit
from kernellab._bench.selection import select
from kernellab._model.dtypes import TF32
from kernellab._model.export import (
    Branch,
    Choice,
    Export,
    Obstacle,
    Rule,
    Variables,
    branches,
    outcome_of,
    pick,
)
from kernellab._model.literals import literal
from kernellab._model.options import Options
from kernellab._model.run import FAILURES, Run
from kernellab._report.standings import counted
from kernellab._report.words import case_label
from kernellab._session.tuning import CaseTuning, Pass, behind

_ATTEMPTS = 3


class _Blocked(Exception):
    def __init__(self, cause: Obstacle, reason: str) -> None:
        super().__init__(reason)
        self.cause: Obstacle = cause


@dataclass(frozen=True)
class _Plan:
    keys: list[str]
    rule: Rule
    picks: list[str]


class Exporting:
    """`export` is set once the passes have run."""

    def __init__(self, cases: Sequence[CaseTuning], options: Options) -> None:
        self._cases, self._options = cases, options
        self._runs = [next(iter(c.offered.values()), c.job.states[0]).run for c in cases]
        self.export = self._blank = Export(
            path=str(options.export),
            within=options.within,
            max_configs=options.max_configs,
            outcome="not-written",
        )

    def passes(self) -> Iterator[Pass]:
        try:
            yield from self._passes()
        except _Blocked as blocked:
            self.export = replace(self._blank, cause=blocked.cause, reason=str(blocked))

    def _passes(self) -> Iterator[Pass]:
        """A race's figures favour what they chose, so each plan's picks are measured afresh.

        A plan is made again if the whole check refuses a pick, which is then out for good, and a
        few times if the fresh figures do not show the share.
        """
        cases, attempts, measured = list(enumerate(self._cases)), 0, None
        while True:
            if jobs := {at: c.racing([]) for at, c in cases if c.ranking and not c.winner}:
                yield jobs
            plan = self._plan()
            if plan == measured:
                return
            before = list(map(set, self._usable()))
            picks = zip(cases, plan.picks, strict=True)
            yield (jobs := {at: job for (at, c), key in picks if (job := c.comparing(key))})
            has_ratios = all(self._cases[at].ratio for at in jobs)
            if not has_ratios or list(map(set, self._usable())) != before:
                measured = None
                continue
            self.export, measured, attempts = self._measured(plan), plan, attempts + 1
            if self.export.outcome == "holds" or attempts >= _ATTEMPTS:
                return

    def _usable(self) -> list[dict[str, float]]:
        """Times over the winner's. What fails at one case may fail at any size, so it is out."""
        failed = {k for c in self._cases for k, state in c.tried.items() if _fails(state.run)}
        return [
            {
                key: ratio
                for key in case.ranking
                if key not in failed and not case.tried[key].run.cause
                if case.winner and (ratio := behind(case.tried[key].run))
            }
            for case in self._cases
        ]

    def _plan(self) -> _Plan:
        usable, within, most = self._usable(), self._options.within, self._options.max_configs
        self._require_figures(usable)
        keys = list(dict.fromkeys(key for own in usable for key in own))
        ratios = np.array([[own.get(key, np.inf) for key in keys] for own in usable])
        least = [min(behind(c.tried[key].run) or 1 for key in c.ranking) for c in self._cases]
        losses, variables = ratios / np.array(least)[:, None] - 1, list(map(_variables, self._runs))
        # Room for the fresh intervals, where there are configurations enough for that.
        aim = max(within - self._options.precision, within / 2)
        chosen = select(losses, aim, most)
        if chosen and losses[:, chosen].min(axis=1).max() > aim:
            aim, chosen = within, select(losses, within, most)
        if not chosen or (rule := fit(variables, losses[:, chosen], aim)) is None:
            raise _Blocked(
                "too-few",
                f"No rule over {counted(most, 'configuration')} has one that runs at each case. "
                "Raise --max-configs, or name fewer cases.",
            )
        picks = [keys[chosen[pick(rule, each)]] for each in variables]
        used = list(dict.fromkeys(picks))
        places = {at: used.index(keys[c]) for at, c in enumerate(chosen) if keys[c] in used}
        return _Plan(used, _renumbered(rule, places), picks)

    def _require_figures(self, usable: list[dict[str, float]]) -> None:
        runs = [state.run for case in self._cases for state in case.tried.values()]
        if len({run.device for run in runs if behind(run)}) > 1:
            why = "The cases were timed on different devices. Choose one with --device."
            raise _Blocked("several-gpus", why)
        if not any(usable) and any(run.interpreted and run.verdict == "right" for run in runs):
            why = "Triton's interpreter gives no times to choose by. Run it on a GPU."
            raise _Blocked("not-timed", why)
        if bare := [run for run, own in zip(self._runs, usable, strict=True) if not own]:
            where = case_label(bare[0], with_dtype=True)
            more = f" and {counted(len(bare) - 1, 'more case')}" if len(bare) > 1 else ""
            raise _Blocked(
                "none-right",
                f"No configuration is left for {where}{more}: each one fails at some case, or was "
                "not timed there. Mend the implementation, or name other cases.",
            )

    def _measured(self, plan: _Plan) -> Export:
        choices = [
            Choice(run.case, run.dtype, run.layout, plan.keys.index(key), case.ratio)
            for run, case, key in zip(self._runs, self._cases, plan.picks, strict=True)
        ]
        states = [next(c.offered[k] for c in self._cases if k in c.offered) for k in plan.keys]
        losses = [choice.loss for choice in choices]
        return replace(
            self._blank,
            outcome=outcome_of(choices, self._options.within),
            configs=[state.run.config for state in states],
            sources=[
                {n: s.literals.get(n) or str(literal(v)) for n, v in s.run.config.items()}
                for s in states
            ],
            rule=plan.rule,
            choices=choices,
            mean_loss=sum(losses) / len(losses),
            worst_loss=max(losses),
            warnings=list(dict.fromkeys(self._warnings(plan))),
        )

    def _warnings(self, plan: _Plan) -> Iterator[str]:
        usable = self._usable()
        for place, key in enumerate(plan.keys):
            if missing := sum(key not in own for own in usable):
                yield (
                    f"Configuration {place} does not run at {missing:,} of the cases, where the "
                    "rule picks another. It may also refuse a size that was not measured."
                )
            state = next(case.offered[key] for case in self._cases if key in case.offered)
            for name in (name for name, text in state.literals.items() if not text):
                yield f"'{name}' has a value with no Python literal, so its name stands there."
        reads_type = any(b.condition.names == ("dtype",) for b in branches(plan.rule))
        if reads_type and any(run.dtype == TF32 for run in self._runs):
            yield 'No torch.dtype stands for TF32. Pass dtype="tf32" for it.'


def _fails(run: Run) -> bool:
    lacks = any(run.properties.get(name) in ("fails", "refuses") for name in run.required)
    return lacks or run.verdict in FAILURES


def _variables(run: Run) -> Variables:
    return {"dtype": str(run.dtype), "layout": run.layout, **run.case}


def _renumbered(rule: Rule, places: dict[int, int]) -> Rule:
    if isinstance(rule, int):
        return places[rule]
    return Branch(
        rule.condition, *(_renumbered(side, places) for side in (rule.then, rule.otherwise))
    )
