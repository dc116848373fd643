"""The check of one contestant: every trial, then repeated calls, then unmapped pages."""

import sys
import time
from contextlib import AbstractContextManager, nullcontext, suppress

import torch

from kernellab._check.buffers import POISONS, Buffer, GuardedAllocations
from kernellab._check.contestant import Contestant
from kernellab._check.diagnosis import precision_hint
from kernellab._check.failures import Crashed, Failure, Refused, Wrong
from kernellab._check.oracle import Oracle
from kernellab._check.rig import Call, Rig
from kernellab._check.trial import Trial
from kernellab._frontends.triton import interpreter
from kernellab._model.errors import Unsupported
from kernellab._model.run import SuiteVerdict
from kernellab._model.steps import Announce
from kernellab._model.task import Task
from kernellab._runtimes.protocols import Runtime

_REPEATS = 100
_FEW_REPEATS = 3
_REPEAT_SECONDS = 1.0
_TRITON_ALIGNMENT = 16
_INTERPRETER_SECONDS = 5.0
_CUT_SHORT = (
    "The interpreter is slow here, so only the first inputs were tried, and no unmapped pages. "
    "Name the case with --case for all of them."
)


class Examiner:
    def __init__(self, task: Task, runtime: Runtime, seed: int, announce: Announce) -> None:
        self.oracle = Oracle(task, runtime, seed, announce)
        self.rig = Rig(task, runtime, announce)
        self.warnings: list[str] = []
        self.suite_verdicts: dict[int, SuiteVerdict] = {}
        self._task, self._runtime = task, runtime

    def check(self, contestant: Contestant, *, may_fault: bool, briefly: bool = False) -> list[str]:
        """Raises a Failure unless it is right. Returns notes on what could not be tried.

        `briefly`, for one of many configurations, repeats the call less often, and fills the
        allocator's free memory just once with each poison.
        """
        launches, graphs = interpreter.launches.count, _compiled_graphs()
        deadline = time.monotonic() + _INTERPRETER_SECONDS
        try:
            with interpreter.interpreting(self._task.largest_numel):
                valid = 0
                for index in range(len(self.oracle.families)):
                    if trial := self.oracle.trial(index):
                        # The first call is plain, and so are all of torch.compile's, which
                        # would compile again around the guards.
                        guard = valid > 0 and graphs == _compiled_graphs()
                        if valid:
                            in_full = not (briefly and guard and valid >= len(POISONS))
                            self._attempt(contestant, trial, POISONS[valid % 2], guard, in_full)
                        else:
                            self._first_attempt(contestant, trial, POISONS[0], guard)
                        valid += 1
                    del trial  # Two large trials may not fit at once.
                    is_slow = interpreter.launches.count > launches and time.monotonic() > deadline
                    if is_slow and valid >= len(POISONS) and self._task.case.chosen_by_lab:
                        return [_CUT_SHORT]
                first = self.first_trials(1)[0]
                contestant.interpreted = interpreter.launches.count > launches
                if not contestant.interpreted:
                    self.repeat(contestant, first, _FEW_REPEATS if briefly else _REPEATS)
                return self._fence(contestant, first) if may_fault else []
        except Wrong as wrong:
            if wrong.precision and self._is_rounding(contestant):
                hint = precision_hint(wrong.precision, self._task)
                raise Wrong(f"{wrong}\n{hint}", error_map=wrong.error_map) from None
            raise
        finally:
            contestant.interpreted = interpreter.launches.count > launches

    def _is_rounding(self, contestant: Contestant) -> bool:
        """A term missing from a long sum looks like rounding, until that term is a large one."""
        for index, family in enumerate(self.oracle.families):
            if family.kind in ("spiky", "edges") and (trial := self.oracle.trial(index)):
                try:
                    self._attempt(contestant, trial, POISONS[0], guard=False)
                except Wrong as wrong:
                    if not wrong.precision:
                        return False
        return True

    def first_trials(self, count: int) -> list[Trial]:
        trials: list[Trial] = []
        for index in range(len(self.oracle.families)):
            if len(trials) < count and (trial := self.oracle.trial(index)):
                trials.append(trial)
        if not trials:
            raise self.oracle.no_valid_trial()
        return trials

    def _first_attempt(
        self, contestant: Contestant, trial: Trial, poison: int, guard: bool
    ) -> None:
        """Without a card, a host function that insists on one may still reach the interpreter."""
        launches = interpreter.launches.count
        try:
            self._attempt(contestant, trial, poison, guard)
        except (Crashed, Refused) as failure:
            if self._runtime.card.kind != "cpu" or interpreter.launches.count > launches:
                raise
            if "triton" not in sys.modules or not isinstance(failure.__cause__, Exception):
                raise
            contestant.needs_pretence = True
            needs_card = Refused(f"It needs a CUDA card. {failure}")
            try:
                self._attempt(contestant, trial, poison, guard)
            except Failure:
                if interpreter.launches.count > launches:
                    raise
                if isinstance(failure, Refused) or "cuda" not in str(failure).lower():
                    raise failure from None
            if interpreter.launches.count == launches:
                raise needs_card from None

    def _attempt(
        self, contestant: Contestant, trial: Trial, poison: int, guard: bool, in_full: bool = True
    ) -> None:
        call = self.rig.load(contestant, trial, poison, margins=True)
        guards = GuardedAllocations(self._runtime.device, poison, self._runtime.free_bytes() // 2)
        try:
            with self._runtime.poisoned_allocator(poison) if in_full else nullcontext():
                results = self._run(call, guards if guard else nullcontext())
        except (Crashed, Refused) as failure:
            if not guard or "CUDA error" in str(failure):
                raise
            # Guarded tensors cannot be resized, and take more memory.
            del guards
            self._attempt(contestant, trial, poison, guard=False)
            return
        self._notice(call, results)
        names = (type_.name for type_ in self._task.judged)
        guards.require_margins({r.data_ptr(): name for r, name in zip(results, names, strict=True)})
        self.rig.require_untouched(call)
        trial.judge(results)
        self.rig.spoil(call, results)

    def _notice(self, call: Call, results: list[torch.Tensor]) -> None:
        """Sees a call's results before they are judged."""

    def _run(
        self, call: Call, around: AbstractContextManager[object], fault: str | None = None
    ) -> list[torch.Tensor]:
        with self.rig.blaming(call.contestant, "being checked", fault), around:
            returned = call.stage()()
        return call.contestant.results(returned, call.tensors)

    def repeat(self, contestant: Contestant, trial: Trial, times: int = _REPEATS) -> None:
        """Finds races, and kernels that tire."""
        deadline = time.monotonic() + _REPEAT_SECONDS
        for count in range(1, times + 1):
            call = self.rig.load(contestant, trial, POISONS[count % 2])
            with self.rig.blaming(contestant, "being checked"):
                returned = call.stage()()
            try:
                self.rig.confirm(call, returned)
            except Wrong as wrong:
                raise Wrong(
                    f"It was right on these inputs, and is wrong on repeat {count}: "
                    f"a race, or state that it keeps between calls.\n{wrong}",
                    error_map=wrong.error_map,
                ) from None
            del returned
            if time.monotonic() > deadline:
                return

    def _fence(self, contestant: Contestant, trial: Trial) -> list[str]:
        """Puts one tensor at a time beside an unmapped page, so that a fault names it."""
        # Nothing is timed in the interpreter, so there the fence may stand closer.
        alignment = _TRITON_ALIGNMENT if contestant.interpreted else self._runtime.alignment
        notes = []
        for name in list(self.rig.load(contestant, trial).tensors):
            shape = self.rig.shapes[name]
            size = -(-(shape.shift + shape.nbytes) // alignment) * alignment
            verb = "reads" if name in trial.inputs else "reaches"
            del self.rig.buffers[name]
            try:
                with self._runtime.fenced(size) as raw:
                    for start, side in ((len(raw) - size, "past the end"), (0, "before the start")):
                        self.rig.buffers[name] = Buffer(shape, raw, start)
                        call = self.rig.load(contestant, trial, margins=True)
                        fault = f"It {verb} {side} of '{name}'. Mask the access."
                        with suppress(Refused):
                            trial.judge(self._run(call, nullcontext(), fault))
            except Unsupported as lacking:  # The runtime has no guard pages.
                return [str(lacking)]
            except torch.OutOfMemoryError:
                notes.append(f"There was no room to look for reads beyond '{name}'.")
            finally:
                self.rig.buffers.pop(name, None)
        return notes


def _compiled_graphs() -> int:
    utilities = sys.modules.get("torch._dynamo.utils")
    return int(utilities.counters["frames"]["total"]) if utilities else 0
