"""A suite's problem as a Problem, and a solution as something that an Impl can hold."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from kernellab._check.bound_impl import Deferred
from kernellab._check.op_counter import OpCounter
from kernellab._check.settings import TorchSettings
from kernellab._files.imports import ImportScope
from kernellab._files.tracebacks import describe_error, is_missing_package
from kernellab._formats.suites.instance import Instance
from kernellab._model.cases import Case, Point
from kernellab._model.errors import DeviceLimit, NotInstalled, Unsupported, UsageError
from kernellab._model.formula import Value
from kernellab._model.problem import Problem
from kernellab._model.signature import TYPE_VARIABLE, ScalarParameter, Signature, TensorParameter
from kernellab._model.task import Task

Make = Callable[[Any, torch.device], Callable[..., Any]]
"""From a Instance and a device, the function that takes the suite's arguments."""


class InstanceProblem(Problem):
    """With no `instance`, `refusal` says why the case cannot run here."""

    instance: Instance | None = None
    refusal = Unsupported()

    @classmethod
    def of(cls, instance: Instance, name: str | None) -> "InstanceProblem":
        problem = cls(instance.answer, instance.signature, inputs=instance.draw, name=name)
        vars(problem).update(instance=instance)
        return problem

    @property
    def _takes_any_float(self) -> bool:
        return bool(self.instance and self.instance.takes_any_float)


def instance_of(task: Task) -> Instance:
    assert isinstance(task.problem, InstanceProblem)
    if task.problem.instance is None:
        raise task.problem.refusal
    return task.problem.instance


def work_of(task: Task) -> dict[str, Any]:
    """Weights are read too, and an output's buffer is no input."""
    try:
        instance = instance_of(task)
    except Unsupported:
        return {"flops": None, "bytes": None, "dtype": task.case.dtype}
    scratch = sum(type_.nbytes for type_ in task.inputs if type_.name in instance.scratch)
    weights = sum(weight.nbytes for weight in instance.weights())
    return {"flops": instance.counter.flops or None, "bytes": task.nbytes - scratch + weights}


class Solution(Deferred):
    """`source` is what it is made of, by which a tuning knows it again."""

    def __init__(self, make: Make, source: object, imports: ImportScope | None = None) -> None:
        self._make, self.__wrapped__, self.imports = make, source, imports
        self._settings: TorchSettings | None = None

    def load(self, task: Task, device: torch.device) -> Callable[..., Any]:
        instance = instance_of(task)
        if self._settings:  # Its file is imported only once, and may have set some.
            self._settings.apply()
        # Making weights must not use up the random numbers that its first call is due.
        kind = instance.device.type
        with torch.random.fork_rng([] if kind == "cpu" else [instance.device], device_type=kind):
            fn = self._make(instance, device)
            call = instance.on_tensors(instance.updates.of_solution(fn) if instance.updates else fn)
        self._settings = TorchSettings.current()
        return call

    @property
    def __signature__(self) -> Any:
        """Else `inspect` would take that of the source."""
        raise ValueError("It takes whatever tensors the case has.")


class SuiteReference(Deferred):
    """As an implementation it has torch's default settings, as it does in the suite."""

    def load(self, task: Task, device: torch.device) -> Callable[..., Any]:
        TorchSettings().at_precision(task.precision).apply()
        return instance_of(task).answer


class SuiteProblem(Problem):
    """Its signature names only what a case sets. The tensors are those of `_at`.

    Args:
        checked: The cases of `check`. The `timed` ones are those of the other commands.
        is_generic: Whether a case has a type.
    """

    _pose: Callable[[Case], Instance]
    _is_limited: bool
    _instance: dict[object, InstanceProblem]

    @classmethod
    def of(
        cls,
        name: str,
        pose: Callable[[Case], Instance],
        checked: Sequence[Point],
        timed: Sequence[Point],
        defaults: Point,
        is_generic: bool,
        is_cpu_fallback: bool,
    ) -> "SuiteProblem":
        problem = cls(SuiteReference(), "-> f32[]", name=name)
        names = dict.fromkeys(key for point in checked for key in point)
        scalars = [_scalar(key, [point.get(key) for point in checked]) for key in names]
        scalars = [replace(s, default=defaults.get(s.name, s.default)) for s in scalars]
        output = TensorParameter("output", TYPE_VARIABLE if is_generic else "f32", ())
        vars(problem).update(
            _points=list(timed),
            _parsed=Signature(tuple(scalars), (output,)),
            _pose=pose,
            _is_limited=is_cpu_fallback,
            _instance={},
        )
        return problem

    def _at(self, case: Case) -> Problem:
        key = (*case.values.items(), case.dtype)
        if key not in self._instance:
            self._instance[key] = self._probed(case)
        return self._instance[key]

    def _probed(self, case: Case) -> InstanceProblem:
        try:
            with TorchSettings().applied():
                with (counter := OpCounter(self._is_limited)):
                    instance = self._pose(case)
                instance.probe(counter)
        except UsageError:
            raise
        except Unsupported as why:
            return self._refused(why.with_traceback(None))
        except torch.OutOfMemoryError:
            return self._refused(DeviceLimit("The reference does not fit in memory at this case."))
        except (Exception, SystemExit) as error:
            if isinstance(error, ImportError) and is_missing_package(error):
                return self._refused(
                    NotInstalled(f"It imports {error.name}, which is not installed.")
                )
            where = f" at {case}" if case.values else ""
            raise UsageError(f"{self.name} fails{where}. {describe_error(error)}") from None
        return InstanceProblem.of(instance, self.name)

    def _refused(self, why: Unsupported) -> InstanceProblem:
        problem = InstanceProblem(self.reference, "x:f32[] -> f32[]", name=self.name)
        vars(problem).update(refusal=why)
        return problem


def _scalar(name: str, values: list[Value | None]) -> ScalarParameter:
    kinds = {type(value) for value in values}
    kind = next((k for k in (str, float, int) if k in kinds), bool)
    return ScalarParameter(name, kind.__name__)
