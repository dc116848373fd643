"""What Nsight Compute's counters say limits a launch."""

import math
import re
from collections import Counter
from typing import Any, Literal

from msgspec import Struct

from kernellab._codegen.listing import Place

Bound = Literal["memory", "compute", "latency"]

# Below this share of its peak rate, no unit is what holds the kernel back.
_BUSY = 0.6
_NOTABLE_STALL = 0.1
_NOTABLE_EXCESS = 1.1
_MOST_STALLS = 3

_ROOTS: dict[str, Bound] = {"gpu__compute_memory_throughput": "memory", "sm__throughput": "compute"}
_OF_PEAK = ".avg.pct_of_peak_sustained_elapsed"
# It counts the cycles of the tensor and f64 pipes, which have counters of their own.
_UMBRELLA = "pipe_shared"
# The first pattern that fits a counter's name decides its unit.
_UNITS: list[tuple[str, str, Bound]] = [
    ("dram|fbpa", "DRAM", "memory"),
    ("^l1tex__|pipe_lsu|mio", "L1 and shared memory", "memory"),
    ("^(lts|lrc|ltc|syslts)__", "L2", "memory"),
    ("tensor|pipe_tc|tmem", "tensor cores", "compute"),
    ("fp64", "f64 pipe", "compute"),
    ("fp16|pipe_fma", "multiply-add pipe", "compute"),
    ("pipe_alu", "integer and logic pipe", "compute"),
    ("pipe_xu", "special-function pipe", "compute"),
    (r"issue_active|inst_executed\.", "instruction issue", "compute"),
]
_STALL = "smsp__pcsamp_warps_issue_stalled_"
_STALLS = {
    "long_scoreboard": "waiting for global or local memory, or an asynchronous copy",
    "short_scoreboard": "waiting for shared memory or a special function",
    "barrier": "waiting at a barrier",
    "membar": "waiting at a memory fence",
    "gmma": "waiting for the tensor cores",
    "warpgroup_arrive": "waiting for the other warps of a wgmma",
    "math_pipe_throttle": "queueing for an arithmetic pipe",
    "mio_throttle": "queueing for shared memory",
    "lg_throttle": "queueing to load or store",
    "tex_throttle": "queueing for the texture or f64 unit",
    "wait": "waiting for the instruction before",
    "drain": "waiting for stores at the exit",
    "no_instructions": "waiting for the instruction cache",
    "imc_miss": "waiting for the constant cache",
    "branch_resolving": "resolving a branch",
    "sleeping": "asleep",
}
_NO_STALLS = ("selected", "not_selected")


class Stall(Struct, frozen=True):
    """`share` is of all samples of warps; `source` is the line with the most of them."""

    reason: str
    meaning: str
    share: float
    source: str | None


class Excess(Struct, frozen=True):
    """A kind of access took `factor` times the transactions that it had to."""

    factor: float
    source: str | None


class Counters(Struct, frozen=True):
    """One launch.

    Attributes:
        time_us: As Nsight Compute saw it, once. `bench` gives the time to rely on.
        units: Each unit's share of its peak rate, the busiest first.
        waves: The launch's blocks, over those that the GPU can hold at once.
    """

    kernel: str
    time_us: float
    bound: Bound
    units: dict[str, float]
    occupancy: float | None
    waves: float | None
    stalls: list[Stall]
    uncoalesced: Excess | None
    bank_conflicts: Excess | None


def read_counters(launch: Any) -> Counters | None:
    """Takes an `ncu_report.IAction`. None if its rates were not measured."""
    busy: dict[tuple[str, Bound], float] = {}
    for root, side in _ROOTS.items():
        parts = launch.metric_by_name(f"breakdown:{root}{_OF_PEAK}")
        for name in parts.value().split(",") if parts else ():
            if _UMBRELLA not in name and (percent := _number(launch, name)) is not None:
                other = (f"other {side} units", side)
                unit = next(((u, b) for p, u, b in _UNITS if re.search(p, name)), other)
                busy[unit] = max(busy.get(unit, 0), percent / 100)
    if not busy or (time_ns := _number(launch, "gpu__time_duration.sum")) is None:
        return None
    ranked = sorted(busy, key=busy.__getitem__, reverse=True)
    occupancy = _number(launch, "sm__warps_active.avg.pct_of_peak_sustained_active")
    return Counters(
        kernel=launch.name(),
        time_us=time_ns / 1e3,
        bound=ranked[0][1] if busy[ranked[0]] >= _BUSY else "latency",
        units={unit[0]: busy[unit] for unit in ranked},
        occupancy=None if occupancy is None else occupancy / 100,
        waves=_number(launch, "launch__waves_per_multiprocessor"),
        stalls=_stalls(launch),
        uncoalesced=_excess(launch, "memory_l2_theoretical_sectors_global"),
        bank_conflicts=_excess(launch, "memory_l1_wavefronts_shared"),
    )


def _number(launch: Any, name: str) -> float | None:
    metric = launch.metric_by_name(name)
    value = metric.value() if metric else None
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else None


def _by_address(launch: Any, name: str) -> Counter[int]:
    metric = launch.metric_by_name(name)
    if not metric or not metric.has_correlation_ids():
        return Counter()
    addresses = metric.correlation_ids()
    counts: Counter[int] = Counter()
    for index in range(metric.num_instances()):
        counts[addresses.as_uint64(index)] += metric.as_uint64(index)
    return +counts


def _source(launch: Any, counts: Counter[int]) -> str | None:
    """The line with the highest count; in code without lines, the instruction."""
    lines: Counter[Place] = Counter()
    for address, count in counts.items():
        if info := launch.source_info(address):
            lines[Place(info.file_name(), info.line())] += count
    if not lines:
        return " ".join(launch.sass_by_pc(counts.most_common(1)[0][0]).split()) or None
    place = lines.most_common(1)[0][0]
    text = dict(launch.source_files()).get(place.file, "").split("\n")
    return f"{place}  {''.join(text[place.line - 1 : place.line]).strip()}".strip()


def _stalls(launch: Any) -> list[Stall]:
    samples = {
        name.removeprefix(_STALL): _by_address(launch, name)
        for name in launch.metric_names()
        if name.startswith(_STALL) and not name.endswith("_not_issued")
    }
    total = sum(counts.total() for counts in samples.values())
    stalls = [
        Stall(
            reason, _STALLS.get(reason, "stalled"), counts.total() / total, _source(launch, counts)
        )
        for reason, counts in samples.items()
        if counts and reason not in _NO_STALLS and counts.total() >= _NOTABLE_STALL * total
    ]
    return sorted(stalls, key=lambda stall: -stall.share)[:_MOST_STALLS]


def _excess(launch: Any, name: str) -> Excess | None:
    """By instruction, since the GPU's own counter of conflicts also counts arbitration."""
    taken, needed = _by_address(launch, name), _by_address(launch, f"{name}_ideal")
    if not needed or taken.total() < _NOTABLE_EXCESS * needed.total():
        return None
    return Excess(taken.total() / needed.total(), _source(launch, taken - needed))
