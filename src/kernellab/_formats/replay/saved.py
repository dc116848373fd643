"""The check of a saved launch: its own inputs, against outputs that were saved or are its own."""

import io
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import torch

from kernellab._check.bound_impl import BoundImpl, Loaded
from kernellab._check.buffers import POISONS
from kernellab._check.diagnosis import diagnose
from kernellab._check.failures import Failure, Refused, Wrong
from kernellab._check.guarded_buffers import GuardedBuffers
from kernellab._check.inputs import Distribution
from kernellab._check.roundings import relative_error
from kernellab._check.settings import FULL_PRECISION
from kernellab._check.tensors import Tensors, bits, pattern, pieces
from kernellab._check.tolerance import ExpectedInPieces
from kernellab._check.vectors import Attempt, CheckReport, InputSource, Results, TestVector
from kernellab._files.outputs import MARK, TENSOR
from kernellab._model.cases import Case
from kernellab._model.problem import Impl, Problem
from kernellab._model.replay import Replay, Tolerance
from kernellab._model.task import Task
from kernellab._replay.saved_launch import (
    SavedLaunch,
    in_lab_type,
    lab_type_name,
    memory_of,
    seen_as,
)
from kernellab._runtimes.queues import Watch, watching

AS_SAVED = Distribution("the saved inputs")
_OVERWRITTEN = Distribution("the saved inputs, with the outputs overwritten")
_GUARD_PAGE_SECONDS = 10.0


