"""Makes the jobs of a command: one for each case, with the implementations that enter it."""

import functools
import platform
from collections.abc import Callable
from typing import Any

import torch
from msgspec.structs import replace

from kernellab._bench.winners import load_winner, winner_key
from kernellab._check.bound_impl import BoundImpl, call_once
from kernellab._check.budget import Budget
from kernellab._check.failures import Failure
from kernellab._check.op_counter import TooLargeForTheCpu
from kernellab._check.properties import PROPERTIES
from kernellab._check.sizes import Sizes, is_allowed
from kernellab._files.shared_modules import executed
from kernellab._frontends.triton.autotune import list_configs, values_of
from kernellab._jobs import case_selection as selection
from kernellab._jobs.blank_runs import blank_run
from kernellab._jobs.compiler import become
from kernellab._jobs.problems import LoadedImpl, LoadedProblem
from kernellab._jobs.records import NO_REF, CaseJob, PlanJob, Planned, RunState
from kernellab._model.binary import TARGETS, Target
from kernellab._model.cases import Case
from kernellab._model.device import DeviceInfo
from kernellab._model.errors import UsageError
from kernellab._model.formula import Formula
from kernellab._model.literals import literal
from kernellab._model.problem import MAX_CONFIGS, Config, plain_config
from kernellab._model.steps import Announce, Step
from kernellab._model.task import Task
from kernellab._runtimes import default_device, open_runtime
from kernellab._runtimes.protocols import Runtime
from kernellab._toolchains.packages import version_of
from kernellab._toolchains.versions import compiler_versions

_PACKAGES = ("kernellab", "triton", "cupti-python", "cuda-bindings")
_HAS_HOOK = (
    "Its configurations have a `pre_hook`, which the line to paste and an export leave out. "
    "Keep it: the kernel was checked with it."
)
_Groups = dict[object, tuple[Case, list[int]]]


@functools.cache
def environment() -> dict[str, str]:
    versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
    versions |= {name: version for name in _PACKAGES if (version := version_of(name))}
    return versions | ({"cuda": torch.version.cuda} if torch.version.cuda else {})


def plan_builds(job: PlanJob, load: Callable[[], LoadedProblem], announce: Announce) -> Planned:
    """One job for each target, implementation and case. Its `info` is this machine's GPU."""
    device = job.options.device or default_device()
    here = open_runtime(device).info if device.startswith("cuda") else DeviceInfo("cpu", "no GPU")
    own = f"sm_{here.sm}" if f"sm_{here.sm}" in TARGETS else job.options.default_target
    gpus = {}
    for target in (TARGETS[name] for name in job.options.target or [own]):
        # Tuned winners are kept under the name of their GPU.
        is_here = here.kind == "cuda" and here.sm == target.sm
        info = here if is_here else DeviceInfo("cuda", "", target.sm, target.sms)
        gpus[replace(target, sms=info.sms)] = info
    become(next(iter(gpus)))
    jobs = []
    with (loaded := load()).imports.active():
        for target, info in gpus.items():
            planner = Planner(job, loaded, info, announce)
            if rivals := planner.rivals():
                cases = planner.last_cases()
                jobs += [planner.job(case, [i], target) for i in rivals for case in cases]
    return Planned(jobs, here, 0, environment() | compiler_versions())


