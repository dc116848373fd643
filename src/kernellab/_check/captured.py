"""The check of a bundle: memory that holds pointers, and outputs that nothing marks as such."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from kernellab._check.bound_impl import BoundImpl
from kernellab._check.buffers import POISONS
from kernellab._check.failures import Crashed, Refused, Wrong
from kernellab._check.guarded_buffers import Call, GuardedBuffers
from kernellab._check.inputs import Distribution
from kernellab._check.recorded import RecordingExaminer
from kernellab._check.scrubbing import scrub
from kernellab._check.tensors import Tensors, same_bits
from kernellab._check.vectors import TestVector
from kernellab._model.replay import Replay
from kernellab._model.steps import Announce
from kernellab._model.task import Task
from kernellab._replay.bundle.manifest import POINTER_BYTES, Buffer, Pointer, address_of
from kernellab._replay.saved_launch import SavedLaunch
from kernellab._runtimes.protocols import Runtime

_CLEARED = Distribution("the saved inputs, with the outputs cleared")
_MOST_PROBED = 32


def _shift(name: str, pointers: Sequence[Pointer], tensors: Tensors, sign: int) -> torch.Tensor:
    """A copy of a buffer, with its pointers put in or, for a sign of -1, taken out."""
    if not pointers:
        return tensors[name]
    addresses = {other: tensor.data_ptr() for other, tensor in tensors.items()}
    raw = tensors[name].clone().view(torch.uint8)
    words = raw[: len(raw) - len(raw) % POINTER_BYTES].view(torch.int64)
    places = words.new_tensor([pointer.at // POINTER_BYTES for pointer in pointers])
    words[places] += sign * words.new_tensor([address_of(p, addresses) for p in pointers])
    return raw.view(tensors[name].dtype)


class _LinkingRig(GuardedBuffers):
    """Stored pointers are put in as the buffers are loaded, outside the time that is measured."""

    described: Sequence[Buffer] = ()

    def load(
        self, bound: BoundImpl, vector: TestVector, poison: int = POISONS[0], margins: bool = False
    ) -> Call:
        call = super().load(bound, vector, poison, margins)
        for buffer in (buffer for buffer in self.described if buffer.pointers):
            call.tensors[buffer.name].copy_(_shift(buffer.name, buffer.pointers, call.tensors, 1))
            self.runtime.synchronize()
        return call


@dataclass(eq=False)
class _CapturedTrial(TestVector):
    """`inexact` gathers the buffers that passed with other bits than were captured."""

    lenient: TestVector | None = None
    described: Sequence[Buffer] = ()
    exact: Tensors = field(default_factory=dict)
    inexact: set[str] = field(default_factory=set)

    def judge(self, results: list[torch.Tensor]) -> None:
        tensors = dict(zip(self.inputs, results, strict=True))
        plain = {b.name: _shift(b.name, b.pointers_after, tensors, -1) for b in self.described}
        if differing := {n for n, truth in self.exact.items() if not same_bits(plain[n], truth)}:
            assert self.lenient
            replace(self.lenient, distribution=self.distribution).judge(list(plain.values()))
            self.inexact |= differing


class CapturedExaminer(RecordingExaminer):
    def __init__(
        self,
        recording: SavedLaunch,
        replay: Replay,
        task: Task,
        runtime: Runtime,
        seed: int,
        announce: Announce,
    ) -> None:
        assert recording.captured
        # Copies from the host would leave the GPU idle before each call that is timed.
        moved = {id(t): t for t in (*recording.tensors.values(), *recording.expected.values())}
        moved = {key: tensor.to(runtime.device) for key, tensor in moved.items()}
        recording = replace(
            recording,
            tensors={name: moved[id(t)] for name, t in recording.tensors.items()},
            expected={name: moved[id(t)] for name, t in recording.expected.items()},
        )
        super().__init__(recording, replay, task, runtime, seed, announce)
        assert recording.captured
        self._captured, manifest = recording.captured, recording.captured.manifest
        self.buffers = buffers = _LinkingRig(task, runtime, announce)
        buffers.described = self._described = manifest.buffers
        self._inexact: set[str] = set()
        self.warnings += manifest.doubts
        if manifest.origin.card != runtime.info.name:
            self.warnings.append(f"It was captured on another GPU, {manifest.origin.card}.")

    def check(self, bound: BoundImpl, *, may_fault: bool, briefly: bool = False) -> list[str]:
        notes = self._captured.notes[str(bound.impl.name)]
        has_few = len(self._inputs) <= _MOST_PROBED
        self._inexact.clear()
        try:
            notes = [*notes, *super().check(bound, may_fault=may_fault and has_few)]
        except (Wrong, Crashed) as failure:
            failure.reason = "\n".join([failure.reason, *notes, *self._hints(bound, failure)])
            raise
        if not has_few:
            notes.append("It has too many buffers to look for reads beyond each.")
        if self._inexact:
            names = ", ".join(f"'{name}'" for name in sorted(self._inexact))
            notes.append(f"It is close enough in {names}, but not the same bit for bit.")
        elif self._recording.expected:
            notes.append(f"It gives {self.oracle.truth.name} bit for bit.")
        if self._replay.scrub and not self._inexact:
            scrub(self._recording, self._run_saved, Path(self._replay.scrub))
        return notes

    def _hints(self, bound: BoundImpl, failure: Exception) -> list[str]:
        manifest, hints = self._captured.manifest, []
        if type(failure) is Wrong and (untyped := self._captured.untyped):
            hints.append(
                f"The bundle does not know the type of '{untyped[0]}', so every bit must match. "
                "To allow for rounding, as sums by atomics need, name it: --dtype f32."
            )
        if bound.index == 0:
            hints += manifest.doubts
        if bound.index == 0 and not manifest.fault and not self._replay.expected:
            hints.append(
                "This is the captured kernel itself. Either it has a race or leaves its tensors, "
                "or the bundle lacks something that it reads: a texture, or memory beyond the "
                "views that it was passed (capture it with --whole)."
            )
        return hints

    def _trial(self, index: int) -> TestVector | None:
        if index > 0:
            first = self.oracle.vector(0)
            return self._cleared(first) if first and self._recording.expected else None
        lenient = super()._trial(0)
        exact = self._recording.expected or self._first_results()
        assert lenient
        own = lenient, self._described, exact, self._inexact
        return _CapturedTrial(self._task, lenient.distribution, 0, self._inputs, [], [], *own)

    def _run_saved(self, inputs: Tensors) -> Tensors:
        """Gives every buffer, since any may turn out to be an output."""
        call = self.buffers.load(
            self._saved, TestVector(self._task, _CLEARED, 0, inputs, []), margins=True
        )
        self._run(call, nullcontext())
        self.buffers.require_untouched(call)
        after = {
            b.name: _shift(b.name, b.pointers_after, call.tensors, -1) for b in self._described
        }
        return {name: tensor.clone() for name, tensor in after.items()}

    def _first_results(self) -> Tensors:
        results = super()._first_results()
        return {name: results[name] for name in self._recording.outputs}

    def _cleared(self, first: TestVector) -> TestVector | None:
        """In a loop, an output often holds its answer already, and so does not seem to be one.

        Each buffer that did not change is zeroed in turn. What the kernel then puts back is output.
        """
        expected = self._recording.expected
        cleared: Tensors = {}
        stale = [name for name, truth in expected.items() if same_bits(truth, self._inputs[name])]
        is_relinked = any(buffer.pointers != buffer.pointers_after for buffer in self._described)
        is_vacuous = len(stale) == len(expected) and not is_relinked
        if not is_vacuous and len(self._recording.kernels) == 1:
            return None
        for buffer in [b for b in self._described if b.name in stale][:_MOST_PROBED]:
            before = self._inputs[buffer.name]
            # With its sizes or pointers zeroed, a right kernel could crash.
            if buffer.pointers or (buffer.dtype and not before.is_floating_point()):
                continue
            after = self._run_saved(self._inputs | {buffer.name: torch.zeros_like(before)})
            if (written := after[buffer.name].view(torch.uint8) != 0).any():
                inputs = {buffer.name: (before.view(torch.uint8) * ~written).view(before.dtype)}
                with suppress(Refused):
                    results = self._run_saved(self._inputs | cleared | inputs)
                    if all(same_bits(results[name], truth) for name, truth in expected.items()):
                        cleared |= inputs
        warning = (
            "The captured launch changed nothing, so a kernel that does nothing would pass. "
            "Capture it with other values in its outputs."
        )
        if is_vacuous and not cleared and warning not in self.warnings:
            self.warnings.append(warning)
        return (
            replace(first, distribution=_CLEARED, inputs=self._inputs | cleared)
            if cleared
            else None
        )
