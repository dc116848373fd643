"""Loads a step of the user's program and the kernels to swap in, and runs the job on them."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from kernellab._jobs.importer import File, Importer
from kernellab._jobs.pickling import PythonObjects
from kernellab._jobs.planner import environment
from kernellab._jobs.problems import is_file_reference
from kernellab._jobs.records import Emit, Found, StepJob
from kernellab._libraries.triton import kernel_function
from kernellab._model.errors import UsageError
from kernellab._model.problem import Impl, as_impl, name_of
from kernellab._model.steps import Announce
from kernellab._program.step import RepeatedStep
from kernellab._program.swapping import swap_in
from kernellab._program.tracing import trace_step


def run_step(job: StepJob, objects: PythonObjects | None, announce: Announce, emit: Emit) -> None:
    given = objects.problem if objects else job.ref.problem
    importer = Importer(announce)
    fn, name, file = _callable(given, "step", importer)
    try:
        inspect.signature(fn).bind()
    except TypeError:
        raise UsageError(
            f"{name} takes arguments. A step takes none, and runs one iteration: "
            "def step(): return model(tokens)"
        ) from None
    except ValueError:  # It has no signature to read.
        pass
    kernels = [_callable(each, "kernel", importer) for each in (objects or job.ref).impls]
    impls = [_impl(found, label, job.options.scratch) for found, label, _ in kernels]
    step = RepeatedStep(fn, name, announce)

    def versions() -> dict[str, str]:
        return environment() | step.runtime.versions()

    with _as_one_program(file, [own for _, _, own in kernels if own and own is not file]):
        if job.targets:
            swaps = list(zip(job.targets, impls, strict=True))
            swap_in(step, swaps, job.options, lambda runs: emit(Found(versions(), runs)))
        else:
            trace = trace_step(step, job.options)
            emit(Found(versions(), trace=trace))


def _callable(
    given: object, role: str, importer: Importer
) -> tuple[Callable[..., Any], str, File | None]:
    found, name, file = given, name_of(given.fn if isinstance(given, Impl) else given), None
    if isinstance(given, str):
        if not is_file_reference(given):
            raise UsageError(f"'{given}' is no {role}. Write file.py:name.", cause="arguments")
        (found, file), name = importer.find(given), given
    if kernel_function(found):
        raise UsageError(f"{name} is a Triton kernel. Name the function that launches it.")
    if not callable(found):
        raise UsageError(f"The {role} {name} is of type {type(found).__name__}, not a function.")
    return found, name, file


def _impl(found: Callable[..., Any], label: str, scratch: list[str]) -> Impl:
    impl = as_impl(found, getattr(found, "name", None) if isinstance(found, Impl) else label)
    for option in ("outputs", "requires", "tune", "env", "expect"):
        if getattr(impl, option) not in (None, (), [], "returned"):
            raise UsageError(
                f"{impl.name} has `{option}`, which a model cannot honour. Swap in a function "
                "that is called as the target is."
            )
    return replace(impl, scratch=[*impl.scratch, *scratch])


@contextmanager
def _as_one_program(model: File | None, kernels: list[File]) -> Iterator[None]:
    """As after an edit by hand, the kernels' late imports find their modules beside the model's."""
    with ExitStack() as stack:
        if model:
            stack.enter_context(model.imports.active())
            stack.enter_context(model.settings.applied())
        for kernel in kernels:
            stack.enter_context(kernel.imports.joined())
        yield
