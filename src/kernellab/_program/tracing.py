"""trace: where a step's time goes, and what could be gained."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial

from msgspec.structs import replace

from kernellab._bench.rounds import Rounds
from kernellab._bench.stopping import rule_of
from kernellab._binaries.symbols import kernel_name
from kernellab._check.checker import compiled_graphs
from kernellab._libraries.torch import dynamo_counters
from kernellab._model.dtypes import shown_dtype
from kernellab._model.options import Options
from kernellab._model.run import Part
from kernellab._model.steps import Step
from kernellab._model.trace import Calls, Operand, Operation, StepTrace
from kernellab._program.attribution import attribute
from kernellab._program.call_tree import Launch, Recorder, Value
from kernellab._program.limits import Limits
from kernellab._program.project import write_project
from kernellab._program.step import RepeatedStep
from kernellab._program.step_timing import whole_step
from kernellab._program.units import Unit, units_of
from kernellab._runtimes.protocols import Timed, Timer
from kernellab._stats.estimates import central

_RECORDINGS = 3
_MOST_OPERANDS = 12
_Row = tuple[str, str | None]


def trace_step(step: RepeatedStep, options: Options) -> StepTrace:
    with step.started():
        timer, graphs = step.runtime.timer(options.timer), compiled_graphs()
        step_us, samples = _undisturbed(step, timer, options)
        recorders: list[Recorder] = []
        for turn in range(_RECORDINGS):
            is_last = options.project and turn == _RECORDINGS - 1
            keep = _examples(units_of(recorders[0].root)) if is_last else set()
            recorders.append(Recorder(timer, keep))
            step.run(recorders[-1].recording())
        unseen = attribute([each.launches for each in recorders], samples, step_us)
        rows: dict[_Row, list[Unit]] = defaultdict(list)
        for unit in units_of(recorders[-1].root):
            rows[unit.name, unit.target].append(unit)
        step.announce(Step("measuring the device's limits"))
        limits = Limits(step.runtime, timer)
        found = [each for units in rows.values() for each in _operations(units, limits)]
        found += map(_unseen, unseen)
        busy_us = sum(each.time_us for each in found)
        found = [replace(each, share=each.time_us / busy_us) for each in found if each.time_us]
        found.sort(key=lambda each: -each.time_us)
        is_compiled = dynamo_counters.is_loaded and compiled_graphs() > graphs
        notes = [*_notes(step, recorders, is_compiled), *filter(None, [timer.warning])]
        if options.project:
            step.announce(Step("writing the problems"))
            names, left_out = write_project(_by_saving(rows, found), step.name, options)
            found = [replace(each, problem=names.get((each.name, each.target))) for each in found]
            notes += left_out
    return StepTrace(
        step=step.name,
        device=step.runtime.info.name,
        timer=timer.name,
        step_us=max(step_us, busy_us),
        busy_us=busy_us,
        operations=found,
        notes=notes,
    )


def _undisturbed(step: RepeatedStep, timer: Timer, options: Options) -> tuple[float, list[Timed]]:
    """The step's time by the host's clock, and samples of the device's work in it."""

    def busy(key: str, turn: int) -> Timed:
        step.prepare()
        with step.failing_as_itself():
            return timer.sample(step.fn, lambda returned: None)

    def wall(key: str, turn: int) -> Timed:
        with step.failing_as_itself():
            return whole_step(step, step.fn)

    rounds = partial(Rounds, resolution_us=timer.resolution_us, rule=rule_of(options))
    rounds(wall).warm_up([step.name], options.warmup)
    step_us = central(rounds(wall).measure([step.name], None).times_us(step.name))
    if step.runtime.device.type == "cpu":
        return step_us, []
    return step_us, rounds(busy).measure([step.name], None).samples[step.name]


def _operands(unit: Unit) -> tuple[Operand, ...]:
    def operand(name: str, value: Value) -> Operand:
        return Operand(name, shown_dtype(value.dtype), value.shape, value.strides)

    return tuple(operand(*each) for each in list(unit.operands.items())[:_MOST_OPERANDS])


