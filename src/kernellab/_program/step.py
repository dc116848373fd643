"""Runs a step many times, each time from the tensors that its first run left."""

import gc
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from kernellab._check.settings import keeping_random_state
from kernellab._files.tracebacks import describe_error
from kernellab._frontends.triton import interpreter
from kernellab._model.errors import UsageError
from kernellab._model.steps import Announce, Step
from kernellab._program.watching import Op, tensors_in, watching
from kernellab._runtimes.protocols import Runtime
from kernellab._runtimes.this_process import runtime_here

Storage = torch.UntypedStorage


class Footprint:
    """A listener that notes what one run of a step touches.

    Attributes:
        operations: The name of each that does work, with its operands' shapes.
    """

    def __init__(self) -> None:
        self.operations: list[tuple[str, list[list[int]]]] = []
        self.device = torch.device("cpu")
        self._checksums: Any = WeakIdKeyDictionary()
        self._made: Any = WeakIdKeyDictionary()
        self._written: Any = WeakIdKeyDictionary()

    def __call__(self, op: Op, call: Callable[[], Any]) -> Any:
        tensors = [tensor for tensor in op.tensors if not tensor.is_meta]
        for storage in (tensor.untyped_storage() for tensor in tensors):
            if storage not in self._made and storage not in self._checksums:
                self._checksums[storage] = _checksum(storage)
        self._written.update({tensor.untyped_storage(): True for tensor in op.written})
        returned = call()
        for tensor in (made for made in tensors_in(returned) if not made.is_meta):
            if (storage := tensor.untyped_storage()) not in self._checksums:
                self._made[storage] = True
        if op.does_work:
            self.operations.append((op.name, [list(tensor.shape) for tensor in tensors]))
            self.device = next((t.device for t in tensors if not t.is_cpu), self.device)
        return returned

    def kept(self) -> list[Storage]:
        """What it made, and something still holds."""
        gc.collect()
        return list(self._made.keys())

    def changed(self) -> list[Storage]:
        """No schema tells of a Triton kernel's writes, or of batch norm's."""
        sums = list(self._checksums.items())
        return [each for each, old in sums if each in self._written or _checksum(each) != old]

    def checksums(self) -> list[tuple[Storage, int]]:
        return [(storage, _checksum(storage)) for storage in list(self._checksums.keys())]


def _checksum(storage: Storage) -> int:
    raw = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
    whole = len(raw) // 8 * 8 if storage.data_ptr() % 8 == 0 else 0
    words = int(raw[:whole].view(torch.int64).sum()) if whole else 0
    return words + int(raw[whole:].sum())


class RepeatedStep:
    """
    Attributes:
        is_interpreted: Whether Triton's interpreter runs a part of it.
    """

    runtime: Runtime

    def __init__(self, fn: Callable[[], object], name: str, announce: Announce) -> None:
        self.fn, self.name, self.announce = fn, name, announce
        self.is_interpreted = False
        self._saved: list[tuple[Storage, Storage]] = []

    @contextmanager
    def started(self) -> Iterator[None]:
        """Runs it once. In the end, its tensors and torch's random state are as that left them."""
        launches, first = interpreter.launches.count, self.footprint()
        if not first.operations:
            raise UsageError(
                f"{self.name} runs no operation of torch and no Triton kernel. A step runs one "
                "iteration of the model. If it replays a CUDA graph, name one that does not."
            )
        self.is_interpreted = interpreter.launches.count > launches
        try:
            self._saved = [(each, each.clone()) for each in (*first.changed(), *first.kept())]
        except torch.OutOfMemoryError:
            raise UsageError(
                f"There is no room for a copy of the tensors that {self.name} changes. Take fewer "
                "layers, or leave the optimizer out of the step."
            ) from None
        checksums = first.checksums()
        with runtime_here(first.device) as self.runtime, keeping_random_state(first.device):
            try:
                yield
            finally:
                if not (is_lost := self.runtime.fault()):
                    self.restore()
            if not is_lost and any(_checksum(storage) != old for storage, old in checksums):
                raise UsageError(
                    f"A later run of {self.name} changed tensors that its first run did not, and "
                    "they stay changed. Make each run do the same: a step that accumulates "
                    "gradients must hold the optimizer's update too."
                )

    def restore(self) -> None:
        for storage, copy in self._saved:
            if storage.nbytes() != copy.nbytes():
                storage.resize_(copy.nbytes())
            storage.copy_(copy)

    def footprint(self) -> Footprint:
        self.run(watching(footprint := Footprint()))
        return footprint

    def run(self, around: AbstractContextManager[object] | None = None) -> None:
        """What goes wrong is the program's own failure."""
        self.prepare()
        with self.failing_as_itself(), around or nullcontext():
            self.fn()

    def prepare(self) -> None:
        self.announce(Step(f"running {self.name}"))
        self.restore()

    @contextmanager
    def failing_as_itself(self) -> Iterator[None]:
        try:
            yield
        except UsageError:
            raise
        except (Exception, SystemExit) as error:
            raise UsageError(f"{self.name} fails. {describe_error(error)}") from error
