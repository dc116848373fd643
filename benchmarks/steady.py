"""Which timer predicts a long steady run on rotating buffers? Needs a GPU.

python benchmarks/steady.py [--seed N] [--only softmax] [--no-nvbench]

The truth is a CUDA graph of calls on buffers of 8 times L2's size, replayed for 0.2 s. Each row
gives a timer's error in both times and in their ratio, and the wall time that it took for each.
The method was developed at the listed sizes. `--seed` draws others around them.
nvbench, which is stopped at 0.5 s, comes with `pip install ".[benchmarks]"`.
"""

import argparse
import json
import math
import os
import random
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import torch
from timers import Bench, peer
from triton.testing import do_bench, do_bench_cudagraph

import kernellab as kl
from kernellab._check.inputs import NORMAL, draw
from kernellab._model.cases import complete_case
from kernellab._model.task import Task
from kernellab._runtimes import open_runtime
from kernellab.kernels import add, attention, gemm, rms_norm, softmax

STEADY_SECONDS = 0.2


def in_eight_launches(x):
    for _ in range(8):
        x = x * 1.5
    return x


EIGHT = kl.Problem(
    in_eight_launches,
    "x:T[n] -> T[n]",
    impls={"torch": in_eight_launches, "fused": lambda x: x * 1.5**8},
)
PAIRS = {
    "add 256k": (add.PROBLEM, {"n": 2**18}, "triton"),
    "add 1M": (add.PROBLEM, {"n": 2**20}, "triton"),
    "add 8M": (add.PROBLEM, {"n": 2**23}, "triton"),
    "add 64M": (add.PROBLEM, {"n": 2**26}, "triton"),
    "rms_norm 128": (rms_norm.PROBLEM, {"m": 128, "n": 4096}, "triton"),
    "rms_norm 2048": (rms_norm.PROBLEM, {"m": 2048, "n": 4096}, "triton"),
    "softmax 2048": (softmax.PROBLEM, {"m": 2048, "n": 4096}, "cuda"),
    "softmax 16384": (softmax.PROBLEM, {"m": 16384, "n": 8192}, "cuda"),
    "gemm 16": (gemm.PROBLEM, {"m": 16, "n": 4096, "k": 4096}, "cuda"),
    "gemm 1024": (gemm.PROBLEM, dict.fromkeys("mnk", 1024), "cuda"),
    "gemm 4096": (gemm.PROBLEM, dict.fromkeys("mnk", 4096), "cuda"),
    "attention 4096": (attention.PROBLEM, {"b": 2, "h": 16, "s": 4096, "d": 128}, "triton"),
    "eight launches": (EIGHT, {"n": 2**20}, "fused"),
}
COMPUTE_BOUND = ("gemm 1024", "gemm 4096", "attention 4096")


def draw_sizes(seed):
    """Each length from 128 on becomes 0.7 to 1.4 times as large, in steps of 64."""
    rng = random.Random(seed)
    for name, (_, case, _) in PAIRS.items():
        for axis in (axis for axis, length in case.items() if length >= 128 and axis != "d"):
            case[axis] = 64 * round(case[axis] * 2 ** rng.uniform(-0.5, 0.5) / 64)
        print(f"{name}: {case}")


def pair(name):
    """The problem, its case, and the two implementations."""
    problem, case, other = PAIRS[name]
    impls = [problem.impls[each] for each in ("torch", other)]
    return problem, {**case, "dtype": "bf16"}, [getattr(impl, "fn", impl) for impl in impls]


def argument_sets(problem, case, caches):
    task = Task.of(problem, complete_case(case, problem._parsed, {}))
    cache_bytes = torch.cuda.get_device_properties().L2_cache_size
    count = max(4, math.ceil(caches * cache_bytes / task.nbytes))
    drawn = list(draw(task, NORMAL, 0, torch.device("cuda", 0)).values())
    return [[*(tensor.clone() for tensor in drawn), *task.scalars.values()] for _ in range(count)]


def steady_us(fn, sets):
    fn(*sets[0])
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        kept = [fn(*arguments) for arguments in sets]

    def replayed_ms(laps):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(laps):
            graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / laps

    return 1e3 * replayed_ms(math.ceil(1e3 * STEADY_SECONDS / replayed_ms(10))) / len(kept)


def with_wall(measure):
    start = time.perf_counter()
    return measure(), time.perf_counter() - start


