"""Compiles one implementation: calls it on a fake GPU, and keeps what it launches."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import torch
from msgspec.structs import replace

from kernellab._binaries.launch_log import CannotFollow, LaunchLog, recording
from kernellab._check.bound_impl import BoundImpl
from kernellab._check.buffers import Shape
from kernellab._check.failures import Crashed, Failure, Refused, failure_of
from kernellab._check.refusals import Progress, lack_of_a_gpu, observing, refusal_of
from kernellab._frontends.other_languages import TORCH_COMPILE, language_of, why_not_compiled
from kernellab._frontends.triton.autotune import covering, list_configs
from kernellab._jobs.expectations import with_code_judged
from kernellab._jobs.problems import LoadedProblem
from kernellab._jobs.records import NO_REF, CaseJob, Emit, FollowUp, Update
from kernellab._launch.fake_gpu import fake_gpu
from kernellab._model.binary import Target
from kernellab._model.errors import UsageError
from kernellab._model.problem import Config
from kernellab._model.run import config_text
from kernellab._model.steps import Announce, Step
from kernellab._model.task import Task

_for_life = ExitStack()
_targets: list[Target] = []


def become(target: Target, ahead_of_a_launch: bool = False) -> None:
    """From now on this worker stands in for the target. Files may ask for it as they load."""
    if not _targets:
        # No library may reach a real GPU with addresses that are made up.
        os.environ.update(CUDA_VISIBLE_DEVICES="", TORCHDYNAMO_DISABLE="1")
        os.environ.pop("TRITON_INTERPRET", None)
        _for_life.enter_context(fake_gpu(target, ahead_of_a_launch))
        _targets.append(target)
    assert _targets == [target]


@dataclass
class Compiler:
    job: CaseJob
    loaded: LoadedProblem
    announce: Announce
    emit: Emit

    def run(self) -> None:
        [state] = self.job.states
        run, self._configs = state.run, list[Config]()
        self.announce(Step("compiling", 0))
        try:
            recorded = self._record(run.config)
            if self._configs:
                first, *others = covering(self._configs)
                for config in others:
                    other = replace(state, run=replace(run, config=config))
                    self.emit(FollowUp(replace(self.job, ref=NO_REF, states=[other])))
                run = replace(run, config=first)
                self.emit(Update(0, replace(state, run=run)))
                self.announce(Step("compiling", 0))
                recorded = self._record(first)
            unseen = ", ".join(list(dict.fromkeys(recorded.unseen))[:5])
            if not recorded.binaries and TORCH_COMPILE in recorded.unseen:
                raise Refused(why_not_compiled(TORCH_COMPILE), "needs-gpu")
            if not recorded.binaries:
                raise Refused(
                    f"It only calls torch ({unseen}), which chooses its code on a GPU. "
                    "Compile it there."
                    if unseen
                    else "It launches no kernel that can be seen without a GPU.",
                    "needs-gpu",
                )
        except Failure as failure:
            run = replace(run, verdict=failure.verdict, reason=str(failure), cause=failure.cause)
            state = replace(state, run=run, has_unseen=run.cause != "does-not-compile")
        else:
            note = f"It also calls torch ({unseen}), whose code only a GPU shows."
            notes = [*([note] if unseen else []), *dict.fromkeys(recorded.notes)]
            state = replace(
                state,
                run=replace(run, verdict="compiled", notes=notes),
                binaries=[replace(b, config=b.config or run.config) for b in recorded.binaries],
                has_unseen=bool(notes),
            )
        if state.binaries and self.job.target and self.job.action != "call":
            impl, case = self.loaded.entries[state.impl].impl, self.job.case
            judged = with_code_judged(state.run, impl, state.binaries, case, self.job.target)
            state = replace(state, run=judged)
        self.emit(Update(0, replace(state, stage="done")))

    def _record(self, config: Config) -> LaunchLog:
        """With no configuration, autotuners launch nothing and their choices are noted."""
        job, entry = self.job, self.loaded.entries[self.job.states[0].impl]
        assert job.target
        task = Task.of(self.loaded.problem, job.case, backward=job.options.backward)
        bound = BoundImpl(0, entry, config, task)
        variables = {name: str(value) for name, value in (entry.impl.env or {}).items()}
        types = (*task.drawn, *(task.outputs if bound.fills else ()))
        tensors = {type_.name: _meta(Shape.in_task(task, type_)) for type_ in types}
        is_read = job.action != "call"
        progress = Progress()

        def call() -> None:
            with suppress(CannotFollow):
                bound.stage(tensors)()

        try:
            with bound.active(), recording(job.target, variables, is_read) as recorded:
                if config or entry.impl.tune:
                    call()
                else:
                    self._configs = _configs_to_build(call, recorded)
        except (KeyboardInterrupt, UsageError):
            raise
        except BaseException as error:
            failure = failure_of(error)
            if failure.cause != "does-not-compile" and (language := language_of(error)):
                raise Refused(why_not_compiled(language), "needs-gpu") from None
            if isinstance(failure, Crashed) and not failure.cause:
                with (
                    suppress(Exception),
                    bound.active(),
                    recording(job.target, variables),
                    observing() as progress,
                ):
                    call()
                refusal = lack_of_a_gpu(error, on_a_fake_gpu=True)
                failure = refusal or refusal_of(error, job.case, progress, False) or failure
            raise failure from None
        return recorded


def _configs_to_build(call: Callable[[], None], recorded: LaunchLog) -> list[Config]:
    """A host function that uses its launch may keep the kernel too, and never ask for another."""
    try:
        return list_configs(call)
    except (AttributeError, TypeError):
        if configs := list_configs(call, launch=True):
            recorded.notes.append(
                "Its host function uses what the autotuner launched, so only the first of "
                f"{len(configs)} configurations was built: {config_text(configs[0])}."
            )
        return []


def _meta(shape: Shape) -> torch.Tensor:
    elements = (shape.shift + shape.nbytes) // shape.dtype.itemsize
    storage = torch.empty(elements, dtype=shape.dtype, device="meta")
    return storage.as_strided(shape.sizes, shape.strides, shape.shift // shape.dtype.itemsize)
