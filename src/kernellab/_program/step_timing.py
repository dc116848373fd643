"""Times whole steps with and without the swapped kernels, in shuffled pairs."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from kernellab._bench.benchmark import with_samples, with_speedup
from kernellab._bench.rounds import Rounds
from kernellab._bench.stopping import rule_of
from kernellab._check.failures import Failure, failure_of
from kernellab._files.tracebacks import describe_error
from kernellab._model.errors import UsageError
from kernellab._model.options import Options
from kernellab._model.run import WHOLE_STEPS, Run
from kernellab._model.steps import Step
from kernellab._program.call_checks import Swap
from kernellab._program.step import RepeatedStep
from kernellab._runtimes.cpu import WallClock
from kernellab._runtimes.graphs import captured
from kernellab._runtimes.protocols import Timed

ORIGINAL, SWAPPED = "original", "swapped"
_Calls = dict[str, Callable[[], object]]


def whole_step(step: RepeatedStep, call: Callable[[], object], index: int | None = None) -> Timed:
    """By the host's clock, until the device is idle: the gaps between launches are part of it."""

    def finished() -> object:
        returned = call()
        step.runtime.synchronize()
        return returned

    step.prepare()
    step.announce(Step(f"timing {step.name}", index))
    step.runtime.synchronize()
    return WallClock().sample(finished, lambda returned: None)


def time_steps(
    step: RepeatedStep, swaps: Sequence[Swap], options: Options, may_capture: bool
) -> list[Run]:
    calls = {side: _side(step, swaps, side) for side in (ORIGINAL, SWAPPED)}
    try:
        runs = _timed(step, calls, "eager", options)
    except Failure as failure:
        run = _blank(step, "eager", SWAPPED)
        return [replace(run, verdict=failure.verdict, reason=str(failure), cause=failure.cause)]
    if step.runtime.device.type != "cuda":
        return runs
    why = "It keeps tensors that it makes, such as gradients, which a graph would take over."
    if may_capture:
        try:
            graphs = {side: _graph(step, call) for side, call in calls.items()}
        except Exception as error:
            why = describe_error(error.__cause__ or error)
        else:
            return runs + _timed(step, graphs, "graph", options)
    return [replace(run, notes=[f"It was not timed in a CUDA graph. {why}"]) for run in runs]


def _side(step: RepeatedStep, swaps: Sequence[Swap], side: str) -> Callable[[], object]:
    def call() -> object:
        for swap in swaps:
            swap.target.instead = swap.impl.fn if side == SWAPPED else None
            swap.target.calls = 0
        with _blaming(step, side):
            returned = step.fn()
        for swap in (each for each in swaps if not each.target.calls):
            raise UsageError(
                f"A timed run of {step.name} did not call {swap.target.name}. Another swap has "
                "replaced its caller, or a CUDA graph holds the original."
            )
        return returned

    return call


@contextmanager
def _blaming(step: RepeatedStep, side: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        if side == SWAPPED:
            raise failure_of(error).after("It fails in a timed step.\n") from error
        with step.failing_as_itself():
            raise


def _graph(step: RepeatedStep, call: Callable[[], object]) -> Callable[[], object]:
    step.prepare()
    step.runtime.synchronize()
    graph, returned = captured(lambda: call)
    return lambda: (graph.replay(), returned)  # type: ignore[func-returns-value]


def _timed(step: RepeatedStep, calls: _Calls, mode: str, options: Options) -> list[Run]:
    def sample(side: str, turn: int) -> Timed:
        with _blaming(step, side):
            return whole_step(step, calls[side], 0 if side == SWAPPED else None)

    rounds = Rounds(sample, WallClock.resolution_us, rule_of(options), random.Random(options.seed))
    rounds.warm_up(list(calls), max(options.warmup, 1))
    series = rounds.measure(list(calls), ORIGINAL)
    runs = {
        side: with_samples(_blank(step, mode, side), series, side, WallClock()) for side in calls
    }
    return [
        with_speedup(replace(run, baseline=ORIGINAL), series, side, ORIGINAL, options.band)
        for side, run in runs.items()
    ]


def _blank(step: RepeatedStep, mode: str, side: str) -> Run:
    return Run(
        problem=step.name,
        case={"mode": mode},
        impl=side,
        verdict="right",
        device=step.runtime.info.name,
        cache=WHOLE_STEPS,
    )