def in_lab(runtime, cache, name):
    problem, case, fns = pair(name)
    bench = Bench(runtime, problem, case, fns, cache=cache)
    return *with_wall(bench.times_us), bench.setup_s


def in_triton(timer, name):
    problem, case, fns = pair(name)
    arguments = argument_sets(problem, case, 0)[0]
    return with_wall(lambda: [1e3 * timer(partial(fn, *arguments)) for fn in fns])


def in_nvbench(names):
    from cuda import bench

    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    walls = dict.fromkeys(names, 0.0)
    for name in names:
        for side in range(2):

            def measure(state, name=name, side=side):
                problem, case, fns = pair(name)
                call = partial(fns[side], *argument_sets(problem, case, 0)[0])

                def launch(launch):
                    stream = torch.cuda.ExternalStream(launch.get_stream().addressof())
                    with torch.cuda.stream(stream):
                        call()

                launch(state)  # Compiling or allocating would wait for nvbench's blocking kernel.
                torch.cuda.synchronize()
                walls[name] += with_wall(lambda: state.exec(launch, batched=False))[1]

            bench.register(measure).set_name(f"{name} {side}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "nvbench.json")
        bench.run_all_benchmarks(["nvbench", "--timeout", "0.5", "--json", str(path)])
        times_us = {
            each["name"]: 1e6 * float(summary["data"][0]["value"])
            for each in json.loads(path.read_text())["benchmarks"]
            for summary in each["states"][0]["summaries"]
            if summary["tag"] == "nv/cold/time/gpu/mean"
        }
    return {n: ([times_us[f"{n} 0"], times_us[f"{n} 1"]], walls[n]) for n in names}


def truth_us(name):
    problem, case, fns = pair(name)
    sets = argument_sets(problem, case, 8)
    return [steady_us(fn, sets) for fn in fns]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int)
    parser.add_argument("--only", default="")
    parser.add_argument("--no-nvbench", action="store_true")
    options = parser.parse_args()
    if options.seed is not None:
        draw_sizes(options.seed)
    names = [name for name in PAIRS if options.only in name]
    nvbench = {} if options.no_nvbench else peer(partial(in_nvbench, names))
    runtime = open_runtime("cuda")
    print(f"{runtime.info.name}, torch {torch.__version__}")
    runtime.graph_timer()  # It ends the state in which a fresh process's graphs have shorter gaps.
    truths = {name: truth_us(name) for name in names}
    ways = {
        "do_bench": partial(in_triton, do_bench),
        "do_bench_cudagraph": partial(in_triton, do_bench_cudagraph),
        **({"nvbench": nvbench.get} if nvbench else {}),
        "rotating": partial(in_lab, runtime, "rotating"),
        "cold": partial(in_lab, runtime, "cold"),
    }
    found = {}
    for way, measure in ways.items():
        print(way)
        found[way] = {name: measure(name) for name in names}
        torch.cuda.empty_cache()
        report(found[way], truths, found["do_bench"])


def report(found, truths, yardstick):
    ratios, memory_bound, walls, with_setup = [], [], [], []
    for name, (times_us, wall_s, *setup_s) in found.items():
        first, second = (a / b for a, b in zip(times_us, truths[name], strict=True))
        ratios.append(abs(first / second - 1))
        memory_bound += [] if name in COMPUTE_BOUND else [abs(first - 1), abs(second - 1)]
        walls.append(wall_s / yardstick[name][1])
        with_setup.append((wall_s + sum(setup_s)) / yardstick[name][1])
        print(
            f"  {name:15}{truths[name][0]:8.2f} µs{first - 1:+8.1%}{truths[name][1]:8.2f} µs"
            f"{second - 1:+8.1%}   ratio{first / second - 1:+8.1%}{wall_s / 2 * 1e3:8.1f} ms"
            + "".join(f" after {each / 2 * 1e3:.1f}" for each in setup_s)
        )
    print(
        f"  worst ratio {max(ratios):.1%}, worst memory-bound time {max(memory_bound or [0]):.1%}"
    )
    for label, shares in (("sampling", walls), ("with set-up", with_setup)):
        median, worst = statistics.median(shares), max(shares)
        print(f"  {label}, of do_bench's wall time: median {median:.2f}, worst {worst:.2f}")


if __name__ == "__main__":
    main()