class _Within(ExpectedInPieces):
    """A fixed tolerance in the place of the lab's tolerance. Integers must still be equal."""

    def __init__(self, tolerance: Tolerance, truth: torch.Tensor) -> None:
        super().__init__(tolerance.rtol, truth)
        self._atol = tolerance.atol

    def _allowed(self, got: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
        if not truth.is_floating_point():
            return got == truth
        return got.double().isclose(truth.double(), self.relative, self._atol, equal_nan=True)


class _Wanted:
    """What one tensor should hold after the launch."""

    def __init__(self, name: str, truth: torch.Tensor, tolerance: Tolerance | None) -> None:
        signature = f"x:{lab_type_name(truth)}[{','.join(map(str, truth.shape))}] -> ()"
        self._task = Task.of(Problem(lambda x: None, signature, mutates="x"), Case({}))
        # The truth has errors of its own, as large as the kernel's.
        relative = 2 * relative_error(self._task, self._task.inputs[0], None)
        self._name, truth = name, in_lab_type(truth)
        self._rule = _Within(tolerance, truth) if tolerance else ExpectedInPieces(relative, truth)

    def is_met(self, got: torch.Tensor) -> bool:
        return self._rule.off(got) is None

    def fault(self, got: torch.Tensor) -> str | None:
        if (off := self._rule.off(got)) is None:
            return None
        wrong = diagnose(self._task, 0, self._rule, got, off, f"in '{self._name}', ")
        count, first, *kind = wrong.reason.split("\n")
        return "\n".join([count, first, self._worst(got, off), *kind])

    def _worst(self, got: torch.Tensor, off: torch.Tensor) -> str:
        got, truth, off = (tensor.reshape(-1) for tensor in (got, self._rule.truth, off))
        absolute = relative = 0.0
        for piece in pieces(len(got)):
            wanted = truth[piece].double()
            error = (got[piece].double() - wanted).abs_().nan_to_num_(torch.inf, torch.inf)
            error = error.where(off[piece], 0)
            absolute = max(absolute, error.max().item())
            relative = max(relative, (error / wanted.abs()).nan_to_num_(0, torch.inf).max().item())
        return f"The largest error is {absolute:.3g}, and the largest relative one {relative:.3g}."


class _NothingToCompare(Refused):
    taints_worker = True


class SavedInputs(InputSource):
    """The saved kernel is the job's first implementation."""

    count = 2

    def __init__(self, launch: SavedLaunch, replay: Replay, buffers: GuardedBuffers) -> None:
        super().__init__(buffers.task, buffers.runtime.free_bytes())
        self._launch, self._replay, self._buffers = launch, replay, buffers
        self._inputs = {name: memory_of(tensor) for name, tensor in launch.tensors.items()}
        self._saved = BoundImpl(0, Loaded(as_impls(launch)[0], FULL_PRECISION), {}, self.task)
        self._seconds, self._warnings = 0.0, list[str]()
        self._proves_nothing = False
        first_run = f"the first run of {self._saved.impl.name}"
        self.checked_against = "the expected outputs" if launch.expected else first_run
        if len(launch.kernels) > 1 and not launch.expected:
            self._warnings.append(
                f"There are no expected outputs, so the reference is {first_run}, which may itself "
                "be wrong. Name the expected files with --verify."
            )

    def compare(self, vector: TestVector, results: Results) -> None:
        for (name, saved), memory in zip(self._launch.tensors.items(), results, strict=True):
            if name in self._wanted and (fault := self._wanted[name].fault(seen_as(memory, saved))):
                against = self.checked_against
                raise Wrong(f"On {vector.distribution.name}, against {against}:\n{fault}")

    @contextmanager
    def checking(self, bound: BoundImpl, report: CheckReport, attempt: Attempt) -> Iterator[None]:
        if bound.index == 0:
            self._write(self._first_results)
            if not self._launch.expected or not self._replay.judges:
                report.unchecked = "There are no expected outputs. Name their files with --verify."
        elif not self._launch.expected:
            try:
                _ = self._first_results
            except Failure:
                why = f"{self._saved.impl.name} gives no answer to compare it with."
                why += " Name the expected files with --verify."
                raise _NothingToCompare(why, "other") from None
        if 2 * len(self._inputs) * self._seconds > _GUARD_PAGE_SECONDS:
            report.guard_pages = False
            report.notes.append("It is too slow here to look for reads beyond its tensors.")
        yield
        report.warnings += self._warnings
        if self._proves_nothing:
            report.left_out = "no-inputs"

    @cached_property
    def _first_results(self) -> Tensors:
        results = self._run_saved(self._inputs)
        return {name: tensor for name, tensor in results.items() if name in self._launch.outputs}

    @cached_property
    def _wanted(self) -> dict[str, _Wanted]:
        launch, truths = self._launch, {}
        if self._replay.judges:
            truths = {n: t for n, t in launch.tensors.items() if n not in launch.written}
            truths |= launch.expected or self._first_results
        return {n: _Wanted(n, t, self._replay.tolerance) for n, t in truths.items() if t.numel()}

    def _run_saved(self, inputs: Tensors) -> Tensors:
        vector = TestVector(self.task, AS_SAVED, 0, inputs)
        call = self._buffers.load(self._saved, vector, margins=True)
        results = self._buffers.run(call, watching(watch := Watch()))
        self._seconds = sum(time_us for _, time_us in watch.dispatches) / 1e6
        self._buffers.require_untouched(call)
        saved = self._launch.tensors
        return {
            name: seen_as(memory.clone(), saved[name])
            for name, memory in zip(saved, results, strict=True)
            if name in self._launch.outputs
        }

    def _write(self, results: Tensors) -> None:
        for name, tensor in results.items() if self._replay.out else ():
            torch.save(tensor.view(self._launch.tensors[name].dtype), content := io.BytesIO())
            with zipfile.ZipFile(content, "a") as archive:
                archive.comment = MARK.encode()
            path = Path(str(self._replay.out), f"{name}.pt")
            TENSOR.require(path, map(self._replay.find, self._replay.expected))
            TENSOR.write(path, content.getvalue())

    def _make(self, index: int) -> TestVector | None:
        _ = self._wanted  # Now, since the saved kernel's run overwrites the buffers.
        vector = TestVector(self.task, AS_SAVED, 0, self._inputs)
        is_compared = self._launch.expected or len(self._launch.kernels) > 1
        return vector if index == 0 else self._overwritten(vector) if is_compared else None

    def _overwritten(self, vector: TestVector) -> TestVector | None:
        """An output that was saved with its answer in it proves nothing until it is cleared.

        A kernel may read its output, so that is asked of others only if the saved one allows it.
        """
        saved, wanted = self._launch.tensors, self._wanted
        judged = [name for name in self._launch.outputs if name in wanted]
        stale = [name for name in judged if wanted[name].is_met(in_lab_type(saved[name]))]
        if not stale:
            return None
        # An integer may be an index, and a wild one would crash a right kernel.
        cleared = {n: vector.inputs[n].clone() for n in stale if saved[n].is_floating_point()}
        for memory in cleared.values():
            bits(memory).fill_(pattern(POISONS[1], memory.itemsize))
        holds = False
        with suppress(Refused):
            results = self._run_saved(vector.inputs | cleared) if cleared else None
            holds = bool(results and all(wanted[name].is_met(results[name]) for name in judged))
        names = ", ".join(f"'{name}'" for name in stale)
        warning = f"The dumped output already equals the expected one in {names}, " + (
            "so it was also run with that overwritten."
            if holds and len(cleared) == len(stale)
            else "so a kernel that does nothing there would pass. Dump it with other values there."
        )
        self._warnings.append(warning)
        self._proves_nothing = stale == judged and not holds
        return (
            replace(vector, distribution=_OVERWRITTEN, inputs=vector.inputs | cleared)
            if holds
            else None
        )


def as_problem(launch: SavedLaunch) -> Problem:
    """Every tensor is plain memory that a kernel may change; the checker knows their shapes."""
    saved = launch.tensors
    inputs = " ".join(f"{n}:{lab_type_name(t)}[{len(memory_of(t))}]" for n, t in saved.items())
    return Problem(lambda *_: None, f"{inputs} -> ()", mutates=list(saved), name=launch.name)


def as_impls(launch: SavedLaunch) -> list[Impl]:
    def by_position(kernel: Callable[..., None]) -> Callable[..., None]:
        return lambda *tensors: kernel(**dict(zip(launch.tensors, tensors, strict=True)))

    return [Impl(by_position(kernel), name=name) for name, kernel in launch.kernels.items()]