def _examples(units: Iterable[Unit]) -> set[int]:
    """The operands of the first call of each operation at each shape."""
    first = {(u.name, u.target, _operands(u)): u for u in reversed(list(units))}
    return {value.number for unit in first.values() for value in unit.operands.values()}


def _operations(units: list[Unit], limits: Limits) -> Iterator[Operation]:
    alike: dict[tuple[Operand, ...], list[Unit]] = defaultdict(list)
    for unit in units:
        alike[_operands(unit)].append(unit)
    for backward in (False, True):
        calls = [_calls(list(key), own, backward, limits) for key, own in alike.items()]
        if not (calls := sorted((c for c in calls if c.count), key=lambda c: -c.time_us)):
            continue
        time_us = sum(each.time_us for each in calls)
        least_us = [each.limit_us for each in calls if each.limit_us]
        is_known = len(least_us) == len(calls) and time_us
        savings_us = (max(0, each.time_us - (each.limit_us or 0)) for each in calls)
        yield Operation(
            name=units[0].name,
            target=units[0].target,
            kind=units[0].kind,
            backward=backward,
            callers=list(dict.fromkeys(filter(None, (unit.caller for unit in units)))),
            calls=calls,
            count=sum(each.count for each in calls),
            time_us=time_us,
            share=0,
            of_limit=sum(least_us) / time_us if is_known else None,
            saving_us=sum(savings_us) if is_known else None,
        )


def _calls(operands: list[Operand], units: list[Unit], backward: bool, limits: Limits) -> Calls:
    work: list[tuple[list[Launch], int]] = [
        (unit.backward, unit.backward_bytes) if backward else (unit.forward, unit.nbytes)
        for unit in units
        if (unit.backward if backward else unit.forward)
    ]
    launches = [launch for own, _ in work for launch in own]
    dtype = max(launches, key=lambda each: each.flops).matrix_dtype if launches else None
    least_us = [limits.least_us(size, sum(x.flops for x in own), dtype) for own, size in work]
    return Calls(
        operands=operands,
        count=len(work),
        time_us=math.fsum(launch.time_us for launch in launches),
        bytes=sum(size for _, size in work),
        flops=sum(launch.flops for launch in launches),
        limit_us=None if None in least_us else sum(filter(None, least_us)),
    )


def _unseen(part: Part) -> Operation:
    return Operation(
        name=kernel_name(part.name),
        kind="other",
        backward=False,
        calls=[],
        count=max(1, round(part.launches)),
        time_us=part.time_us,
        share=0,
        of_limit=None,
        saving_us=None,
    )


def _by_saving(rows: dict[_Row, list[Unit]], found: list[Operation]) -> list[list[Unit]]:
    """By what forward and backward could save together, or else by their time."""
    worth: dict[_Row, float] = defaultdict(float)
    for each in found:
        saving_us = each.time_us if each.saving_us is None else each.saving_us
        worth[each.name, each.target] += saving_us + 1e-3 * each.time_us
    return [rows[row] for row in sorted(rows, key=lambda row: -worth[row]) if worth[row]]


def _notes(step: RepeatedStep, recorders: list[Recorder], is_compiled: bool) -> Iterator[str]:
    shapes = [[(x.name, [a.nbytes for a in x.reads]) for x in each.launches] for each in recorders]
    if shapes[-1] != shapes[-2]:
        yield (
            "The step does other work at each run, as with a cache that grows. The shapes are "
            "those of its last run. Reset such state within the step."
        )
    if any(launch.kind != "operator" and not launch.flops for launch in recorders[-1].launches):
        yield (
            "The limit of a Triton kernel or a custom operator counts only its bytes. One that "
            "multiplies matrices is nearer to its limit than shown."
        )
    if step.is_interpreted:
        yield "Triton's interpreter ran the kernels, so their times are no GPU's."
    if is_compiled:
        yield (
            "The step uses torch.compile, whose kernels belong to no single operation. On a GPU "
            "they are listed by name. On the CPU the rows are those of the uncompiled step."
        )
