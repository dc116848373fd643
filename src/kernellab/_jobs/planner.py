"""Makes the jobs of a command: one for each case, with the implementations that enter it."""

import functools
import importlib.metadata
import math
import platform
import shlex
from typing import Any

import torch
from msgspec.structs import replace

from kernellab._bench.winners import load_winner, winner_key
from kernellab._check.bound_impl import BoundImpl, call_once
from kernellab._check.budget import Budget
from kernellab._check.failures import Failure
from kernellab._check.op_counter import TooLargeForTheCpu
from kernellab._check.sizes import Sizes, is_allowed
from kernellab._files.imports import executed_files
from kernellab._formats.lab_project.loading import with_sizes
from kernellab._formats.suites.problem import SuiteProblem
from kernellab._frontends.triton.autotune import list_configs
from kernellab._jobs import case_selection
from kernellab._jobs.expectations import unjudged
from kernellab._jobs.loading import Entry, LoadedProblem
from kernellab._jobs.records import NO_REF, CaseJob, PlanJob, Planned, RunState
from kernellab._launch.flags import as_words, names_a_kernel
from kernellab._model.cases import Case
from kernellab._model.errors import UsageError
from kernellab._model.formula import Formula
from kernellab._model.problem import MAX_CONFIGS, Config, plain_config
from kernellab._model.run import Asked, Run
from kernellab._model.steps import Announce, Step
from kernellab._model.task import Task
from kernellab._runtimes.protocols import Runtime

_PACKAGES = ("kernellab", "triton", "cupti-python", "cuda-bindings")


@functools.cache
def environment() -> dict[str, str]:
    versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
    for package in _PACKAGES:
        found = next(iter(importlib.metadata.distributions(name=package)), None)
        versions |= {package: found.version} if found else {}
    return versions | ({"cuda": torch.version.cuda} if torch.version.cuda else {})


