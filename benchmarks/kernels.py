"""The best bundled kernel over the vendor's, in the same shuffled rounds.

Words choose the rows whose titles hold them, in their order: `drawn` is all whose shapes come from
the seed. Needs a Hopper GPU for the targets to mean anything. Without a GPU, the drawn rows are
checked at small sizes, and have no figures.

There are 200 cases, so this skips most of what `kl.bench` tries. Other processes first compile what
the cases need. Each case is then checked against float64 on two sets of inputs, and timed by the
lab's own sampler. Its figures go to stderr.
"""

import argparse
import gc
import importlib
import importlib.util
import multiprocessing
import os
import random
import statistics
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import drawn_shapes as drawn
import torch

import kernellab as kl
from kernellab._bench.benchmark import Benchmark
from kernellab._check.bound_impl import BoundImpl, Loaded, call_once
from kernellab._check.checker import Checker
from kernellab._check.settings import TorchSettings
from kernellab._model.cases import complete_case, expand_cases
from kernellab._model.options import Options
from kernellab._model.task import Task
from kernellab._runtimes import open_runtime

LAYERS = [f"m=16,128,2048 n={n} k={k}" for n, k in ((4096, 4096), (14336, 4096), (4096, 14336))]
SWEEP = "m=256:4096:256 n=1536 k=512,65536"
ROWS = [f"m={2**27 // n} n={n}" for n in (1024, 4096, 8192, 16384, 32768)]
WIDTHS = [f"m={-(-(2**27) // n)} n={n}" for n in (3000, 5120, 20480, 65536, 131072)]
VOCABULARIES = [f"m={-(-(2**27) // n)} n={n}" for n in (50257, 131072, 262144)]
HEADS = [
    f"b={2**14 // s} h=16 s={s} d=128 causal=False,True" for s in (1024, 2048, 4096, 8192, 16384)
]

PAGED = "paged_attention bf16 over dense cuDNN, drawn"
RAGGED = "paged_attention bf16, ragged, for each byte"
CPU_SHRINK = 256
ROUNDS = 10


@dataclass
class Row:
    """`mean` is the target for the geometric mean, and `least` that for every case."""

    title: str
    problem: str | kl.Problem
    impls: str
    dtype: str
    cases: object
    mean: float
    least: float = 0.0
    baseline: str | None = None


class Timing(NamedTuple):
    """Of the fastest implementation."""

    task: Task
    time_us: float
    speedup: float


def rms_norm(x, weight, eps):
    return torch.nn.functional.rms_norm(x, weight.shape, weight, eps)


FOR_TORCH_COMPILE = {
    "add": lambda a, b: a + b,
    "softmax": lambda x: x.softmax(-1),
    "rms_norm": rms_norm,
}
SQUARES = "m=n=k=1024,2048,4096,6144,8192"
TABLE = [
    Row("gemm bf16, squares", "gemm", "triton cuda", "bf16", SQUARES, 1.0, 0.92),
    Row("gemm bf16, layers", "gemm", "triton cuda", "bf16", LAYERS, 0.95),
    Row("gemm TF32, b by columns", "gemm_nt", "triton cuda", "tf32", SWEEP, 0.95),
    Row("gemm TF32, b by rows", "gemm", "triton cuda", "tf32", SWEEP, 0.95),
    Row("gemm bf16, cuTile", "gemm", "cutile", "bf16", "m=n=k=4096", 0.9),
    Row("gemv f32", "gemv", "triton cuda", "f32", {"m=k": [2**i for i in range(10, 16)]}, 1.0),
    *(
        Row(f"{name} over torch.compile", name, impls, "bf16", cases, 1.0, 0.99, "compiled")
        for name, impls, cases in (
            ("add", "triton cutile cuda", {"n": [2**27, 2**29]}),
            ("softmax", "triton cutile cuda", ROWS + VOCABULARIES),
            ("rms_norm", "triton cuda", ROWS + WIDTHS),
        )
    ),
    Row("attention bf16 over flash", "attention", "triton cuda", "bf16", HEADS, 1.4),
    Row("attention bf16 over cuDNN", "attention", "triton cuda", "bf16", HEADS, 1.0, 0.0, "cudnn"),
]


