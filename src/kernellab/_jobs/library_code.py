"""Compiles one implementation by running it on the GPU, for the code that no fake GPU sees."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from msgspec.structs import replace

from kernellab._check.bound_impl import BoundImpl, call_once
from kernellab._check.failures import Failure, Refused
from kernellab._jobs.expectations import with_code_judged
from kernellab._jobs.problems import LoadedProblem
from kernellab._jobs.records import CaseJob, Update
from kernellab._model.binary import Binary, Target
from kernellab._model.errors import Unsupported
from kernellab._model.steps import Announce, Step
from kernellab._model.task import Task
from kernellab._runtimes import open_runtime
from kernellab._toolchains import cuobjdump, packages

if TYPE_CHECKING:
    from kernellab._runtimes.cuda.launch_trace import TracedLaunch


def trace(job: CaseJob, load: Callable[[], LoadedProblem], announce: Announce) -> Update:
    [state] = job.states
    assert job.target
    try:
        launches = _traced_launches(job, load, announce)
        binaries = [b for s in launches for b in _binaries(s, state.binaries, job.target)]
        if not binaries:
            raise Refused("It launches no kernel.", "other")
        distinct = list({id(binary): binary for binary in binaries}.values())
        run = replace(state.run, verdict="compiled", reason=None, cause=None, notes=[])
        run = with_code_judged(run, load().entries[state.impl].impl, distinct, job.case, job.target)
        return Update(0, replace(state, run=run, binaries=distinct, stage="done"))
    except (Unsupported, torch.OutOfMemoryError) as error:
        failure: Failure = Refused(str(error).partition("\n")[0], "other")
    except Failure as error:
        failure = error
    if state.run.cause == "refused":  # It did so before it had computed anything.
        run = state.run
    elif state.binaries and isinstance(failure, Refused):
        run = replace(state.run, notes=[*state.run.notes, str(failure)])
    else:
        run = replace(state.run, verdict=failure.verdict, reason=str(failure), cause=failure.cause)
    return Update(0, replace(state, run=run, stage="done"))


def _traced_launches(
    job: CaseJob, load: Callable[[], LoadedProblem], announce: Announce
) -> list[TracedLaunch]:
    packages.require("cuda.bindings", "cupti")
    from kernellab._runtimes.cuda.launch_trace import Watcher

    announce(Step("opening the device"))
    watcher = Watcher()
    runtime = open_runtime(job.options.device or "cuda")
    loaded, [state] = load(), job.states
    entry = loaded.entries[state.impl]
    seen: list[TracedLaunch] = []
    with loaded.imports.active():
        task = Task.of(loaded.problem, job.case, backward=job.options.backward)
        bound = BoundImpl(0, entry, state.run.config, task)
        announce(Step("launching it to see its code", 0))
        call_once(bound, runtime)  # A first call may search, and launch what it drops.
        call_once(bound, runtime, through=lambda call: seen.extend(watcher.watch(call)))
    return seen


def _binaries(traced: TracedLaunch, recorded: list[Binary], target: Target) -> list[Binary]:
    """What the fake GPU recorded has all its stages, and so is kept."""
    name = traced.name
    if known := [binary for binary in recorded if binary.name == name]:
        return known
    if not traced.cubins:
        raise Unsupported(f"It launches {name[:80]}, whose cubin CUPTI did not hand over.")
    alike = (
        cubin
        for cubin in traced.cubins
        if (usage := cuobjdump.usages(cubin).get(name)) and usage.registers == traced.registers
    )
    binary = Binary(
        name=name,
        language="library",
        target=target.name,
        stages={"cubin": next(alike, traced.cubins[0])},
        launch=traced.launch,
    )
    return [cuobjdump.completed(binary, target)]
