"""Makes the jobs of `compile`: one for each implementation, target and case."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import cast

from msgspec.structs import replace

from kernellab._model.binary import TARGETS, Target
from kernellab._model.card import Card
from kernellab._model.cases import Case
from kernellab._model.errors import UsageError
from kernellab._model.steps import Announce
from kernellab._runtimes import default_device, open_runtime
from kernellab._runtimes.protocols import Runtime
from kernellab._toolchains.versions import compiler_versions
from kernellab._workers import coverage
from kernellab._workers.building import become
from kernellab._workers.jobs import CaseJob, PlanJob, Planned
from kernellab._workers.lineup import Lineup
from kernellab._workers.planning import Planner, environment
from kernellab._workers.project_loading import with_sizes

_NO_CARD = Card("cpu", "no card")


def plan_builds(job: PlanJob, load: Callable[[], Lineup], announce: Announce) -> Planned:
    """Its `card` is the one in this machine, which the targets need not match."""
    options = job.options
    device = options.device or default_device()
    local = open_runtime(device).card if device.startswith("cuda") else _NO_CARD
    own = f"sm_{local.sm}" if f"sm_{local.sm}" in TARGETS else options.default_target
    targets = [TARGETS[name] for name in options.target or [own]]
    targets = [replace(t, sms=local.sms) if is_card_of(t, local) else t for t in targets]
    become(targets[0])
    lineup = load()
    rivals = [index for index, entry in enumerate(lineup.entries) if entry.competes]
    job = replace(job, options=with_sizes(options, lineup.problem))
    if not rivals and not options.backends:
        raise UsageError(f"'{lineup.name}' has no implementations. Name one: file.py:name.")
    jobs = []
    with lineup.imports.active():
        for target in targets:
            # Tuned winners are kept under the name of their card.
            card = local if is_card_of(target, local) else Card("cuda", "", target.sm, target.sms)
            planner = Planner(job, lineup, cast(Runtime, SimpleNamespace(card=card)), announce)
            cases = _cases(job, lineup, card)
            jobs += [_aimed(planner.job(case, [i]), target) for i in rivals for case in cases]
    return Planned(jobs, local, 0, environment() | compiler_versions())


def is_card_of(target: Target, card: Card) -> bool:
    return card.kind == "cuda" and card.sm == target.sm


def _cases(job: PlanJob, lineup: Lineup, card: Card) -> list[Case]:
    """The user's cases, or else the problem's last, which is as a rule its largest."""
    cases = coverage.stated_cases(lineup.problem, job.options, card)
    if not cases:
        example = " ".join(f"{axis}=1024" for axis in lineup.problem._parsed.axes)
        raise UsageError(f"'{lineup.name}' has no cases of its own. Add --case \"{example}\".")
    if job.options.cases:
        return cases
    return list({(case.dtype, case.layout): case for case in cases}.values())


def _aimed(job: CaseJob, target: Target) -> CaseJob:
    [entrant] = job.entrants
    again = (entrant.run.again or "").replace("check", "compile", 1)
    if again.startswith("kernellab"):
        again = f"{again.rpartition(' --seed')[0]} --target {target}"
    else:
        again = f"{again.rpartition(', seed=')[0]}, target='{target}')"
    asked = [*entrant.run.asked, *(["device"] if job.options.target else [])]
    run = replace(entrant.run, device=target.name, again=again, seed=None, asked=asked)
    return replace(job, target=target, entrants=[replace(entrant, run=run)])
