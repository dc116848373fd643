"""Sporkbench's data file: a list of plots, with the FLOP/s of each kernel at each size."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, cast

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from kernellab._files.outputs import DATA_FILE
from kernellab._files.writing import StrPath
from kernellab._formats.sporkbench.folder import split_variant, variant_name
from kernellab._formats.sporkbench.sweeps import AXES, FAMILIES
from kernellab._model.errors import UsageError
from kernellab._model.run import Run
from kernellab._report.sweeps import Sweep, is_baseline, sweeps_along_axes
from kernellab._results.result import Result, View

_PROBLEM = re.compile(r"(gemm|gemv)(_f(?:16|32)_f(?:16|32))(_[rc]{3})?(_cpu)?")
_ARCHITECTURES = {"90": "sm_90a", "100": "sm_100a"}
_FEWEST_TO_HALVE = 4

_Axis = Literal["L", "M", "N", "K"]
_Size = Annotated[int, Meta(ge=0, lt=2**40)]
_Rate = Annotated[float, Meta(ge=0, le=1e30)]


class _Kernel(Struct, omit_defaults=True):
    """`measured_again` is the lab's addition: it marks the best, whose samples are fresh."""

    proc: str
    K_split: int
    is_builtin: bool
    flops_samples: list[_Rate]
    flops_iqr: _Rate
    supports_split_k: bool | None = None
    measured_again: bool = False


class _Sample(Struct, omit_defaults=True, kw_only=True):
    L: _Size | None = None
    M: _Size
    N: _Size | None = None
    K: _Size
    kernels: list[_Kernel]


class _Plot(Struct):
    name: str
    title: str
    x_axis: _Axis
    samples: list[_Sample]
    written_by: str = "kernellab"


def is_sporkbench_run(run: Run) -> bool:
    found = _PROBLEM.fullmatch(run.problem)
    return bool(found and {*run.case} == {*AXES[found[1]]} and run.layout == "contiguous")


def plots_of(runs: list[Run], sm: str | None) -> list[Sweep]:
    """Under Sporkbench's names. Cases beyond its families get plots of their own."""
    problems: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in filter(is_sporkbench_run, runs):
        problems[run.problem, run.device].append(run)
    plots = []
    for (problem, _), own in problems.items():
        found = _PROBLEM.fullmatch(problem)
        assert found
        algorithm, types, majors, is_cpu = found.groups("")
        machine = "cpu" if is_cpu else _ARCHITECTURES.get(sm or "", "sm_80")
        majors = "" if majors == "_rcc" else majors
        _, c, ab = types.split("_")
        families = FAMILIES[algorithm]
        sweeps = [
            Sweep(f.name, f.title, "M", [run for run in own if f.has(algorithm, run.case)])
            for f in families
        ]
        rest = [run for run in own if not any(f.has(algorithm, run.case) for f in families)]
        rest = [replace(run, case={a: run.case[a] for a in AXES[algorithm]}) for run in rest]
        sweeps += sweeps_along_axes(f"{algorithm}_other", algorithm.upper(), rest)
        plots += [
            replace(
                sweep,
                name=f"{sweep.name}_{machine}{types}{majors}",
                title=f"{sweep.title} ({machine}.{c}.{ab}.{ab}{majors.replace('_', ' ')})",
            )
            for sweep in sweeps
            if any(run.time_us for run in sweep.runs)
        ]
    return plots


def encode(sweeps: list[Sweep]) -> bytes:
    plots = []
    for sweep in sweeps:
        cases: dict[tuple[Any, ...], list[_Kernel]] = defaultdict(list)
        for run in sweep.runs:
            cases[tuple({"L": 1, **run.case}.items())].append(_kernel(run))
        samples = [_Sample(**dict(case), kernels=kernels) for case, kernels in cases.items()]
        plots.append(_Plot(sweep.name, sweep.title, cast(_Axis, sweep.axis), samples))
    return msgspec.json.format(msgspec.json.encode(plots), indent=1) + b"\n"


def _kernel(run: Run) -> _Kernel:
    from kernellab._stats.estimates import central  # Late, or every command would import numpy.

    proc, split = split_variant(run.impl)
    is_builtin = run.impl in ("cublas", "torch", "reference")
    rates = [(run.flops or 0) / time_us * 1e6 for time_us in run.samples_us if run.time_us]
    name = f"{proc}_{run.problem[:4]}" if is_builtin else proc
    middle = central(rates) if rates else 0.0
    return _Kernel(name, split or 1, is_builtin, rates, middle, split is not None, run.best)


def decode(data: Any, shown: str) -> list[Sweep]:
    try:
        plots = msgspec.convert(data, list[_Plot], strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"{shown} is no Sporkbench data file: {error}. Write it again.") from None
    sweeps = []
    for number, plot in enumerate(plots, 1):
        if any(getattr(sample, plot.x_axis) is None for sample in plot.samples):
            why = f"a sample has no {plot.x_axis}. Add it."
            raise UsageError(f"{shown}: plot {number}: x_axis: {why}")
        runs = [run for sample in plot.samples for run in _runs(plot.name, sample)]
        sweeps.append(Sweep(plot.name, plot.title, plot.x_axis, runs))
    return sweeps


def _runs(problem: str, sample: _Sample) -> list[Run]:
    """Where the best was not measured again, half its rounds pick it and the others time it."""
    from kernellab._stats.estimates import central

    case = {axis: size for axis in "LMNK" if (size := getattr(sample, axis)) is not None}
    flops = 2.0 * (sample.L or 1) * sample.M * (sample.N or 1) * sample.K
    runs = []
    for kernel in sample.kernels:
        splits = kernel.supports_split_k or kernel.K_split != 1
        name = variant_name(kernel.proc, kernel.K_split if splits else None)
        run = Run(problem=problem, case=case, impl=name, verdict="unsupported", flops=flops)
        run = replace(run, best=kernel.measured_again, baseline=name if kernel.is_builtin else None)
        rates = [rate for rate in kernel.flops_samples or [kernel.flops_iqr] if rate >= 1]
        runs.append(_timed(run, [flops / rate * 1e6 for rate in rates]) if rates and flops else run)
    rivals = [r for r in runs if not is_baseline(r) and len(r.samples_us) >= _FEWEST_TO_HALVE]
    if len(rivals) > 1 and not any(run.best for run in runs):
        best = min(rivals, key=lambda run: central(run.samples_us[::2]))
        runs[runs.index(best)] = replace(_timed(best, best.samples_us[1::2]), best=True)
    return runs


def _timed(run: Run, samples_us: list[float]) -> Run:
    from kernellab._stats.estimates import time_interval

    time_us = time_interval(samples_us if len(samples_us) > 1 else samples_us * 2)
    return replace(run, verdict="right", samples_us=samples_us, time_us=time_us)


def export(result: Result, out: StrPath) -> None:
    if not (sweeps := plots_of(result.runs, result.environment.get("sm"))):
        raise UsageError("It has no times of an Exo folder. Run: kernellab bench DIR --json FILE")
    DATA_FILE.write(out, encode(sweeps))


def is_data_file(path: Path) -> bool:
    """Its first bracket tells: the lab's own results are objects."""
    try:
        with path.open("rb") as file:
            found = re.search(rb"[\[{]", file.read(4096))
    except OSError:
        return False
    return bool(found and found[0] == b"[")


def _sweeps(runs: list[Run], environment: Mapping[str, str | None]) -> list[Sweep]:
    others = [run for run in runs if not is_sporkbench_run(run)]
    return [*plots_of(runs, environment.get("sm")), *View().sweeps(others, environment)]


VIEW = View(sweeps=_sweeps)
