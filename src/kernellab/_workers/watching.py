"""Compiles one entrant by running it on the card, for the code that no stand-in can see."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from msgspec.structs import replace

from kernellab._check.contestant import Contestant
from kernellab._check.failures import Failure, Refused
from kernellab._check.plain import call_plainly
from kernellab._model.binary import Binary, Target
from kernellab._model.errors import Unsupported
from kernellab._model.steps import Announce, Step
from kernellab._model.task import Task
from kernellab._runtimes import open_runtime
from kernellab._toolchains import cuobjdump, packages
from kernellab._workers.expecting import with_code_judged
from kernellab._workers.jobs import CaseJob, Update
from kernellab._workers.lineup import Lineup

if TYPE_CHECKING:
    from kernellab._runtimes.cuda.watching import Sighting


def watch(job: CaseJob, load: Callable[[], Lineup], announce: Announce) -> Update:
    [entrant] = job.entrants
    assert job.target
    try:
        sightings = _sightings(job, load, announce)
        binaries = [b for s in sightings for b in _binaries(s, entrant.binaries, job.target)]
        if not binaries:
            raise Refused("It launches no kernel.", "other")
        distinct = list({id(binary): binary for binary in binaries}.values())
        run = replace(entrant.run, verdict="compiled", reason=None, cause=None, notes=[])
        run = with_code_judged(
            run, load().entries[entrant.impl].impl, distinct, job.case, job.target
        )
        return Update(0, replace(entrant, run=run, binaries=distinct, state="done"))
    except (Unsupported, torch.OutOfMemoryError) as error:
        failure: Failure = Refused(str(error).partition("\n")[0], "other")
    except Failure as error:
        failure = error
    if entrant.run.cause == "refused":  # It did so before it had computed anything.
        run = entrant.run
    elif entrant.binaries and isinstance(failure, Refused):
        run = replace(entrant.run, notes=[*entrant.run.notes, str(failure)])
    else:
        run = replace(
            entrant.run, verdict=failure.verdict, reason=str(failure), cause=failure.cause
        )
    return Update(0, replace(entrant, run=run, state="done"))


def _sightings(job: CaseJob, load: Callable[[], Lineup], announce: Announce) -> list[Sighting]:
    packages.require("cuda.bindings", "cupti")
    from kernellab._runtimes.cuda.watching import Watcher

    announce(Step("opening the device"))
    watcher = Watcher()
    runtime = open_runtime(job.options.device or "cuda")
    lineup, [entrant] = load(), job.entrants
    entry = lineup.entries[entrant.impl]
    seen: list[Sighting] = []
    with lineup.imports.active():
        task = Task.of(lineup.problem, job.case, backward=job.options.backward)
        contestant = Contestant(0, entry, entrant.run.config, task)
        announce(Step("launching it to see its code", 0))
        call_plainly(contestant, runtime)  # A first call may search, and launch what it drops.
        call_plainly(contestant, runtime, through=lambda call: seen.extend(watcher.watch(call)))
    return seen


def _binaries(sighting: Sighting, recorded: list[Binary], target: Target) -> list[Binary]:
    """What the stand-in recorded has all its stages, and so is kept."""
    name = sighting.name
    if known := [binary for binary in recorded if binary.name == name]:
        return known
    if not sighting.cubins:
        raise Unsupported(f"It launches {name[:80]}, whose cubin CUPTI did not hand over.")
    alike = (
        cubin
        for cubin in sighting.cubins
        if (usage := cuobjdump.usages(cubin).get(name)) and usage.registers == sighting.registers
    )
    binary = Binary(
        name=name,
        language="library",
        target=target.name,
        stages={"cubin": next(alike, sighting.cubins[0])},
        launch=sighting.launch,
    )
    return [cuobjdump.completed(binary, target)]
