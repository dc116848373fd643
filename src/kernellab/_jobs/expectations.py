"""Judges a run's expectations, and finds in the code of one that lost what may be the cause."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from kernellab._bench.benchmark import Benchmark, Runs
from kernellab._check.bound_impl import BoundImpl, call_once
from kernellab._codegen.code import Code
from kernellab._codegen.expectations import NOT_HERE, applies, judge_code
from kernellab._codegen.findings import Context, findings_of
from kernellab._jobs.problems import LoadedProblem
from kernellab._launch.launch_trace import tracing_binaries
from kernellab._model.binary import TARGETS, Binary, Target
from kernellab._model.cases import Case
from kernellab._model.device import DeviceInfo
from kernellab._model.expectation import Outcome, Speed, as_expectations
from kernellab._model.figures import ratio
from kernellab._model.problem import Impl
from kernellab._model.run import Interval, Run
from kernellab._model.task import Task
from kernellab._runtimes.protocols import Runtime

_OF_SPEED = "`bench` judges speed, where the implementation can be timed."
_OF_CODE = "`compile` judges code. So does a run of your own kernels on a GPU, at a named case."
# Below so many operations for each byte, a product is bound by memory whatever multiplies it.
_MATRIX_INTENSITY = 16


def unjudged(impl: Impl) -> list[Outcome]:
    """What a run starts with, so that no expectation is dropped without a word."""
    return [
        Outcome(repr(each), "skipped", _OF_SPEED if isinstance(each, Speed) else _OF_CODE)
        for each in as_expectations(impl.expect)
    ]


def _with(run: Run, outcomes: Sequence[Outcome]) -> Run:
    judged = {outcome.expected for outcome in outcomes}
    others = [outcome for outcome in run.expectations if outcome.expected not in judged]
    return replace(run, expectations=[*others, *outcomes])


def with_code_judged(
    run: Run, impl: Impl, binaries: Sequence[Binary], case: Case, target: Target
) -> Run:
    variables = DeviceInfo("cuda", target.name, target.sm, target.sms).variables(case)
    return _with(run, judge_code(as_expectations(impl.expect), binaries, variables))


def with_speed_judged(
    timed: Runs,
    by_place: Mapping[int, BoundImpl],
    loaded: LoadedProblem,
    benchmark: Benchmark,
    info: DeviceInfo,
) -> Runs:
    """`by_place` has the implementations that were timed, by their places."""

    def judged(bound: BoundImpl, expected: Speed, place: int) -> Outcome:
        run, rival = timed[bound], by_place.get(place)
        name = loaded.entries[place].impl.name
        if not applies(expected, info.variables(bound.task.case)):
            return Outcome(repr(expected), "skipped", NOT_HERE)
        if rival is None:
            return Outcome(repr(expected), "missed", f"{name} has no time here to compare with.")
        if rival is bound:
            return Outcome(repr(expected), "missed", "That is the implementation itself.")
        if name == run.baseline and run.speedup:
            return judge_speed(expected, run.speedup)
        series = benchmark.rounds.measure([bound, rival], rival)
        return judge_speed(expected, series.speedup(bound, rival))

    return {
        c: _with(timed[c], [judged(c, *pair) for pair in loaded.entries[place].rivals.items()])
        for place, c in by_place.items()
    }


def judge_speed(expected: Speed, speedup: Interval) -> Outcome:
    """What was not shown is missed, even if it may be true."""
    measured = f"It is {ratio(speedup)} as fast."
    if speedup.low > expected.by:
        return Outcome(repr(expected), "held", measured)
    if speedup.high > expected.by:
        measured += " The interval does not decide it: narrow it with --precision and --budget."
    return Outcome(repr(expected), "missed", measured)


def expects_code(bound: BoundImpl) -> bool:
    return any(not isinstance(e, Speed) for e in as_expectations(bound.impl.expect))


def needs_its_code(run: Run, bound: BoundImpl, info: DeviceInfo) -> bool:
    on_a_gpu = info.kind == "cuda" and f"sm_{info.sm}" in TARGETS and not run.interpreted
    named = not bound.task.case.chosen_by_lab
    return on_a_gpu and named and (expects_code(bound) or run.reading == "slower")


def with_code_read(run: Run, bound: BoundImpl, runtime: Runtime) -> Run:
    """Calls it once more to see its binaries, so an autotuner shows the one that it chose."""
    task, target = bound.task, replace(TARGETS[f"sm_{runtime.info.sm}"], sms=runtime.info.sms)
    with tracing_binaries(target) as seen:
        call_once(bound, runtime)
    if not seen.binaries:  # A library's code shows only as it is loaded, which is long past.
        return run
    run = with_code_judged(run, bound.impl, seen.binaries, task.case, target)
    return replace(run, findings=_findings(seen.binaries, task) if run.reading == "slower" else [])


def _findings(binaries: Sequence[Binary], task: Task) -> list[str]:
    codes = [Code.of(binary) for binary in binaries]
    types = {tensor.dtype.name for tensor in (*task.inputs, *task.outputs)}
    is_product = task.contracted_length > 1 and (task.flops or 0) > _MATRIX_INTENSITY * task.nbytes
    is_narrow = bool(task.precision) or all(tensor.dtype.itemsize <= 2 for tensor in task.inputs)
    lacks_them = is_product and is_narrow and not any(code.all_of("matrix") for code in codes)
    main = max(codes, key=lambda code: len(code.instructions))
    return [
        f"{code.binary.name.partition('_Kt')[0]}: {finding}"
        for code in codes
        for finding in findings_of(
            code, Context(None, lacks_them and code is main, "f64" in types)
        ).values()
    ]
