"""The layers of a kernel's test, apart from any test runner: answer, code and speed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kernellab._api import commands
from kernellab._api.keywords import read_request
from kernellab._formats import claimed
from kernellab._jobs.pickling import NotPortable
from kernellab._jobs.records import PlanJob
from kernellab._model.cases import Point, case_text
from kernellab._model.errors import Cause
from kernellab._model.expectation import Expectation, Expecting, as_expectations
from kernellab._model.options import options_for
from kernellab._results.result import Result
from kernellab._runtimes import default_device
from kernellab._session.items import WorkItem
from kernellab._workers.executor import LocalExecutor
from kernellab._workers.pool import Pool

_COMMANDS = {"answer": "check", "code": "compile", "speed": "bench"}
_CPU_FLOPS, _CPU_BYTES = 1e9, 1 << 27


class Untestable(Exception):
    """This machine cannot tell, or nothing was asked."""


@dataclass(frozen=True)
class Layer:
    name: str
    case: Point | None
    target: str | None
    options: dict[str, Any]

    def __str__(self) -> str:
        case = case_text(self.case or {}).replace(" ", ",")
        return "-".join(filter(None, [self.name, case, self.target]))

    def run(self, problem: Any, impl: Any, expectations: Sequence[Expectation]) -> Result:
        """Each layer judges only its own expectations, so one fault fails one test."""
        known = options_for(_COMMANDS[self.name])
        options = {name: value for name, value in self.options.items() if name in known}
        options |= {"cases": self.case, "target": self.target}
        given: Any = Expecting(impl, as_expectations(expectations), self.name)
        if self.name == "code":
            return _unless_unbuilt(commands.compile(problem, given, **options))
        lacks_a_gpu = not options.get("device") and default_device() == "cpu"
        if self.name == "answer":
            if lacks_a_gpu and self.case and _outgrows_a_cpu(problem, impl, options):
                raise Untestable("There is no GPU, and the case is too large for a CPU.")
            return _unless_unchecked(commands.check(problem, given, **options))
        if lacks_a_gpu:
            raise Untestable("There is no GPU.")
        return _unless_untimed(commands.bench(problem, given, **options))


def layers_of(keywords: dict[str, Any]) -> list[Layer]:
    """For each case: its answer, its code on each target, and its speed."""
    options = read_request("bench", None, [], keywords).options
    cases: Sequence[Point | None] = options.cases or [None]
    targets: Sequence[str | None] = options.target or [None]
    return [
        Layer(name, case, target, keywords)
        for case in cases
        for name in _COMMANDS
        for target in (targets if name == "code" else [None])
    ]


def _outgrows_a_cpu(problem: object, impl: object, keywords: dict[str, Any]) -> bool:
    """The reference alone would take minutes there."""
    try:
        options = read_request("check", None, [], keywords).options
        job = PlanJob("check", claimed(WorkItem(problem, [impl], options)).ref(), options)
        with Pool([LocalExecutor()], inline=True) as pool:
            runs = [each.states[0].run for each in pool.plan(job).jobs]
    except NotPortable:
        return False
    return any((run.flops or 0) > _CPU_FLOPS or (run.bytes or 0) > _CPU_BYTES for run in runs)


def _causes(result: Result) -> set[Cause | None]:
    return {run.cause for run in result.runs if run.named}


def _why(result: Result) -> str:
    return next((run.reason for run in result.runs if run.reason), "It cannot run here.")


def _unless_unchecked(result: Result) -> Result:
    """A refusal is the kernel's own doing, and not this machine's."""
    if result.status == 3 and "refused" not in _causes(result):
        raise Untestable(_why(result))
    return result


def _unless_unbuilt(result: Result) -> Result:
    """Code that was expected to have something, and is not there at all, is a failure."""
    expects = any(run.expectations for run in result.runs)
    excused = _causes(result) & {"requires", "not-installed"}
    if result.status == 3 and (excused or not expects):
        raise Untestable(_why(result))
    return result


def _unless_untimed(result: Result) -> Result:
    outcomes = [outcome for run in result.runs if run.named for outcome in run.expectations]
    if result.status == 3:
        raise Untestable(_why(result))
    if result.ok and not any(outcome.state == "held" for outcome in outcomes):
        raise Untestable(outcomes[0].detail if outcomes else "Nothing is expected of it.")
    return result
