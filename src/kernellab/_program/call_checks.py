"""Checks a kernel against the original, on the model's arguments at each call site and shape."""

import io
import re
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any

import msgspec
import torch

from kernellab._check.buffers import Shape
from kernellab._check.examples.arguments import parameters_of
from kernellab._check.failures import Failure, Refused, Wrong, failure_of
from kernellab._check.matching import matched_call
from kernellab._files.tracebacks import short_path
from kernellab._files.writing import write_atomically
from kernellab._frontends.triton import interpreter
from kernellab._libraries.torch import tree_map, tree_map_only
from kernellab._model.dtypes import shown_dtype
from kernellab._model.errors import UsageError
from kernellab._model.formula import Value
from kernellab._model.problem import Impl
from kernellab._model.run import Run
from kernellab._model.steps import Step
from kernellab._model.trace import Operand
from kernellab._program.step import RepeatedStep
from kernellab._program.targets import Target
from kernellab._program.trials import Trial
from kernellab._program.watching import profiling, tensors_in, uncompiled

_ALWAYS_CHECKED, _SECONDS_FOR_MORE = 64, 30.0
"""Of the calls at one site and shape. The later ones of all sites share that time."""
_Site = tuple[tuple[str, Value], ...]


@dataclass(frozen=True)
class Swap:
    target: Target
    impl: Impl


def check_calls(step: RepeatedStep, swap: Swap, save_failed: str | None) -> list[Run]:
    """A run for each call site and shape."""
    checks = _Checks(step, swap, _survey(step, swap.target), save_failed)
    swap.target.instead = checks
    try:
        step.prepare()
        with uncompiled():
            step.fn()
    except Exception as error:
        checks.after_its_call(error)
    finally:
        swap.target.instead = None
    return checks.runs()


def _survey(step: RepeatedStep, target: Target) -> set[_Site]:
    """The sites whose gradients the step computes. Raises unless all its calls can be swapped."""
    backward: set[_Site] = set()
    bypasses: list[str] = []

    def noting(*args: Any, **kwargs: Any) -> Any:
        site, returned = _site(target, args, kwargs), target.original(*args, **kwargs)
        for tensor in (each for each in tensors_in(returned) if each.grad_fn):
            tensor.register_hook(lambda gradient: backward.add(site))
        return returned

    def on_event(frame: FrameType, event: str, callee: object) -> None:
        if target.is_bypassed_by(frame, event, callee):
            bypasses.append(_place(frame if event == "c_call" else frame.f_back))

    target.instead, target.calls = noting, 0
    try:
        with uncompiled():
            step.run(profiling(on_event))
    finally:
        target.instead = None
    if bypasses:
        raise UsageError(
            f"{bypasses[0]} calls {target.name} by a name that was bound earlier, as by `from ... "
            "import` or in a constructor, so a swap would miss it. Swap the name that that line "
            "uses, or the function around it."
        )
    if not target.calls:
        raise UsageError(f"{step.name} never calls {target.name}. `kernellab trace` lists targets.")
    return backward


def _place(frame: FrameType | None) -> str:
    """The nearest line that is neither torch's nor the lab's."""
    while frame and frame.f_back and _is_library(frame):
        frame = frame.f_back
    assert frame
    file = re.sub(".*-packages/", "", short_path(frame.f_code.co_filename))
    return f"{file}:{frame.f_lineno}"