def drawn_rows(seed, impl):
    shrink = 1 if torch.cuda.is_available() else CPU_SHRINK

    def cases(draw, count):
        draws = random.Random(f"{draw.__name__} {seed}")
        return [draw(draws, shrink) for _ in range(count)]

    loads, blocks = cases(drawn.grouped, 8), cases(drawn.scaled, 16)
    return [
        Row("gemm bf16, drawn", "gemm", impl, "bf16", cases(drawn.gemm, 40), 1.02, 0.95),
        Row(PAGED, drawn.EQUAL, impl, "bf16", cases(drawn.paged, 10), 0.95),
        Row("scaled_gemm by blocks, drawn", "scaled_gemm", impl, None, blocks, 1.05),
        Row("grouped_gemm bf16, even, drawn", drawn.EVEN, impl, "bf16", loads, 1.05),
        Row("grouped_gemm bf16, skewed, drawn", drawn.SKEWED, impl, "bf16", loads, 1.05),
    ]


def ragged_row(row):
    cases = [drawn.with_room(case) for case in row.cases]
    return replace(row, title=RAGGED, problem=drawn.RAGGED, cases=cases, mean=0.9)


def installed(impls):
    return [i for i in impls.split() if i != "cutile" or importlib.util.find_spec("cuda.tile")]


def problem_of(row):
    if isinstance(row.problem, str):
        return importlib.import_module(f"kernellab.kernels.{row.problem}").PROBLEM
    return row.problem


def tasks_of(row):
    problem, defaults = problem_of(row), {"dtype": row.dtype} if row.dtype else {}
    points = expand_cases(row.cases)
    return [Task.of(problem, complete_case(each, problem._parsed, defaults)) for each in points]


def bound_impls(row, task):
    """By name. The baseline comes last, unless the row is compared with another."""
    impls, names = dict(task.problem._impls), installed(row.impls)
    if row.baseline == "compiled":
        torch.compiler.reset()
        compiled = torch.compile(FOR_TORCH_COMPILE[row.problem], dynamic=False, fullgraph=True)
        impls["compiled"] = kl.Impl(compiled)
    names += [row.baseline or task.problem.baseline] * (row.title != RAGGED)
    return {
        name: BoundImpl(index, Loaded(impls[name], TorchSettings()), {}, task)
        for index, name in enumerate(names)
    }


def compile_share(options, share):
    """Calls each kernel once, which fills the compilers' caches on disk."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    runtime = open_runtime("cuda")
    cases = [(row, task) for row in chosen_rows(options) for task in tasks_of(row)]
    for row, task in cases[share :: options.jobs]:
        with suppress(Exception):  # The check will meet it too, and say more.
            for name, bound in bound_impls(row, task).items():
                if name in (*row.impls.split(), "compiled"):
                    call_once(bound, runtime)
        torch.cuda.empty_cache()


def compile_ahead(options):
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(partial(compile_share, options), range(options.jobs)))


def timed(row, task, runtime):
    """Raises the lab's own failure if an implementation or the baseline is wrong."""
    start, by_name = time.perf_counter(), bound_impls(row, task)
    checker, every = Checker.of(task, runtime, 0, lambda step: None), list(by_name.values())
    for vector in checker.source.first(2 if checker.source.room >= 2 else 1):
        for bound in every:
            checker.repeat(bound, vector, 1)

    benchmark = Benchmark(checker, Options(cache="rotating", rounds=ROUNDS))
    blank = kl.Run(problem="", case={}, impl="", verdict="right", properties={"graph": "holds"})
    benchmark.warm_up(dict.fromkeys(every, blank))
    rivals, baseline = every[: len(installed(row.impls))], every[-1]
    series = benchmark.rounds.measure(every, baseline if len(every) > 1 else None)
    best = series.fastest(rivals)
    if len(rivals) > 1:  # The lowest of several noisy times is too low, so it is taken again.
        series = benchmark.rounds.measure([best, baseline], baseline)
    time_us = series.time(best).value
    speedup = 1.0 if best is baseline else series.speedup(best, baseline).value

    figures = f"{list(by_name)[best.index]} {time_us:.1f} us, speed-up {speedup:.3f}"
    how = f"{benchmark._sampler.method}, in {time.perf_counter() - start:.1f} s"
    print(f"{row.title}: {task.case}: {figures} ({how})", file=sys.stderr, flush=True)
    return Timing(task, time_us, speedup)


