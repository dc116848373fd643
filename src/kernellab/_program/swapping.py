"""swap: is a kernel right on the model's own values, and is the model faster with it?"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from kernellab._libraries.torch import dynamo_reset
from kernellab._model.errors import UsageError
from kernellab._model.options import Options
from kernellab._model.problem import Impl
from kernellab._model.run import Run
from kernellab._program.call_checks import Swap, check_calls
from kernellab._program.step import RepeatedStep
from kernellab._program.step_timing import time_steps
from kernellab._program.targets import Target


def swap_in(
    step: RepeatedStep,
    given: Sequence[tuple[str, Impl]],
    options: Options,
    found: Callable[[list[Run]], None],
) -> None:
    """Hands over runs as they are `found`. Nothing that is wrong is given a time."""
    with step.started(), ExitStack() as stack:  # The step may import a target's module.
        swaps = [Swap(Target(name), impl) for name, impl in given]
        if len({swap.target.key for swap in swaps}) < len(swaps):
            raise UsageError("Two kernels have the same target. Swap them in one at a time.")
        may_capture = not _require_steady(step)
        for swap in swaps:
            stack.enter_context(swap.target.patched())
        runs: list[Run] = []
        for swap in swaps:
            if not step.runtime.fault():
                found(own := check_calls(step, swap, options.save_failed))
                runs += own
        is_right = all(run.verdict == "right" and not run.interpreted for run in runs)
        if is_right and not step.is_interpreted:
            if dynamo_reset.is_loaded:  # Compiled code would not notice either change.
                dynamo_reset()
                stack.callback(dynamo_reset)
            found(time_steps(step, swaps, options, may_capture))


def _require_steady(step: RepeatedStep) -> bool:
    """Returns whether it keeps tensors that it makes."""
    first, footprint = step.footprint().operations, step.footprint()
    if first != (second := footprint.operations):
        differing = (pair for pair in zip(first, second, strict=False) if pair[0] != pair[1])
        texts = [f"{name} of {shapes}" for name, shapes in next(differing, ())]
        what = (
            "{}, and then {}".format(*texts)
            if texts
            else f"{len(first)} operations, and then {len(second)}"
        )
        raise UsageError(
            f"{step.name} does other work at each run: {what}. Reset what it changes within the "
            "step. A KV cache that grows can be cropped, and a batch can be fetched beforehand."
        )
    return bool(footprint.kept())
