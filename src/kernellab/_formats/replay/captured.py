"""The check of a bundle: memory that holds pointers, and outputs that nothing marks as such."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import torch

from kernellab._check.bound_impl import BoundImpl
from kernellab._check.failures import Crashed, Refused, Wrong
from kernellab._check.guarded_buffers import GuardedBuffers
from kernellab._check.inputs import Distribution
from kernellab._check.tensors import Tensors, same_bits
from kernellab._check.vectors import Attempt, CheckReport, Results, TestVector
from kernellab._formats.replay.saved import AS_SAVED, SavedInputs
from kernellab._formats.replay.scrubbing import scrub
from kernellab._model.replay import Replay
from kernellab._replay.bundle.manifest import POINTER_BYTES, Pointer, address_of
from kernellab._replay.saved_launch import SavedLaunch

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


class CapturedInputs(SavedInputs):
    """Results are compared bit for bit first. Those that differ may still be close enough."""

    def __init__(self, launch: SavedLaunch, replay: Replay, buffers: GuardedBuffers) -> None:
        # Copies from the host would leave the GPU idle before each call that is timed.
        moved = {id(t): t for t in (*launch.tensors.values(), *launch.expected.values())}
        moved = {key: tensor.to(buffers.runtime.device) for key, tensor in moved.items()}
        launch = replace(
            launch,
            tensors={name: moved[id(t)] for name, t in launch.tensors.items()},
            expected={name: moved[id(t)] for name, t in launch.expected.items()},
        )
        super().__init__(launch, replay, buffers)
        assert launch.captured
        self._captured, manifest = launch.captured, launch.captured.manifest
        self._described, self._inexact = manifest.buffers, set[str]()
        self._warnings += manifest.doubts
        if manifest.origin.card != buffers.runtime.info.name:
            self._warnings.append(f"It was captured on another GPU, {manifest.origin.card}.")

    def compare(self, vector: TestVector, results: Results) -> None:
        plain = self._unlinked(dict(zip(vector.inputs, results, strict=True)))
        exact = self._launch.expected or self._first_results
        if differing := {n for n, truth in exact.items() if not same_bits(plain[n], truth)}:
            super().compare(vector, list(plain.values()))
            self._inexact |= differing

    @contextmanager
    def checking(self, bound: BoundImpl, report: CheckReport, attempt: Attempt) -> Iterator[None]:
        report.notes += (notes := self._captured.notes[str(bound.impl.name)])
        self._inexact.clear()
        if len(self._inputs) > _MOST_PROBED:
            report.guard_pages = False
            report.notes.append("It has too many buffers to look for reads beyond each.")
        try:
            with super().checking(bound, report, attempt):
                yield
        except (Wrong, Crashed) as failure:
            failure.reason = "\n".join([failure.reason, *notes, *self._hints(bound, failure)])
            raise
        if self._inexact:
            names = ", ".join(f"'{name}'" for name in sorted(self._inexact))
            report.notes.append(f"It is close enough in {names}, but not the same bit for bit.")
        elif self._launch.expected:
            report.notes.append(f"It gives {self.checked_against} bit for bit.")
        if self._replay.scrub and not self._inexact:
            scrub(self._launch, self._run_saved, Path(self._replay.scrub))

    def _link(self, tensors: Tensors) -> None:
        """Stored pointers are put in as the buffers are loaded, outside the measured time."""
        for buffer in (buffer for buffer in self._described if buffer.pointers):
            tensors[buffer.name].copy_(_shift(buffer.name, buffer.pointers, tensors, 1))

    def _unlinked(self, tensors: Tensors) -> Tensors:
        return {b.name: _shift(b.name, b.pointers_after, tensors, -1) for b in self._described}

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
                "This is the captured kernel itself. Either it has a race or a stray access, "
                "or the bundle lacks something that it reads: a texture, or memory beyond the "
                "views that it was passed (capture it with --whole)."
            )
        return hints

    def _make(self, index: int) -> TestVector | None:
        _ = self._launch.expected or self._first_results  # Its run overwrites the buffers.
        first = TestVector(self.task, AS_SAVED, 0, self._inputs, prepare=self._link)
        return first if index == 0 else self._cleared(first) if self._launch.expected else None

    def _run_saved(self, inputs: Tensors) -> Tensors:
        """Gives every buffer, since any may turn out to be an output."""
        vector = TestVector(self.task, _CLEARED, 0, inputs, prepare=self._link)
        call = self._buffers.load(self._saved, vector, margins=True)
        self._buffers.run(call)
        self._buffers.require_untouched(call)
        return {name: tensor.clone() for name, tensor in self._unlinked(call.tensors).items()}

    def _cleared(self, first: TestVector) -> TestVector | None:
        """In a loop, an output often holds its answer already, and so does not seem to be one.

        Each buffer that did not change is zeroed in turn. What the kernel then puts back is output.
        """
        expected = self._launch.expected
        cleared: Tensors = {}
        stale = [name for name, truth in expected.items() if same_bits(truth, self._inputs[name])]
        is_relinked = any(buffer.pointers != buffer.pointers_after for buffer in self._described)
        is_vacuous = len(stale) == len(expected) and not is_relinked
        if not is_vacuous and len(self._launch.kernels) == 1:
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
        self._proves_nothing = is_vacuous and not cleared
        self._warnings += [warning] if self._proves_nothing else []
        return (
            replace(first, distribution=_CLEARED, inputs=self._inputs | cleared)
            if cleared
            else None
        )
