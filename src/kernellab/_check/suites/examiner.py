"""The check on a suite's own inputs, the suite's verdict beside it, and then other inputs."""

from dataclasses import replace
from functools import partial

import torch

from kernellab._check.buffers import POISONS
from kernellab._check.contestant import Contestant
from kernellab._check.examiner import Examiner
from kernellab._check.failures import Failure, Overrun, Refused, Wrong
from kernellab._check.inputs import Family
from kernellab._check.rig import Call
from kernellab._check.suites.drawing import OUTSIDE, OWN
from kernellab._check.suites.oracle import SuiteOracle
from kernellab._check.suites.problem import SuiteReference, posed_of
from kernellab._check.tensors import pieces
from kernellab._check.trial import Trial
from kernellab._frontends.triton import interpreter
from kernellab._model.errors import Unsupported
from kernellab._model.steps import Announce, Step
from kernellab._model.task import Task
from kernellab._runtimes.protocols import Runtime

_OWN_TRIALS = 3
_ASSERTS_A_RANGE = {"binary_cross_entropy", "multinomial"}
"""On a card, a value outside it would end the process."""

_NO_ROOM = "There was no room to try other inputs than the suite's own."
_RANDOM = (
    "The reference is random. A result that differs from the one for the same seed is judged "
    "only by its statistics, which a few wrong elements do not move."
)


class SuiteExaminer(Examiner):
    """`suite` is the suite's name. With `strict`, a failure on any inputs is wrong."""

    oracle: SuiteOracle
    gives_advice = False

    def __init__(
        self, suite: str, strict: bool, task: Task, runtime: Runtime, seed: int, announce: Announce
    ) -> None:
        try:
            self._posed = posed = posed_of(task)
        except Unsupported as why:
            raise Refused(str(why), why.cause) from None
        announce(Step("running the reference"))
        task = replace(task, tolerance=posed.tolerance(), scratch=posed.scratch, exact=posed.exact)
        super().__init__(task, runtime, seed, announce)
        self._suite, self._strict, self._announce = suite, strict, announce
        self._oracle_for = partial(SuiteOracle, task=task, runtime=runtime, announce=announce)
        self.oracle = self._oracle_for([OWN] * _OWN_TRIALS, seed=seed)
        self.rig.zeroes_outputs = posed.zeroes_outputs
        self._seed = seed

    def check(self, contestant: Contestant, *, may_fault: bool, briefly: bool = False) -> list[str]:
        self.warnings = []
        try:
            notes = super().check(contestant, may_fault=may_fault, briefly=briefly)
            if not isinstance(contestant.impl.fn, SuiteReference):
                self._try_outside(contestant)
        except Wrong as wrong:
            wrong.advice = ""
            if self.suite_verdicts.get(contestant.entrant) == "right":
                wrong.reason += f"\n{self._suite}'s own check passes it."
            raise
        if self.suite_verdicts.get(contestant.entrant) == "wrong":
            self.warnings.append(
                f"{self._suite}'s own check refuses it, though "
                + (
                    "it cannot tell: the reference is random."
                    if self._posed.is_random
                    else "rounding explains how it differs from the reference."
                )
            )
        return [*notes, *([_RANDOM] if self._posed.is_random else [])]

    def _notice(self, call: Call, results: list[torch.Tensor]) -> None:
        entrant, fn = call.contestant.entrant, call.contestant.impl.fn
        if entrant in self.suite_verdicts or isinstance(fn, SuiteReference):
            return
        self._announce(Step("running the suite's own check"))
        try:
            accepted = self._posed.accepts(call.trial.inputs, results)
        except (Exception, SystemExit):  # It gives no verdict, and the lab's does not need one.
            return
        self.suite_verdicts[entrant] = "right" if accepted else "wrong"

    def _try_outside(self, contestant: Contestant) -> None:
        """Other inputs, and other weights. Without `strict`, a failure there is a warning."""
        posed, task = self._posed, self._task
        has_floats = any(t.dtype.is_float and t.name not in task.scratch for t in task.inputs)
        is_free = not posed.is_random and not posed.tally.operations & _ASSERTS_A_RANGE
        where = f"outside {self._suite}'s own range of inputs"
        self.rig.zeroes_outputs = False
        try:
            self._attempt_outside(contestant, OUTSIDE if has_floats and is_free else [])
            where = f"with other weights than the constants that {self._suite} starts with"
            with posed.other_weights() as are_drawn:
                self._attempt_outside(contestant.remade(), [OWN] if are_drawn else [])
        except (Failure, torch.OutOfMemoryError) as failure:
            if not isinstance(failure, Failure) or _lacks_room(failure):
                self.warnings.append(_NO_ROOM)
                if self._strict:
                    self.left_out[contestant.entrant] = "out-of-memory"
            elif self._strict or isinstance(failure, Overrun) or self._runtime.fault():
                raise failure.after(f"It fails {where}. ") from None
            else:
                self.in_range_only.add(contestant.entrant)
                self.warnings.append(
                    f"It FAILS {where}, which --no-strict allows.\n{failure.reason}"
                )
        finally:
            self.rig.zeroes_outputs = posed.zeroes_outputs

    def _attempt_outside(self, contestant: Contestant, families: list[Family]) -> None:
        for index, family in enumerate(families):
            oracle = self._oracle_for([family], seed=self._seed + 1 + index)
            if (trial := oracle.trial(0)) and _is_meaningful(trial):
                self.oracle.count_in(oracle)
                poison = POISONS[index % 2]
                with (
                    interpreter.interpreting(self._task.largest_numel),
                    self._explaining(contestant, trial, poison),
                ):
                    self._attempt(contestant, trial, poison, guard=False)
            del trial, oracle


def _lacks_room(failure: Failure) -> bool:
    return failure.cause == "out-of-memory" or isinstance(failure.__cause__, torch.OutOfMemoryError)


def _is_meaningful(trial: Trial) -> bool:
    """Where the reference gives NaN or overflows, the inputs are outside the problem's domain."""
    flats = [e.truth.reshape(-1) for e in trial.expected if e.truth.is_floating_point()]
    parts = (flat[piece] for flat in flats for piece in pieces(len(flat)))
    return all((part.float() < torch.inf).all() for part in parts)
