"""kernellab's timer and statistics beside do_bench, nvbench and torch's profiler. Needs a GPU.

python benchmarks/timers.py [accuracy] [slope] [speed] [self] [winner] [--trials 200] [--cache cold]

Each part uses the lab's own sampler and rounds on kernels that are already checked, so that
hundreds of comparisons take seconds. nvbench comes with `pip install ".[benchmarks]"`.
"""

import argparse
import functools
import itertools
import multiprocessing
import os
import random
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import torch
import triton
import triton.language as tl
from triton.testing import do_bench

import kernellab as kl
from kernellab._bench.benchmark import Benchmark
from kernellab._check.bound_impl import BoundImpl, Loaded
from kernellab._check.checker import Checker
from kernellab._check.settings import TorchSettings
from kernellab._model.cases import complete_case
from kernellab._model.options import Options
from kernellab._model.task import Task
from kernellab._runtimes import open_runtime
from kernellab._stats.estimates import central
from kernellab._stats.ratios import read

ADD = kl.Problem(torch.add, "a:f32[n] b:f32[n] -> f32[n]")
GEMM = kl.Problem(torch.matmul, "a:bf16[n,n] b:bf16[n,n] -> bf16[n,n]")
SIZES = {"add 1M": (ADD, 2**20), "add 16M": (ADD, 2**24), "add 64M": (ADD, 2**26)}
SIZES |= {"matmul 2048": (GEMM, 2048), "matmul 4096": (GEMM, 4096)}
TWINS = {"add 1M": (ADD, 2**20), "matmul 4096": (GEMM, 4096), "matmul 8192": (GEMM, 8192)}


@triton.jit(do_not_specialize=["ns"])
def spin_kernel(a, b, out, ns):
    start = tl.extra.cuda.globaltimer()
    while tl.extra.cuda.globaltimer() - start < ns:
        pass
    tl.store(out, tl.load(a) + tl.load(b))


def spinning(time_us):
    return lambda a, b, out: spin_kernel[(1,)](a, b, out, int(time_us * 1000), num_warps=1)


def filling(problem):
    return lambda a, b, out: problem.reference(a, b, out=out)


def followed_by_spin(fn, scratch, time_us):
    return lambda a, b, out: (fn(a, b, out), spinning(time_us)(*scratch))


def operands(problem, n):
    shape, dtype = ((n,), torch.float32) if problem is ADD else ((n, n), torch.bfloat16)
    return [torch.randn(shape, dtype=dtype, device="cuda") for _ in range(3)]


class Bench:
    """`setup_s` is for its buffers, graphs and warm-up, and leaves out what a check has done."""

    cache = "rotating"

    def __init__(self, runtime, problem, n, fns, **options):
        case = n if isinstance(n, dict) else {"n": n}
        task = Task.of(problem, complete_case(case, problem._parsed, {}))
        checker = Checker.of(task, runtime, 0, lambda step: None)
        options = Options(**{"cache": self.cache, **options})
        self.keys = [
            BoundImpl(i, Loaded(kl.Impl(fn), TorchSettings()), {}, task) for i, fn in enumerate(fns)
        ]
        self.blank = kl.Run(
            problem="", case={}, impl="", verdict="right", properties={"graph": "holds"}
        )
        for key, vector in itertools.product(self.keys, checker.source.first(2)):
            checker.repeat(key, vector, 1)
        start = time.perf_counter()
        self.benchmark = Benchmark(checker, options)
        self.rounds = self.benchmark.rounds
        self.rounds.shuffler = random.Random()
        self.benchmark.warm_up(dict.fromkeys(self.keys, self.blank))
        self.setup_s = time.perf_counter() - start

    def times_us(self):
        series = self.rounds.measure(self.keys, None)
        return [series.time(key).value for key in self.keys]

    def speedup(self):
        """Of the first over the second."""
        return self.rounds.measure(self.keys, self.keys[1]).speedup(*self.keys)