def timings(row, runtime):
    for task in tasks_of(row):
        yield timed(row, task, runtime)
        gc.collect()  # Its graphs hold much memory.


def line(row, found, ratios):
    """It names the case of the lowest ratio by the values that set it apart."""
    mean, cases = statistics.geometric_mean(ratios), [each.task.case.values for each in found]
    worst = cases[ratios.index(min(ratios))]
    apart = " ".join(f"{k}={v}" for k, v in worst.items() if any(case[k] != v for case in cases))
    target = f"{row.mean:.2f}" + (f", none under {row.least:.2f}" if row.least else "")
    verdict = "met" if mean >= row.mean and min(ratios) >= row.least else "missed"
    spread = f"{min(ratios):.3f} to {max(ratios):.3f} | {apart}"
    return f"| {row.title} | {len(ratios)} | {mean:.3f} | {spread} | {target} | {verdict} |"


def measured_lines(row, runtime):
    if not installed(row.impls):
        yield f"| {row.title} | 0 | | | | | needs cuTile |"
        return
    found = list(timings(row, runtime))
    yield line(row, found, [each.speedup for each in found])
    if row.baseline == "compiled":
        bytes_per_us = runtime.telemetry.measured(row.dtype).bandwidth / 1e6
        shares = [each.task.traffic_bytes / each.time_us / bytes_per_us for each in found]
        copy = replace(row, title=f"{row.problem} over a copy", mean=0.95, least=0.95)
        yield line(copy, found, shares)
    if row.title == PAGED:  # The ragged lengths have the same sum, and so as many bytes.
        pairs = zip(found, timings(ragged_row(row), runtime), strict=True)
        ratios = [equal.time_us * equal.speedup / own.time_us for equal, own in pairs]
        yield line(ragged_row(row), found, ratios)


def checked_line(row):
    """In Triton's interpreter."""
    result = kl.check(row.problem, "triton", cases=row.cases, dtype=row.dtype)
    if not result.ok:
        sys.exit(str(result))
    return f"| {row.title} | {len(result.runs)} | | | | | right, and needs a GPU to be timed |"


def chosen_rows(options):
    rows = [*(TABLE if torch.cuda.is_available() else []), *drawn_rows(options.seed, options.impl)]
    chosen = {row.title: row for word in options.words or [""] for row in rows if word in row.title}
    return [replace(row, cases=expand_cases(row.cases)[: options.most]) for row in chosen.values()]


def print_measured(rows):
    """A row that fails costs only itself. Returns whether all ran."""
    runtime, is_whole = open_runtime("cuda"), True
    gc.freeze()
    for row in rows:
        try:
            for each in measured_lines(row, runtime):
                print(each, flush=True)
        except Exception:
            traceback.print_exc()
            print(f"| {row.title} | | | | | | failed |", flush=True)
            is_whole = False
    return is_whole


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--seed", type=int, default=0, help="of the drawn shapes (0)")
    parser.add_argument("--most", type=int, metavar="N", help="only each row's first N cases")
    parser.add_argument("--impl", default="cuda", choices=["cuda", "triton"], help="in drawn rows")
    jobs = min(os.cpu_count() or 1, 12)
    parser.add_argument("--jobs", type=int, default=jobs, help="that compile ahead; 0 for none")
    parser.add_argument("--compile-only", action="store_true", help="stop once that is done")
    options, has_gpu = parser.parse_args(), torch.cuda.is_available()
    if has_gpu and options.jobs:
        compile_ahead(options)
    if options.compile_only:
        return
    print("| | Cases | Geometric mean | Range | Lowest at | Target | |\n" + "|---" * 7 + "|")
    rows = chosen_rows(options)
    is_whole = print_measured(rows) if has_gpu else True
    for row in [] if has_gpu else rows:
        print(checked_line(row), flush=True)
        if row.title == PAGED:
            print(checked_line(ragged_row(row)), flush=True)
    device = torch.cuda.get_device_name() if has_gpu else "No GPU"
    print(f"\n{device}, torch {torch.__version__}, seed {options.seed}")
    sys.exit(not is_whole)


if __name__ == "__main__":
    main()