class Planner:
    def __init__(
        self, job: PlanJob, loaded: LoadedProblem, info: DeviceInfo, announce: Announce
    ) -> None:
        self._command, self._only, self._options = job.action, job.only, job.options
        self._loaded, self._problem = loaded, loaded.problem
        self._info, self._announce, self._axes = info, announce, loaded.problem._parsed.axes
        if job.options.sizes and not job.options.cases:
            cases = [dict.fromkeys(self._axes, size) for size in job.options.sizes]
            self._options = replace(job.options, cases=cases)

    def plan(self, runtime: Runtime) -> Planned:
        rivals, self._runtime = self.rivals(), runtime
        if not rivals and self._options.backends:
            return Planned([], self._info, 0, {})
        if self._command == "tune" and (len(rivals) != 1 or not self._entry(rivals[0]).named):
            raise UsageError("tune takes one implementation. Name it after the problem.")
        budget = Budget(runtime)
        cases = [self._only] if self._only else self._cases(rivals, budget)
        jobs = [*self._screenings(budget), *(self.job(case, impls) for case, impls in cases)]
        versions = environment() | runtime.versions()
        modules = [] if self._only else sorted(executed)
        return Planned(jobs, self._info, runtime.free_bytes(), versions, modules)

    def rivals(self) -> list[int]:
        """With `backends` there may be none, since other problems of the call may have those."""
        rivals = [index for index, entry in enumerate(self._loaded.entries) if entry.competes]
        if not rivals and not self._options.backends and self._command != "bench":
            name = self._loaded.name
            raise UsageError(f"'{name}' has no implementations. Name one: file.py:name.")
        return rivals

    def last_cases(self) -> list[Case]:
        """The user's cases, or else the problem's last, which is as a rule its largest."""
        if not (cases := selection.stated_cases(self._problem, self._options, self._info)):
            raise self._no_cases()
        last = {(case.dtype, case.layout): case for case in cases}
        return cases if self._options.cases else list(last.values())

    def one_call(self) -> CaseJob:
        cases = self.last_cases()
        if self._options.cases and len(cases) > 1:
            raise UsageError(f"profile takes one case, such as {self._example()}.")
        return self.job(cases[-1], [0])

    def _entry(self, index: int) -> LoadedImpl:
        return self._loaded.entries[index]

    def _example(self) -> str:
        return f'--case "{" ".join(f"{axis}=1024" for axis in self._axes)}"'

    def _no_cases(self) -> UsageError:
        return UsageError(f"'{self._loaded.name}' has no cases of its own. Add {self._example()}.")

    def _screenings(self, budget: Budget) -> list[CaseJob]:
        """`bench` with no case first checks what the user named at awkward sizes."""
        problem, options = self._problem, self._options
        if self._command != "bench" or self._only or options.cases or not self._axes:
            return []
        groups: _Groups = {}
        for index, entry in enumerate(self._loaded.entries):
            if entry.named and entry.impl.fn is not problem.reference:
                for case in selection.awkward_cases(problem, options, budget, entry.impl.requires):
                    groups.setdefault(selection.case_key(case), (case, []))[1].append(index)
        jobs = [replace(self.job(*group), action="check") for group in groups.values()]
        # Properties are tried at the cases that are timed.
        return [
            replace(job, states=[replace(state, tried=list(PROPERTIES)) for state in job.states])
            for job in jobs
        ]

    def _cases(self, rivals: list[int], budget: Budget) -> list[tuple[Case, list[int]]]:
        problem, options, info, loaded = self._problem, self._options, self._info, self._loaded
        impls = rivals if self._command == "check" else list(range(len(loaded.entries)))
        if self._command == "tune":  # Not those that are there only for an expectation.
            impls = [i for i in impls if i in rivals or self._entry(i).baseline is not None]
        if self._command == "check" and not options.cases:
            options = replace(options, cases=list(loaded.checked_cases))
        cases = stated = selection.stated_cases(problem, options, info, loaded.has_users_cases)
        picks_sizes = self._command == "check" and not options.cases and self._axes
        if not stated and not picks_sizes:
            raise self._no_cases()
        groups: _Groups = {}
        for index in impls:
            requires, cases = self._entry(index).impl.requires, stated
            if picks_sizes:
                cases = selection.checked_cases(problem, options, budget, requires)
            for model in selection.model_cases(problem, options) if options.huge else ():
                huge = Sizes(problem, model, requires, info).huge()
                if not (huge := huge or Sizes(problem, model, None, info).huge()):
                    raise UsageError("--huge: no axis of this problem makes a tensor that large.")
                cases = [*cases, replace(huge, named=True)]
            for case in cases:
                members = groups.setdefault(selection.case_key(case), (case, []))[1]
                members += [index] if index not in members else []
        return list(groups.values())

    def job(self, case: Case, impls: list[int], target: Target | None = None) -> CaseJob:
        task = Task.of(self._problem, case, backward=self._options.backward)
        states = [state for index in impls for state in self._states(index, task, target)]
        # A job asks only whether cases were given. With all of them, n jobs would hold n * n.
        options = replace(self._options, cases=self._options.cases[:1], sizes=[])
        return CaseJob(self._command, NO_REF, options, case, states, target)

    def _states(self, index: int, task: Task, target: Target | None) -> list[RunState]:
        entry, info, options = self._entry(index), self._info, self._options
        run = blank_run(self._command, self._loaded, entry, task, options, target or info.name)
        to_beat = any(index in other.rivals.values() for other in self._loaded.entries)
        is_wanted = entry.competes or (to_beat and self._command == "bench")
        is_tuned = self._command == "tune" and entry.competes
        state = RunState(
            index,
            run,
            baseline=None if is_tuned else entry.baseline,
            in_reserve=not is_wanted and entry.baseline != 0,
        )
        if not is_allowed(requires := entry.impl.requires, task.case, info):
            of_the_gpu = not {"sm", "sms", "device"}.isdisjoint(Formula(str(requires)).names)
            cause = "needs-gpu" if of_the_gpu and info.kind == "cpu" else "requires"
            run = replace(run, reason=f"It requires {requires}.", cause=cause)
        elif selection.is_too_large_for_cpu(task, options, info):
            run = replace(run, reason=str(TooLargeForTheCpu()), cause="too-large")
        if run.cause:
            return [replace(state, run=run, stage="done")]
        on_gpu = replace(run, device=info.name)
        key = winner_key(on_gpu, self._problem.signature, entry.source, environment())
        if is_tuned:
            configs, has_hook = self._configs(entry, task)
            run = replace(run, warnings=[*run.warnings, _HAS_HOOK]) if has_hook else run
            return [
                replace(
                    state,
                    run=replace(run, config=plain_config(config), offered=len(configs)),
                    winner_key=key,
                    literals=_literals(config) if options.export else {},
                )
                for config in configs
            ]
        if not options.tuned:
            return [state]
        return [replace(state, run=replace(run, config=load_winner(key) or {}), tuned_key=key)]

    def _configs(self, entry: LoadedImpl, task: Task) -> tuple[list[Config], bool]:
        """With their values as the user wrote them, and whether any has a `pre_hook`."""
        name, configs, hooks = entry.impl.name, entry.impl._configs(), list[object]()

        def describe(config: Any) -> Config:
            hooks.append(config.pre_hook)
            return values_of(config)

        if not configs:
            self._announce(Step(f"listing the configurations of {name}"))
            bound = BoundImpl(0, entry, {}, task)
            bound.needs_fake_cuda = self._info.kind == "cpu"
            try:
                configs = list_configs(lambda: call_once(bound, self._runtime), describe=describe)
            except Failure:  # The check will give this its verdict.
                return [{}], False
        if not configs:
            raise UsageError(
                f"{name} has nothing to tune. Give it @triton.autotune, "
                "or wrap it: kl.Impl(fn, tune={'block': [128, 256]})."
            )
        if len(configs) > MAX_CONFIGS:
            raise UsageError(f"{name} has more than {MAX_CONFIGS} configurations. Offer fewer.")
        return list({repr(plain_config(config)): config for config in configs}.values()), any(hooks)


def _literals(config: Config) -> dict[str, str]:
    plain = plain_config(config)
    return {n: literal(value) or "" for n, value in config.items() if plain[n] is not value}