def _is_library(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in ("torch", "kernellab")


def _site(target: Target, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Site:
    """The call's place, and its arguments' types, shapes and strides: the case of its run."""
    names = [p.name for p in parameters_of(target.original)]
    names += [f"arg{at}" for at in range(len(names), len(args))]
    case: dict[str, Value] = {"at": _place(sys._getframe())}
    for name, value in (dict(zip(names, args, strict=False)) | kwargs).items():
        if tensors := tensors_in(value):
            case[name if name != "at" else "at_"] = ",".join(map(_describe, tensors))
    return tuple(case.items())


def _describe(tensor: torch.Tensor) -> str:
    return Operand("", shown_dtype(tensor.dtype), tuple(tensor.shape), tensor.stride()).type_text


class _Checks:
    """Stands in the target's place. The model goes on with the kernel's results, if right."""

    def __init__(
        self, step: RepeatedStep, swap: Swap, backward: set[_Site], save_failed: str | None
    ) -> None:
        self._step, self._swap, self._backward, self._folder = step, swap, backward, save_failed
        self._runs: dict[_Site, Run] = {}
        self._counts: Counter[_Site] = Counter()
        self._unchecked: Counter[_Site] = Counter()
        self._last: _Site | None = None
        self._deadline = time.monotonic() + _SECONDS_FOR_MORE

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        target, impl = self._swap.target, self._swap.impl
        site = _site(target, args, kwargs)
        run = self._runs.setdefault(site, self._blank(site))
        self._counts[site] += 1
        is_late = self._counts[site] > _ALWAYS_CHECKED and time.monotonic() > self._deadline
        self._unchecked[site] += is_late
        if run.verdict != "right" or is_late:
            return target.original(*args, **kwargs)
        trial, launches, returned = Trial(args, kwargs), interpreter.launches.count, []

        def last() -> object:
            is_interpreted = interpreter.launches.count > launches  # It may need a fake GPU.
            returned.append((target.original if is_interpreted else impl.fn)(*args, **kwargs))
            return trial.with_state(returned[0], (trial.args, kwargs))

        try:
            if self._counts[site] == 1:
                self._try_other_values(trial, run.backward)
            self._match(trial, run.backward, trial.args, kwargs, last)
            self._last = site
        except UsageError as error:
            self._fail(site, Refused(f"This call cannot be checked. {error}", "other"))
        except Failure as failure:
            self._fail(site, failure)
            if self._step.runtime.fault():
                raise
            if self._folder and isinstance(failure, Wrong):
                self._save(site, trial)
        finally:
            self._step.announce(Step(f"running {self._step.name}"))
        is_interpreted = interpreter.launches.count > launches
        self._runs[site] = msgspec.structs.replace(self._runs[site], interpreted=is_interpreted)
        return returned[0] if returned else target.original(*args, **kwargs)

    def _match(
        self,
        trial: Trial,
        backward: bool,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        last: Callable[[], object] | None = None,
    ) -> None:
        """Buffers can be among the weights only without gradients, so they get a pass too."""
        impl, original = self._swap.impl, self._swap.target.original
        passes = [True, False] if backward and trial.has_buffers else [backward]
        for is_backward in passes:
            matched_call(
                replace(impl, fn=trial.repeatable(impl.fn, with_buffers=not is_backward)),
                trial.repeatable(original, with_buffers=not is_backward),
                args,
                kwargs,
                last if is_backward == passes[-1] else None,
                self._step.announce,
                backward=is_backward,
            )

    def _try_other_values(self, trial: Trial, backward: bool) -> None:
        """Those that the model may have later, and on which more faults show."""
        match, how = partial(self._match, trial, backward), ""
        try:
            if small := trial.scaled_down():
                args, kwargs, power = small
                how = f"the first tensor divided by {2**power:,}. Look at its epsilon."
                with suppress(Refused, UsageError):
                    match(args, kwargs)
            with trial.varying_constants() as has_any, suppress(Refused, UsageError):
                how = (
                    "other values in the weights that are constant. Look at how it uses them. If "
                    "it keeps a copy of them, load trained or random weights into the model."
                )
                if has_any:
                    match(trial.args, trial.kwargs)
        except Wrong as wrong:
            match(trial.args, trial.kwargs)  # A failure on the model's values says more.
            preface = f"It is within the tolerance on the model's values, but not with {how}\n"
            raise wrong.after(preface) from None

    def after_its_call(self, error: Exception) -> None:
        """The step has run without the kernel, so what fails now fails through it."""
        if any(run.verdict != "right" for run in self._runs.values()):
            return
        if self._last is None:
            with self._step.failing_as_itself():
                raise error
        preface = "Its results are right, but the step then fails. Look at their strides.\n"
        self._fail(self._last, failure_of(error).after(preface))

    def runs(self) -> list[Run]:
        runs = []
        for site, run in self._runs.items():
            count, notes = self._counts[site], list(run.notes)
            if run.verdict == "right" and (left := self._unchecked[site]):
                notes.append(
                    f"There was time to check only the first {count - left} of these calls."
                )
            runs.append(msgspec.structs.replace(run, count=count, notes=notes))
        return runs

    def _blank(self, site: _Site) -> Run:
        return Run(
            problem=self._swap.target.name,
            case=dict(site),
            impl=str(self._swap.impl.name),
            verdict="right",
            device=self._step.runtime.info.name,
            backward=site in self._backward,
            named=True,
            asked=["case"],
        )

    def _fail(self, site: _Site, failure: Failure) -> None:
        count = self._counts[site]
        self._runs[site] = msgspec.structs.replace(
            self._runs[site],
            verdict=failure.verdict,
            reason=f"In call {count} from there:\n" * (count > 1) + failure.reason,
            cause=failure.cause,
            error_map=failure.error_map,
        )

    def _save(self, site: _Site, trial: Trial) -> None:
        """Objects are left out, so that `torch.load` runs no code."""

        def plain(leaf: object) -> object:
            is_data = leaf is None or isinstance(leaf, torch.Tensor | bool | int | float | str)
            return leaf if is_data or isinstance(leaf, torch.dtype) else None

        weights = dict(trial.module.state_dict()) if trial.module is not None else {}
        call = tree_map(plain, {"args": trial.args, "kwargs": trial.kwargs, "weights": weights})
        torch.save(tree_map_only(torch.Tensor, _copied, call), content := io.BytesIO())
        folder = Path(str(self._folder))
        path = folder / f"call{len(list(folder.glob('call*.pt'))) + 1}.pt"
        write_atomically(path, content.getvalue())
        run = self._runs[site]
        note = f"The call's arguments are saved in {short_path(str(path))}."
        self._runs[site] = msgspec.structs.replace(run, notes=[*run.notes, note])


def _copied(tensor: torch.Tensor) -> torch.Tensor:
    """With its strides, and none of the other values that its storage may hold."""
    tensor = tensor.detach()
    if not all(tensor.stride()) or not tensor.numel():
        return tensor.clone()
    shape = Shape(tensor.dtype, tuple(tensor.shape), tensor.stride())
    memory = tensor.new_zeros(shape.nbytes // tensor.itemsize)
    return memory.as_strided(shape.sizes, shape.strides).copy_(tensor)
