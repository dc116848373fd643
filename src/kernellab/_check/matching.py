"""The check of one call, on the caller's own values."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

from kernellab._check.bound_impl import BoundImpl, Loaded
from kernellab._check.checker import Checker
from kernellab._check.comparators import comparator_for
from kernellab._check.convention import as_outputs
from kernellab._check.encodings import as_held, through_held
from kernellab._check.examples.arguments import Arguments, Outcome, arguments_of
from kernellab._check.examples.statement import at_these_sizes
from kernellab._check.failures import Refused, Wrong
from kernellab._check.guarded_buffers import GuardedBuffers
from kernellab._check.inputs import Distribution, seed_torch
from kernellab._check.oracle import Oracle
from kernellab._check.settings import TorchSettings, keeping_random_state
from kernellab._check.tensors import Tensors
from kernellab._check.vectors import CheckReport, Results, TestVector
from kernellab._libraries.torch import tree_leaves
from kernellab._model.call_form import Slot
from kernellab._model.cases import Case
from kernellab._model.errors import UsageError, suggest
from kernellab._model.problem import Impl, Problem
from kernellab._model.steps import Announce
from kernellab._model.task import Task
from kernellab._runtimes.protocols import Runtime
from kernellab._runtimes.this_process import runtime_here


class _GivenValues(Oracle):
    """One test vector, which is tried twice: once with each poison, and then among margins."""

    def __init__(self, task: Task, runtime: Runtime) -> None:
        super().__init__(task, runtime, 0, lambda step: None, [Distribution("the given")] * 2)
        self.room = 2

    def _make(self, index: int) -> TestVector | None:
        return self.vector(0) if index else super()._make(0)

    def _varied_inputs(self) -> Iterator[Tensors]:
        """Any of them may hold indices or probabilities, so they keep to the given range."""

        def other(tensor: torch.Tensor) -> torch.Tensor:
            return (tensor.float().flip(tuple(range(tensor.ndim))) / 2 + 0.25).to(tensor.dtype)

        yield (given := self.first(1)[0].inputs)
        yield {name: other(t) if t.is_floating_point() else t for name, t in given.items()}
        yield {name: torch.zeros_like(tensor) for name, tensor in given.items()}

    def passed(self, vector: TestVector, results: Results) -> None:
        is_needed = self.task.backward or self.task.problem._buffers
        self.results = [result.clone() for result in results] if is_needed else []


def matched_call(
    impl: Impl,
    reference: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    last: Callable[[], object] | None,
    announce: Announce = lambda step: None,
    **options: Any,
) -> Any:
    """Raises a Failure unless it is right on copies of the arguments, and then in `last`.

    That is a call on the arguments themselves, whose result is returned.
    """
    arguments = arguments_of(reference, args, kwargs, has_scalars=False)
    with runtime_here(arguments.device) as runtime, keeping_random_state(arguments.device):
        with torch.inference_mode(False), torch.no_grad():
            arguments, outcome = arguments.first_run()
            grads = _wanting_gradients(arguments, args, kwargs)
            task = _task(arguments, outcome, grads, **options)
            del outcome
            source = _GivenValues(task, runtime)
            checker, bound = _checked(impl, source, GuardedBuffers(task, runtime, announce))
        if last is None:
            return None
        [vector] = source.first(1)
        seed_torch(vector.seed, runtime.device)
        with checker.buffers.blaming(bound, "being checked"):
            returned = last()
        _judge(checker, bound, vector, returned, arguments.tensors, source.results)
    return returned


def _wanting_gradients(arguments: Arguments, args: object, kwargs: object) -> list[str]:
    form, module = arguments.form, arguments.form.module
    pairs = zip(tree_leaves((form.args, form.kwargs)), tree_leaves((args, kwargs)), strict=True)
    names = [slot.name for slot, leaf in pairs if isinstance(slot, Slot) and leaf.requires_grad]
    weights = module.named_parameters() if isinstance(module, torch.nn.Module) else ()
    trained = [form.weights[name] for name, weight in weights if weight.requires_grad]
    inputs = [name for name in arguments.tensors if name not in form.state]
    return [*(names or inputs), *trained]


def _task(
    arguments: Arguments, outcome: Outcome, grads: list[str], backward: bool = False, **options: Any
) -> Task:
    stated = at_these_sizes(arguments, outcome)
    kept = {
        name: through_held(tensor, torch.clone)
        if tensor.is_inference() or name in stated["mutates"]
        else tensor
        for name, tensor in arguments.tensors.items()
    }
    problem = Problem(arguments.reference, **stated, **options, inputs=lambda: kept, grads=grads)
    task = Task.of(problem, Case({}), backward=backward)
    # Only a case that the lab chose may be right with empty results.
    return replace(task, case=Case({}, chosen_by_lab=task.is_empty))


def _checked(impl: Impl, source: Oracle, buffers: GuardedBuffers) -> tuple[Checker, BoundImpl]:
    task = source.task
    known = [*(type_.name for type_ in task.inputs), "grad"]
    for name in set(impl.scratch) - set(known):
        raise UsageError(f"scratch: '{name}' is no input tensor. {suggest(name, known)}")
    if impl.scratch:  # The last call will overwrite the caller's.
        for name, tensor in source.first(1)[0].inputs.items():
            source.first(1)[0].inputs[name] = tensor.clone() if name in impl.scratch else tensor
    checker = Checker(buffers, source, comparator_for(task))
    bound = BoundImpl(
        0, Loaded(replace(impl, outputs="returned"), TorchSettings.current()), {}, task
    )
    with buffers.restoring():
        checker.check(bound, report := CheckReport(), briefly=True)
    if report.unchecked:
        raise Refused(report.unchecked, "other")
    return checker, bound


def _judge(
    checker: Checker,
    bound: BoundImpl,
    vector: TestVector,
    returned: object,
    tensors: Tensors,
    earlier: Results,
) -> None:
    """The call on the caller's tensors. A backward pass would change their `grad`.

    The buffers are judged on copies alone: a module's own need not start as the reference's do.
    """
    try:
        with torch.inference_mode(False), torch.no_grad():
            held = {name: as_held(tensor) for name, tensor in tensors.items()}
            for type_, result in zip(bound.task.judged, earlier, strict=False):
                if type_.name in bound.task.problem._buffers:
                    held[type_.name] = result
            if bound.task.backward:
                outputs = as_outputs(returned, bound.task)
                returned = [*outputs, *earlier[len(outputs) :]]
            checker.compare(vector, bound.results(returned, held))
    except Wrong as wrong:
        raise wrong.after(
            "It is right on copies of the arguments, and wrong on the arguments themselves. Look "
            "at their alignment and overlap, and at the weights of a module.\n"
        ) from None
