"""What a time means: against the GPU's limits, beside the host, under which conditions."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from kernellab._model.dtypes import TF32
from kernellab._model.figures import duration
from kernellab._model.run import Limit, Part, Run
from kernellab._model.task import Task
from kernellab._runtimes.protocols import Ceilings, Telemetry, Timed, TimerLost
from kernellab._stats.estimates import central

_NOTABLE_HOST_US = 100.0


def parts_of(samples: Sequence[Timed]) -> list[Part]:
    totals: dict[str, list[float]] = defaultdict(lambda: [0.0] * len(samples))
    counts: dict[str, int] = defaultdict(int)
    for index, sample in enumerate(samples):
        for name, time_us in sample.parts:
            totals[name][index] += time_us
            counts[name] += 1
    parts = [Part(name, counts[name] / len(samples), central(t)) for name, t in totals.items()]
    return sorted(parts, key=lambda part: -part.time_us)


def matrix_dtype(task: Task) -> str:
    """The type in which the task's products would be formed."""
    if task.precision:
        return TF32 if task.precision == TF32 else task.precision
    dtypes = [t.dtype for t in (task.inputs or task.outputs)]
    matrices = [t.dtype for t in task.inputs if len(t.shape) > 1]
    return min(matrices or dtypes, key=lambda dtype: dtype.itemsize).name


def with_context(run: Run, task: Task, telemetry: Telemetry | None) -> Run:
    assert run.time_us
    notes, warnings, limit = list(run.notes), list(run.warnings), None
    on_cuda = run.timer in ("cupti", "events", "torch-events")
    if run.host_us and run.host_us > run.time_us.value + _NOTABLE_HOST_US and on_cuda:
        notes.append(
            f"The host is the limit: the call takes {duration(run.host_us)} to return, and keeps "
            f"the GPU busy for {duration(run.time_us.value)}. A CUDA graph would hide that."
        )
    if run.timer == "vulkan":
        notes.append(
            "Only its Vulkan dispatches are timed. Each counts some µs of starting and draining "
            "that CUPTI would leave out."
        )
    if run.conditions and run.conditions.other_processes:
        warnings.append("Other processes are using the GPU. For times to act on, stop them.")
    elif run.timer == "cupti":
        _require_recorded(run)
    if telemetry:
        dtype = matrix_dtype(task)
        warnings += _impossible(run, telemetry.physical(dtype))
        if measured := telemetry.measured(dtype):
            limit = _limit(run, measured, dtype)
    return replace(run, notes=notes, warnings=warnings, limit=limit)


def _require_recorded(run: Run) -> None:
    """CUPTI misses a graph's loops and host functions in silence. The host still waits for them."""
    waited_us, span_us = (run.wall_us or 0) - (run.host_us or 0), run.span_us or 0
    if waited_us > 2 * span_us + _NOTABLE_HOST_US:
        raise TimerLost(f"it recorded {duration(span_us)} of {duration(waited_us)}")


def _limit(run: Run, measured: Ceilings, dtype: str) -> Limit:
    memory = (run.gbs or 0) * 1e9 / measured.bandwidth
    compute = (run.tflops or 0) * 1e12 / measured.matrix_rate if measured.matrix_rate else 0
    return Limit(
        bound="compute" if compute > memory else "memory",
        share=max(compute, memory),
        bandwidth_gbs=measured.bandwidth / 1e9,
        matrix_tflops=measured.matrix_rate / 1e12 if measured.matrix_rate else None,
        matrix_dtype=dtype,
    )


def _impossible(run: Run, physical: Ceilings) -> list[str]:
    warnings = []
    if run.gbs and run.gbs * 1e9 > physical.bandwidth:
        cause = (
            "Its data came from L2; --cache cold times it from memory."
            if run.cache == "warm"
            else "It moves less than the signature says, or its writes were still in L2."
        )
        warnings.append(
            f"{run.gbs:,.0f} GB/s is above the physical limit of the GPU's memory, "
            f"{physical.bandwidth / 1e9:,.0f} GB/s. {cause}"
        )
    if run.tflops and physical.matrix_rate and run.tflops * 1e12 > physical.matrix_rate:
        warnings.append(
            f"{run.tflops:,.0f} TFLOP/s is above the physical limit of the GPU, "
            f"{physical.matrix_rate / 1e12:,.0f} TFLOP/s. Check the problem's `flops`."
        )
    return warnings
