import pytest

from kernellab._check.bound_impl import BoundImpl, Loaded
from kernellab._check.checker import Checker
from kernellab._check.failures import Failure
from kernellab._check.settings import TorchSettings
from kernellab._check.vectors import CheckReport
from kernellab._model.cases import complete_case, expand_cases
from kernellab._model.problem import as_impl
from kernellab._model.task import Task
from kernellab._runtimes import open_runtime


@pytest.fixture
def verdicts(device):
    """The check alone, in this process and with no shrinking: "right", or "VERDICT: reason"."""

    def verdicts(problem, case, *impls, backward=False, briefly=True):
        [point] = expand_cases(case)
        task = Task.of(problem, complete_case(point, problem._parsed, {}), backward=backward)
        checker, said = Checker.of(task, open_runtime(device), 0, lambda step: None), []
        for index, impl in enumerate(impls):
            bound = BoundImpl(index, Loaded(as_impl(impl), TorchSettings()), {}, task)
            try:
                checker.check(bound, CheckReport(), briefly)
                said.append("right")
            except Failure as failure:
                said.append(f"{failure.verdict}: {failure}")
        return said

    return verdicts
