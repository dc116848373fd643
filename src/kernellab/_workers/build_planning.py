"""Makes the jobs of `compile`: one for each implementation, target and case."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import cast

from msgspec.structs import replace

from kernellab._formats.lab_project.loading import with_sizes
from kernellab._jobs import case_selection
from kernellab._jobs.compiler import become
from kernellab._jobs.loading import LoadedProblem
from kernellab._jobs.planner import Planner, environment
from kernellab._jobs.records import CaseJob, PlanJob, Planned
from kernellab._model.binary import TARGETS, Target
from kernellab._model.cases import Case
from kernellab._model.device import DeviceInfo
from kernellab._model.errors import UsageError
from kernellab._model.steps import Announce
from kernellab._runtimes import default_device, open_runtime
from kernellab._runtimes.protocols import Runtime
from kernellab._toolchains.versions import compiler_versions

_NO_GPU = DeviceInfo("cpu", "no GPU")


def plan_builds(job: PlanJob, load: Callable[[], LoadedProblem], announce: Announce) -> Planned:
    """Its `info` is the one in this machine, which the targets need not match."""
    options = job.options
    device = options.device or default_device()
    local = open_runtime(device).info if device.startswith("cuda") else _NO_GPU
    own = f"sm_{local.sm}" if f"sm_{local.sm}" in TARGETS else options.default_target
    targets = [TARGETS[name] for name in options.target or [own]]
    targets = [replace(t, sms=local.sms) if is_gpu_of(t, local) else t for t in targets]
    become(targets[0])
    loaded = load()
    rivals = [index for index, entry in enumerate(loaded.entries) if entry.competes]
    job = replace(job, options=with_sizes(options, loaded.problem))
    if not rivals and not options.backends:
        raise UsageError(f"'{loaded.name}' has no implementations. Name one: file.py:name.")
    jobs = []
    with loaded.imports.active():
        for target in targets:
            # Tuned winners are kept under the name of their GPU.
            info = (
                local if is_gpu_of(target, local) else DeviceInfo("cuda", "", target.sm, target.sms)
            )
            planner = Planner(job, loaded, cast(Runtime, SimpleNamespace(info=info)), announce)
            cases = _cases(job, loaded, info)
            jobs += [_aimed(planner.job(case, [i]), target) for i in rivals for case in cases]
    return Planned(jobs, local, 0, environment() | compiler_versions())


def is_gpu_of(target: Target, info: DeviceInfo) -> bool:
    return info.kind == "cuda" and info.sm == target.sm


def _cases(job: PlanJob, loaded: LoadedProblem, info: DeviceInfo) -> list[Case]:
    """The user's cases, or else the problem's last, which is as a rule its largest."""
    cases = case_selection.stated_cases(loaded.problem, job.options, info)
    if not cases:
        example = " ".join(f"{axis}=1024" for axis in loaded.problem._parsed.axes)
        raise UsageError(f"'{loaded.name}' has no cases of its own. Add --case \"{example}\".")
    if job.options.cases:
        return cases
    return list({(case.dtype, case.layout): case for case in cases}.values())


def _aimed(job: CaseJob, target: Target) -> CaseJob:
    [state] = job.states
    again = (state.run.again or "").replace("check", "compile", 1)
    if again.startswith("kernellab"):
        again = f"{again.rpartition(' --seed')[0]} --target {target}"
    else:
        again = f"{again.rpartition(', seed=')[0]}, target='{target}')"
    asked = [*state.run.asked, *(["device"] if job.options.target else [])]
    run = replace(state.run, device=target.name, again=again, seed=None, asked=asked)
    return replace(job, target=target, states=[replace(state, run=run)])