@functools.cache
def peer(run):
    """nvbench and the profiler each want a process to themselves, forked before CUDA starts."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(run).result()


def run_profiler():
    runtime, (a, b, out), times = open_runtime("cuda"), operands(ADD, 1024), {}
    for cache in ("cold", "warm"):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for _ in range(200):
                if cache == "cold":
                    runtime.flush_l2()
                torch.cuda.synchronize()
                torch.add(a, b, out=out)
            torch.cuda.synchronize()
        times[cache] = central([e.device_time for e in profile.events() if "add" in e.name])
    return times


def run_nvbench():
    from cuda import bench

    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    walls = {}
    for name, (problem, n) in SIZES.items():

        def measure(state, name=name, problem=problem, n=n):
            a, b, out = operands(problem, n)
            filling(problem)(a, b, out)
            torch.cuda.synchronize()

            def launch(launch):
                with torch.cuda.stream(torch.cuda.ExternalStream(launch.get_stream().addressof())):
                    filling(problem)(a, b, out)

            start = time.perf_counter()
            state.exec(launch, batched=False)
            walls[name] = time.perf_counter() - start

        bench.register(measure).set_name(name)
    bench.run_all_benchmarks(["nvbench", "--timeout", "1.5"])
    return walls


def accuracy(runtime, trials):
    profiler, (a, b, out) = peer(run_profiler), operands(ADD, 1024)
    for cache in ("cold", "warm"):
        (ours,) = Bench(runtime, ADD, 1024, [filling(ADD)], cache=cache, rounds=200).times_us()
        print(
            f"add 1k, {cache}: kernellab {ours:.2f} µs, torch's profiler {profiler[cache]:.2f} µs"
        )
    print(f"add 1k: do_bench {do_bench(lambda: torch.add(a, b, out=out)) * 1e3:.2f} µs")
    side = torch.cuda.Stream()

    def aside(a, b, out):
        with torch.cuda.stream(side):
            torch.matmul(a, b, out=out)

    ours = 1 / Bench(runtime, GEMM, 4096, [aside, filling(GEMM)], cache="cold").speedup().value
    tensors = operands(GEMM, 4096)
    theirs = do_bench(lambda: aside(*tensors)) / do_bench(lambda: filling(GEMM)(*tensors))
    print(f"matmul 4096, side stream over main: kernellab {ours:.3f}, do_bench {theirs:.3f}")


def slope(runtime, trials):
    truths, tensors = [5, 10, 20, 50, 100, 200, 500, 1000], operands(ADD, 1)
    ours = Bench(runtime, ADD, 1, map(spinning, truths), cache="cold").times_us()
    theirs = [1e3 * do_bench(lambda t=t: spinning(t)(*tensors), 5, 20) for t in truths]
    for name, times in (("kernellab", ours), ("do_bench", theirs)):
        line = np.polyfit(truths, times, 1)
        print(f"spins of 5 µs to 1 ms, {name}: slope {line[0]:.4f}, offset {line[1]:.2f} µs")


def speed(runtime, trials):
    nvbench = peer(run_nvbench)
    print("wall time for one figure within ±1% (median of 9); nvbench is stopped at 1.5 s")
    for name, (problem, n) in SIZES.items():
        bench, tensors = Bench(runtime, problem, n, [filling(problem)]), operands(problem, n)
        walls = []
        for _ in range(9):
            start = time.perf_counter()
            bench.rounds.warm_up(bench.keys, 1)
            series = bench.rounds.measure(bench.keys, None)
            walls.append(time.perf_counter() - start)
        time_us, rounds = series.time(bench.keys[0]).value, len(series.samples[bench.keys[0]])
        ours, theirs = np.median(walls), []
        for _ in range(3):
            start = time.perf_counter()
            do_bench(partial(filling(problem), *tensors))
            theirs.append(time.perf_counter() - start)
        print(
            f"  {name:12}{time_us:7.1f} µs, {rounds} rounds, {ours * 1e3:5.1f} ms: "
            f"{ours / np.median(theirs):.2f} "
            f"of do_bench's, {ours / nvbench[name]:.3f} of nvbench's"
        )


def with_itself(runtime, trials):
    for name, (problem, n) in TWINS.items():
        bench, tensors = Bench(runtime, problem, n, [filling(problem)] * 2), operands(problem, n)
        readings = Counter(read(bench.speedup(), 0.01) for _ in range(trials))
        times = [do_bench(partial(filling(problem), *tensors)) for _ in range(10)]
        apart = sum(abs(a / b - 1) > 0.01 for a, b in zip(times[::2], times[1::2], strict=True))
        print(f"{name} with itself: {dict(readings)}; do_bench differs by 1% in {apart} of 5")
        del bench

        # A spin after the kernel adds a known 2%. Both implementations spin, and for the same base.
        (time_us,) = Bench(runtime, problem, n, [filling(problem)]).times_us()
        padded = partial(followed_by_spin, filling(problem), operands(ADD, 1))
        (whole_us,) = Bench(runtime, problem, n, [padded(1.024)]).times_us()
        extra_us = -(-0.02 * whole_us // 0.032) * 0.032
        bench = Bench(runtime, problem, n, [padded(1.024), padded(1.024 + extra_us)])
        speedups = [bench.speedup() for _ in range(trials // 5)]
        readings = Counter(read(speedup, 0.01) for speedup in speedups)
        found = np.median([speedup.value for speedup in speedups]) - 1
        print(f"{name} ({time_us:.1f} µs) against {found:.1%} more: {dict(readings)}")
        del bench


def winner(runtime, trials):
    bench = Bench(runtime, ADD, 2**20, [filling(ADD)] * 51, rounds=10)
    baseline, count, held, naive = bench.keys[0], trials // 8, 0, 0
    for _ in range(count):
        runs = bench.benchmark.bench(dict.fromkeys(bench.keys, bench.blank), baseline).values()
        best = next(run.speedup for run in runs if run.best)
        top = max((run.speedup for run in runs), key=lambda speedup: speedup.value)
        held += best.low <= 1 <= best.high
        naive += top.low <= 1 <= top.high
    print(f"best of 50 equals: its interval holds 1.0 in {held} of {count}; unrepeated, {naive}")


PARTS = {"accuracy": accuracy, "slope": slope, "speed": speed, "self": with_itself}
PARTS |= {"winner": winner}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--cache", default=Bench.cache)
    options = parser.parse_args()
    Bench.cache = options.cache
    for part, run in (("accuracy", run_profiler), ("speed", run_nvbench)):
        if part in options.parts:
            peer(run)
    runtime = open_runtime("cuda")
    print(f"{runtime.info.name}, torch {torch.__version__}, Triton {triton.__version__}")
    for part in options.parts:
        PARTS[part](runtime, options.trials)


if __name__ == "__main__":
    main()
