"""The buffers that a case's implementations are called on, and the steps of one guarded call."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

import torch

from kernellab._check.bound_impl import BoundImpl
from kernellab._check.buffers import POISONS, Buffer, Shape
from kernellab._check.failures import Overrun, Wrong, failure_of
from kernellab._check.inputs import seed_torch
from kernellab._check.tensors import Tensors, bits, pattern, same_bits
from kernellab._check.vectors import TestVector
from kernellab._model.errors import UsageError
from kernellab._model.steps import Announce, Step
from kernellab._model.task import INCOMING_GRADIENTS, Task
from kernellab._runtimes.protocols import Runtime, TimerLost


@dataclass(frozen=True)
class Call:
    """An implementation, and a vector whose inputs are in `tensors`, beside poisoned outputs."""

    bound: BoundImpl
    vector: TestVector
    tensors: Tensors
    poison: int

    def stage(self, again: bool = False) -> Callable[[], object]:
        scalars = {n: t for n, t in self.vector.inputs.items() if n not in self.tensors}
        return self.bound.stage(self.tensors | scalars, again)


class GuardedBuffers:
    """Every implementation gets the same addresses each time, so none is luckier than another,
    and an answer that was kept by address comes back for the wrong inputs."""

    def __init__(self, task: Task, runtime: Runtime, announce: Announce) -> None:
        self.task, self.runtime, self.announce = task, runtime, announce
        self.shapes = {t.name: Shape.in_task(task, t) for t in (*task.drawn, *task.outputs)}
        self.by_name: dict[str, Buffer] = {}
        self.room_bytes = runtime.free_bytes() // 8
        self._originals: dict[object, tuple[torch.Tensor, torch.Tensor]] | None = None

    def load(
        self, bound: BoundImpl, vector: TestVector, poison: int = POISONS[0], margins: bool = False
    ) -> Call:
        call = self.fill(bound, vector, poison, margins)
        seed_torch(vector.seed, self.runtime.device)
        # It may use a stream of its own without waiting for the lab's.
        self.runtime.synchronize()
        return call

    def fill(
        self, bound: BoundImpl, vector: TestVector, poison: int = POISONS[0], margins: bool = False
    ) -> Call:
        """Neither seeds nor waits, as for all but the last of calls that are loaded together."""
        outputs = [t.name for t in self.task.outputs]
        if not bound.fills and self.task.nbytes > self.room_bytes:
            for name in outputs:
                self.by_name.pop(name, None)
        tensors = {}
        for name in [*self._held(vector), *(outputs if bound.fills else ())]:
            if is_new := name not in self.by_name:
                self.by_name[name] = Buffer.with_margins(self.shapes[name], self.runtime.device)
            if margins or is_new or name in outputs:
                self.by_name[name].raw.fill_(poison)
            tensors[name] = self.by_name[name].tensor
            if name in vector.inputs:
                tensors[name].copy_(vector.inputs[name])
        if vector.prepare:
            vector.prepare(tensors)
        return Call(bound, vector, tensors, poison)

    def _held(self, vector: TestVector) -> Tensors:
        """The scalars among its inputs need no buffer."""
        return {name: tensor for name, tensor in vector.inputs.items() if name in self.shapes}

    def within(self, task: Task) -> "GuardedBuffers":
        """For a smaller case, at the same addresses. A kernel with fixed sizes stays in bounds."""
        smaller = GuardedBuffers(task, self.runtime, self.announce)
        for name, shape in smaller.shapes.items():
            if (buffer := self.by_name.get(name)) and shape.nbytes <= buffer.shape.nbytes:
                smaller.by_name[name] = buffer.reshaped(shape)
        return smaller

    @contextmanager
    def blaming(
        self, bound: BoundImpl, doing: str, fault: str | None = None, is_replay: bool = False
    ) -> Iterator[None]:
        """What goes wrong inside is the implementation's. A memory fault means `fault`.

        It is active there, unless only a graph of it is replayed.
        """
        self.announce(Step(doing, bound.index, fault))
        try:
            with nullcontext() if is_replay else bound.active():
                yield
                self.runtime.synchronize()
        except (KeyboardInterrupt, UsageError, TimerLost):
            raise
        except BaseException as error:
            if fault and self.runtime.fault() == "address":
                raise Overrun(fault) from error
            failure = failure_of(error)
            raise failure from (None if failure is error else error)
        self.announce(Step("being judged", bound.index, is_its_code=False))

    def run(
        self,
        call: Call,
        around: AbstractContextManager[object] | None = None,
        fault: str | None = None,
    ) -> list[torch.Tensor]:
        with self.blaming(call.bound, "being checked", fault), around or nullcontext():
            returned = call.stage()()
        return call.bound.results(returned, call.tensors)

    def require_untouched(self, call: Call) -> None:
        """Needs the call to have been loaded with `margins`."""
        for name in call.tensors:
            self.by_name[name].require_margins(call.poison, f"'{name}'")
        for name, before in self._held(call.vector).items():
            after = self.by_name[name].tensor
            may_write = name in self.task.writable or name in call.bound.scratch
            if not may_write and not same_bits(after, before):
                is_gradient = any(type_.name == name for type_ in self.task.output_gradients)
                word = INCOMING_GRADIENTS if is_gradient else name
                what = f"the incoming {name}" if is_gradient else f"its input '{name}'"
                raise Wrong(
                    f"It changed {what}.",
                    advice=f"If it may overwrite that, say so: --scratch {word}, "
                    f"or kl.Impl(fn, scratch=['{word}']).",
                )

    def require_distinct(self, call: Call, results: list[torch.Tensor]) -> None:
        """A caller who then updates one of the two would change the other."""
        for name, tensor in call.tensors.items():
            if name in (*self.task.writable, *call.bound.scratch) or name not in call.vector.inputs:
                continue
            start, nbytes = tensor.data_ptr(), self.shapes[name].nbytes
            for at, (type_, result) in enumerate(zip(self.task.outputs, results, strict=False)):
                is_inside = result.numel() and start <= result.data_ptr() < start + nbytes
                if is_inside and at not in call.vector.aliases:
                    what = f"'{type_.name}'" if len(self.task.outputs) > 1 else "Its output"
                    raise Wrong(
                        f"{what} shares its memory with the input '{name}', and the reference's "
                        "does not. Return a copy.",
                        advice=f"If it may take that input over, say so: --scratch {name}.",
                    )

    def note_kept(
        self, call: Call, results: list[torch.Tensor], kept: frozenset[int], tables: frozenset[int]
    ) -> None:
        """Of the results that it has `kept`, those that are `tables` will not be poisoned."""
        call.bound.tables |= kept & tables
        for result in (results[at] for at in kept - tables):
            key = result.data_ptr(), result.shape, result.stride()
            if self._originals is not None and key not in self._originals:
                self._originals[key] = result, result.clone()

    @contextmanager
    def restoring(self) -> Iterator[None]:
        """In the caller's process, memory that an implementation keeps must not stay poisoned."""
        self._originals = {}
        try:
            yield
        finally:
            originals, self._originals = self._originals, None
            with torch.inference_mode():
                for result, values in () if self.runtime.fault() else reversed(originals.values()):
                    # Elements of a broadcast result share their memory.
                    once = tuple(slice(None if stride else 1) for stride in result.stride())
                    result[once].copy_(values[once])

    def poison(self, call: Call, results: list[torch.Tensor]) -> None:
        """The allocator will hand returned memory out again, and a kernel may have kept it."""
        if not call.bound.fills:
            with torch.inference_mode():
                for at, result in enumerate(results):
                    if at not in call.bound.tables:
                        bits(result).fill_(pattern(call.poison, result.itemsize))