class Planner:
    def __init__(
        self, job: PlanJob, loaded: LoadedProblem, runtime: Runtime, announce: Announce
    ) -> None:
        self._command, self._options = job.command, with_sizes(job.options, loaded.problem)
        self._only = job.only
        self._loaded, self._runtime, self._announce = loaded, runtime, announce
        self._problem, self._info = loaded.problem, runtime.info
        self._budget = Budget(runtime)

    def plan(self) -> Planned:
        entries = self._loaded.entries
        rivals = [index for index, entry in enumerate(entries) if entry.competes]
        if not rivals and self._options.backends:  # This kernel of a project has none of them.
            return Planned([], self._info, 0, {})
        if not rivals and self._command != "bench":
            raise UsageError(
                f"'{self._loaded.name}' has no implementations. Name one: file.py:name."
            )
        if self._command == "tune" and (len(rivals) != 1 or not entries[rivals[0]].named):
            raise UsageError("tune takes one implementation. Name it after the problem.")
        cases = [self._only] if self._only else self._cases(rivals)
        jobs = [*self._screenings(), *(self.job(case, impls) for case, impls in cases)]
        versions = environment() | self._runtime.versions()
        modules = [] if self._only else executed_files()
        return Planned(jobs, self._info, self._runtime.free_bytes(), versions, modules)

    def _screenings(self) -> list[CaseJob]:
        """`bench` with no case first checks what the user named at awkward sizes."""
        options, axes = self._options, self._problem._parsed.axes
        if self._command != "bench" or self._only or options.cases or not axes:
            return []
        groups: dict[object, tuple[Case, list[int]]] = {}
        for index, entry in enumerate(self._loaded.entries):
            if entry.named and entry.impl.fn is not self._problem.reference:
                requires = entry.impl.requires
                for case in case_selection.awkward_cases(
                    self._problem, options, self._budget, requires
                ):
                    groups.setdefault(case_selection.case_key(case), (case, []))[1].append(index)
        return [replace(self.job(*group), action="check") for group in groups.values()]

    def _cases(self, rivals: list[int]) -> list[tuple[Case, list[int]]]:
        problem, options, info = self._problem, self._options, self._info
        entries = self._loaded.entries
        impls = rivals if self._command == "check" else list(range(len(entries)))
        if self._command == "tune":  # Not those that are there only for an expectation.
            impls = [i for i in impls if i in rivals or entries[i].baseline is not None]
        if self._command == "check" and not options.cases and isinstance(problem, SuiteProblem):
            options = replace(options, cases=problem.checked)
        stated = case_selection.stated_cases(problem, options, info, self._loaded.has_users_cases)
        picks_sizes = self._command == "check" and not options.cases and problem._parsed.axes
        if not stated and not picks_sizes:
            example = " ".join(f"{axis}=1024" for axis in problem._parsed.axes)
            raise UsageError(
                f"'{self._loaded.name}' has no cases of its own. Add --case \"{example}\"."
            )
        groups: dict[object, tuple[Case, list[int]]] = {}
        for index in impls:
            requires = entries[index].impl.requires
            cases = (
                case_selection.checked_cases(problem, options, self._budget, requires)
                if picks_sizes
                else stated
            )
            for model in case_selection.model_cases(problem, options) if options.huge else ():
                huge = Sizes(problem, model, requires, info).huge()
                if not (huge := huge or Sizes(problem, model, None, info).huge()):
                    raise UsageError("--huge: no axis of this problem makes a tensor that large.")
                cases = [*cases, replace(huge, named=True)]
            for case in cases:
                members = groups.setdefault(case_selection.case_key(case), (case, []))[1]
                members += [index] if index not in members else []
        return list(groups.values())

    def job(self, case: Case, impls: list[int]) -> CaseJob:
        task = Task.of(self._problem, case, backward=self._options.backward)
        states = [state for index in impls for state in self._states(index, task)]
        # A job asks only whether cases were given. With all of them, n jobs would hold n * n.
        options = replace(self._options, cases=self._options.cases[:1], sizes=[])
        return CaseJob(self._command, NO_REF, options, case, states)

    def _states(self, index: int, task: Task) -> list[RunState]:
        entry, run = self._loaded.entries[index], self._blank_run(index, task)
        to_beat = any(index in other.rivals.values() for other in self._loaded.entries)
        is_wanted = entry.competes or (to_beat and self._command == "bench")
        in_reserve = not is_wanted and entry.baseline != 0
        is_tuned = self._command == "tune" and entry.competes
        state = RunState(
            index, run, baseline=None if is_tuned else entry.baseline, in_reserve=in_reserve
        )
        if not is_allowed(requires := entry.impl.requires, task.case, self._info):
            of_the_gpu = not {"sm", "sms", "device"}.isdisjoint(Formula(str(requires)).names)
            cause = "needs-gpu" if of_the_gpu and self._info.kind == "cpu" else "requires"
            run = replace(run, reason=f"It requires {requires}.", cause=cause)
        elif case_selection.is_too_large_for_cpu(task, self._options, self._info):
            run = replace(run, reason=str(TooLargeForTheCpu()), cause="too-large")
        if run.cause:
            return [replace(state, run=run, stage="done")]
        key = winner_key(run, self._problem.signature, entry.source, environment())
        if is_tuned:
            runs = [replace(run, config=config) for config in self._configs(entry, task)]
            return [replace(state, run=run, winner_key=key) for run in runs]
        if not self._options.tuned:
            return [state]
        return [replace(state, run=replace(run, config=load_winner(key) or {}), tuned_key=key)]

    def _configs(self, entry: Entry, task: Task) -> list[Config]:
        name = entry.impl.name
        configs = [plain_config(config) for config in entry.impl._configs()]
        if not configs:
            self._announce(Step(f"listing the configurations of {name}"))
            bound = BoundImpl(0, entry, {}, task)
            bound.needs_fake_cuda = self._info.kind == "cpu"
            try:
                configs = list_configs(lambda: call_once(bound, self._runtime))
            except Failure:  # The check will give this its verdict.
                return [{}]
        if not configs:
            raise UsageError(
                f"{name} has nothing to tune. Give it @triton.autotune, "
                "or wrap it: kl.Impl(fn, tune={'block': [128, 256]})."
            )
        if len(configs) > MAX_CONFIGS:
            raise UsageError(f"{name} has more than {MAX_CONFIGS} configurations. Offer fewer.")
        return list({repr(config): config for config in configs}.values())

    def _blank_run(self, index: int, task: Task) -> Run:
        case, entry = task.case, self._loaded.entries[index]
        problem = self._loaded.argument
        dtypes = [t.dtype.name for t in (*task.inputs, *task.outputs)]
        work: dict[str, Any] = {"flops": task.flops, "bytes": task.nbytes}
        work["dtype"] = case.dtype or dtypes[0]
        work |= self._loaded.work(task) if self._loaded.work else {}
        return Run(
            problem=self._loaded.name,
            # JSON has no infinity.
            case={
                k: str(v) if isinstance(v, float) and not math.isfinite(v) else v
                for k, v in case.values.items()
            },
            impl=str(entry.impl.name),
            verdict="unsupported",
            device=self._info.name,
            layout=case.layout,
            backward=task.backward,
            named=entry.named,
            asked=self._asked(case) if entry.competes or entry.named else [],
            names=(problem, entry.argument) if problem and entry.argument else None,
            seed=self._options.seed,
            again=self._again(entry, case),
            **work,
            expectations=unjudged(entry.impl) if entry.competes else [],
        )

    def _asked(self, case: Case) -> list[Asked]:
        options = self._options
        named: dict[Asked, object] = {
            "problem": True,
            "case": case.named,
            "dtype": options.dtype,
            "layout": options.layout != ["contiguous"],
        }
        return [name for name, is_named in named.items() if is_named]

    def _again(self, entry: Entry, case: Case) -> str:
        options = self._options
        command = "tune" if self._command == "tune" and entry.competes else "check"
        settings = {
            "dtype": case.dtype,
            "layout": case.layout if case.layout != "contiguous" else None,
            "device": options.device,
            "backward": options.backward,
            "sanitize": options.sanitize,
            "scratch": ",".join(options.scratch),
        }
        given: dict[str, object] = {name: value for name, value in settings.items() if value}
        given |= {} if options.strict else {"strict": False}
        if self._loaded.argument and entry.argument:
            words = [
                "kernellab",
                command,
                *map(shlex.quote, (self._loaded.argument, entry.argument)),
            ]
            words += as_words(options.launch) if names_a_kernel(entry.argument) else []
            words += [f'--case "{case}"'] if case.values else []
            switches = {True: "--{}", False: "--no-{}"}
            words += [
                switches[v].format(k) if isinstance(v, bool) else f"--{k} {v}"
                for k, v in given.items()
            ]
            return " ".join([*words, f"--seed {options.seed}"])
        problem = repr(self._loaded.argument) if self._loaded.argument else "problem"
        impl = repr(entry.argument) if entry.argument else entry.impl.name
        keywords = {"cases": case.values, **given, "seed": options.seed}
        listed = ", ".join(f"{name}={value!r}" for name, value in keywords.items())
        return f"kl.{command}({problem}, {impl}, {listed})"
